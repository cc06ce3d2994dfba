"""Whether a branch may run when it was not chosen: it must be cheap, and unable to fail."""

from collections.abc import Callable, Iterable

from graphopt.analysis.sizes import elements
from graphopt.ir import dims, dtypes, facts
from graphopt.ir.dims import Shape
from graphopt.ir.facts import Trait
from graphopt.ir.graph import ABSENT, Graph, Node
from graphopt.ir.kernels import slice_arguments
from graphopt.ir.shapes.common import argument_items, items, spreads_to
from graphopt.ir.target import Quirk, Target

MAX_STEPS = 8  # nodes of a cheap branch that touch data
MAX_SIZE = 1 << 16  # elements of one of its values

WHERE_OPSET = 9


def obstacle(branch: Graph, target: Target) -> str | None:
    """Why the branch can't always run, in words that follow "a branch"."""
    for node in branch.nodes:
        if node.op in facts.RANDOM:
            return f"draws random numbers ({node.op})"
        if node.op not in _PROOFS or node.op in facts.MATRIX_PRODUCTS:
            return f"is not cheap ({node.op})"
        if not cannot_fail(node, target):
            return f"could fail when it is not chosen ({node.op})"
    steps = [node for node in branch.nodes if _touches_data(node)]
    if len(steps) > MAX_STEPS:
        return f"is not cheap ({len(steps)} operators)"
    for value in (*branch.outputs, *(node.inputs[0] for node in steps)):
        if elements(value) > MAX_SIZE:
            return "is not cheap (large tensors)"
    return None


def cannot_fail(node: Node, target: Target) -> bool:
    """Whether the node runs on any data of its inputs' shapes, empty ones included."""
    proof = _PROOFS.get(node.op)
    if proof is None or node.suspect:
        return False
    shapes = [value.shape for value in (*node.inputs, *node.outputs) if value is not ABSENT]
    if None in shapes or not proof(node):
        return False
    is_product = facts.has(node, Trait.LAYER)
    if is_product and target.has(Quirk.MISHANDLES_EMPTY_INPUTS):
        return all(dims.positive(size) for shape in shapes for size in shape or ())
    quirky = target.has(Quirk.EMPTY_REDUCTION_SKIPS_NEGATIVE_AXES) and node.op in facts.REDUCTIONS
    return not quirky or _is_filled(node) or min(facts.ints(node, "axes") or (0,)) >= 0


def _touches_data(node: Node) -> bool:
    is_view = Trait.VIEW in facts.traits(node.op)
    return not is_view and node.op != "Constant" and node.output.elements is None


def _shape(node: Node, index: int = 0) -> Shape:
    return node.inputs[index].shape or ()


def _broadcasts(shapes: Iterable[Shape], node: Node) -> bool:
    return all(spreads_to(shape, node.output.shape or ()) for shape in shapes)


def _elementwise(node: Node) -> bool:
    return _broadcasts((value.shape or () for value in node.inputs), node)


def _division(node: Node) -> bool:
    """Integers trap on a divisor of 0, and on -1 under the lowest number. Floats need `fmod`."""
    if node.output.dtype in dtypes.FLOATS:
        return (node.op == "Div" or bool(node.attrs.get("fmod"))) and _elementwise(node)
    divisors = items(node.inputs[1])
    return divisors is not None and all(map(dims.positive, divisors)) and _elementwise(node)


def _reshape(node: Node) -> bool:
    target, result = argument_items(node, "shape"), node.output.shape or ()
    if target is None or dims.volume(result) != dims.volume(_shape(node)):
        return False
    if -1 in target:
        others = [size for size, wanted in zip(result, target, strict=True) if wanted != -1]
        return len(others) == len(result) - 1 and all(map(dims.positive, others))
    # Past the input's rank, a 0 has no size to copy.
    return all(map(dims.positive, target[len(_shape(node)) :]))


def _squeeze(node: Node) -> bool:
    axes = facts.ints(node, "axes", ())
    return axes is not None and all(_shape(node)[axis] == 1 for axis in axes)


def _concat(node: Node) -> bool:
    axis = node.attrs["axis"] % len(node.output.shape or ())
    shapes = (value.shape or () for value in node.inputs)
    return len({(len(shape), shape[:axis], shape[axis + 1 :]) for shape in shapes}) == 1


def _slice(node: Node) -> bool:
    cuts = slice_arguments(node)
    return cuts is not None and all(step for *_, step in cuts)


def _gather(node: Node) -> bool:
    size, indices = _shape(node)[node.attrs.get("axis", 0)], items(node.inputs[1])
    return indices is not None and all(
        dims.positive(size - index) and dims.at_least(size + index, 0) for index in indices
    )


def _is_filled(node: Node) -> bool:
    return all(map(dims.positive, _shape(node)))


def _reduce(node: Node) -> bool:
    axes = facts.ints(node, "axes", ())
    if not axes:
        return axes is not None and _is_filled(node)
    return all(dims.positive(_shape(node)[axis]) for axis in axes)


def _along_axis(node: Node) -> bool:
    rank = len(_shape(node))
    return rank > 1 and -rank <= node.attrs.get("axis", 1) < rank


def _fill(node: Node) -> bool:
    sizes = items(node.inputs[-1])
    if sizes is None or not all(dims.at_least(size, 0) for size in sizes):
        return False
    data = [_shape(node)] if node.op == "Expand" else []
    return _broadcasts([tuple(sizes), *data], node)


def _product(node: Node) -> bool:
    data, weight = _shape(node), _shape(node, 1)
    if len(weight) != 2 or len(data) < 2 or node.attrs.get("transA"):
        return False
    biases = (value.shape or () for value in node.inputs[2:])
    fits = data[-1] == weight[node.attrs.get("transB", 0)]
    return fits and _broadcasts(biases, node)


_PROOFS: dict[str, Callable[[Node], bool]] = {
    **dict.fromkeys(facts.ELEMENTWISE, _elementwise),
    **dict.fromkeys(facts.REDUCTIONS, _reduce),
    **dict.fromkeys(("Constant", "Shape", "Size", "Transpose"), lambda _: True),
    **dict.fromkeys(("Div", "Mod"), _division),
    **dict.fromkeys(("Softmax", "LogSoftmax"), _along_axis),
    **dict.fromkeys(("ConstantOfShape", "Expand"), _fill),
    **dict.fromkeys(facts.MATRIX_PRODUCTS, _product),
    "Cast": lambda node: node.inputs[0].dtype != dtypes.STRING,
    "Clip": lambda node: all(bound.shape in (None, (), (1,)) for bound in node.inputs[1:]),
    "Flatten": lambda node: abs(node.attrs.get("axis", 1)) <= len(_shape(node)),
    "Reshape": _reshape,
    "Squeeze": _squeeze,
    "Unsqueeze": lambda node: facts.ints(node, "axes") is not None,
    "Concat": _concat,
    "Slice": _slice,
    "Gather": _gather,
}
