"""Walks nodes backwards, and holds the table of their derivatives."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from graphopt.errors import GraphoptError
from graphopt.ir import dims, dtypes
from graphopt.ir.graph import Node, Value
from graphopt.paddle.emitter import Emitter, rank

# (b, node, the gradient of its first output, the index of an input) -> that input's gradient
Derivative = Callable[[Emitter, Node, Value, int], Value]
DERIVATIVES: dict[str, Derivative] = {}


def derivative(*ops: str) -> Callable[[Derivative], Derivative]:
    def register(function: Derivative) -> Derivative:
        DERIVATIVES.update(dict.fromkeys(ops, function))
        return function

    return register


def backpropagate(
    b: Emitter, nodes: Sequence[Node], seeds: Mapping[Value, Value], wanted: Sequence[Value]
) -> dict[Value, Value]:
    """The gradients of `wanted`, from those of some outputs of `nodes`, which are in order."""
    varying = set(wanted)
    for node in nodes:
        if not varying.isdisjoint(node.reads()):
            varying.update(value for value in node.outputs if value.dtype in dtypes.FLOATS)
    found = {x: g if g.rank == x.rank else b.reshape_like(g, x) for x, g in seeds.items()}
    for node in reversed(nodes):
        # One wanted value may be a copy of another, and must not add its share to that.
        if any(v in found and v in varying and v not in wanted for v in node.outputs):
            for x, part in _shares(b, node, found, varying):
                part = _shaped_as(b, part, x)
                found[x] = b.Add(found[x], part) if x in found else part
    return {x: found.get(x) or b.full_like(0, x) for x in wanted}


def _shaped_as(b: Emitter, gradient: Value, x: Value) -> Value:
    return gradient if gradient.tensor is not None else b.assume(gradient, x.dtype, x.shape)


def _shares(
    b: Emitter, node: Node, found: Mapping[Value, Value], varying: set[Value]
) -> Iterable[tuple[Value, Value]]:
    if node.op == "Scan":
        return _through_scan(b, node, found, varying)
    if node.op not in DERIVATIVES:
        raise GraphoptError(f"it needs the gradient of {node.op}, which is not supported")
    rule, inputs = DERIVATIVES[node.op], enumerate(node.inputs)
    return [(x, rule(b, node, found[node.output], index)) for index, x in inputs if x in varying]


def _through_scan(
    b: Emitter, node: Node, found: Mapping[Value, Value], varying: set[Value]
) -> Iterable[tuple[Value, Value]]:
    """Scan again for the state before each step, then backwards, repeating each step."""
    body, backwards = node.attrs["body"], "scan_input_directions" in node.attrs
    count = len(node.inputs) - node.attrs["num_scan_inputs"]
    starts, series = node.inputs[:count], node.inputs[count:]
    shared = [value for value in body.captures() if value in varying]

    def repeat(given: list[Value]) -> list[Value]:
        copies = dict(zip(body.inputs, given, strict=True))
        for inner in body.nodes:
            if inner.subgraphs:
                raise GraphoptError("the gradient of nested control flow is not supported")
            inputs = [
                copies.get(x) or (b.constant(x.tensor) if x.graph is body else x)
                for x in inner.inputs
            ]
            copies |= zip(inner.outputs, b.like(inner, inputs).outputs, strict=True)
        return [copies[value] for value in body.outputs]

    def step_back(carried: list[Value], items: list[Value]) -> list[Value]:
        given, first = items[: len(body.inputs)], len(b.nodes)
        seeds = zip(repeat(given), [*carried[:count], *items[len(given) :]], strict=True)
        parts = backpropagate(b, b.nodes[first:], dict(seeds), [*given, *shared])
        totals = [b.Add(total, parts[x]) for total, x in zip(carried[count:], shared, strict=True)]
        return [*(parts[x] for x in given[:count]), *totals, *(parts[x] for x in given[count:])]

    history = b.scan(starts, series, lambda s, x: [*repeat([*s, *x])[:count], *s], backwards)
    seeds = [found.get(value) or b.full_like(0, value) for value in node.outputs]
    carried = [*seeds[:count], *(b.full_like(0, value) for value in shared)]
    results = b.scan(carried, [*history[count:], *series, *seeds[count:]], step_back, not backwards)
    pairs = zip([*starts, *shared, *series], results, strict=True)
    return [(x, gradient) for x, gradient in pairs if x in varying]


def unbroadcast(b: Emitter, gradient: Value, x: Value, result: Value | None = None) -> Value:
    """Sum over the axes along which `x` was repeated to make `result`."""
    added, shape = rank(gradient) - rank(x), (result or gradient).shape or ()
    if added:
        gradient = b.ReduceSum(gradient, axes=list(range(added)), keepdims=0)
    pairs = enumerate(zip(x.shape or (), shape[added:], strict=True))
    sizes = {axis: own for axis, (own, wide) in pairs if own != wide and not dims.differ(own, 1)}
    if ones := [axis for axis, size in sizes.items() if size == 1]:
        gradient = b.ReduceSum(gradient, axes=ones)
    if unsure := [axis for axis in sizes if axis not in ones]:
        axes = b.Compress(b.ints(unsure), b.Equal(b.Gather(b.Shape(x), b.ints(unsure)), 1))
        gradient = b.reshape_like(b.ReduceSum(gradient, axes, noop_with_empty_axes=1), x)
    return gradient
