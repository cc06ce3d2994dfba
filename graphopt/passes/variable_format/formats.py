"""Names the format of each value, starting from the operators that fix one."""

from collections import defaultdict, deque
from collections.abc import Iterator
from typing import NamedTuple

from graphopt.ir import facts
from graphopt.ir.facts import Trait
from graphopt.ir.graph import Model, Node, Value
from graphopt.ir.target import SPECIFICATION
from graphopt.metadata.formats import interface_layouts, renamed_variables
from graphopt.passes.variable_format.copies import converts
from graphopt.passes.variable_format.layouts import inverse, layout_of, order, shape_of
from graphopt.passes.variable_format.operators import site_of
from graphopt.passes.variable_format.state import states

_SPATIAL = {3: "W", 4: "HW", 5: "DHW"}  # by rank
# The place of each convolution's weight, and the first letters of its format.
_KERNELS = {
    **dict.fromkeys(("Conv", "ConvInteger", "DeformConv"), (1, "OI")),
    "ConvTranspose": (1, "IO"),
    "QLinearConv": (3, "OI"),
}

# Values that share axes: each with a label for each of its axes, or None for one of its own.
_Link = list[tuple[Value, tuple[int | None, ...]]]


class Format(NamedTuple):
    """One letter for each axis, as in NCHW, HWIO, or IO for a matrix from inputs to outputs."""

    original: str  # before graphopt changed it
    current: str


def infer_formats(model: Model) -> dict[Value, Format]:
    """For a model whose shapes are inferred. Where operators disagree, the nearest one wins."""
    interface = interface_layouts(model)
    ends = (*model.graph.inputs, *model.graph.outputs)
    current = {value: interface[value.name][1] for value in ends if value.name in interface}
    current = {value: letters for value, letters in current.items() if value.rank == len(letters)}
    originals = {value: interface[value.name][0] for value in current}
    for node in model.walk():
        for value, letters in _fixed_by(node):
            current.setdefault(value, letters)
    _propagate(model, current)
    perms = {entry["name"]: tuple(entry["perm"]) for entry in renamed_variables(model)}
    for value, letters in current.items():
        if value.default is not None and len(perms.get(value.name, ())) == len(letters):
            originals[value] = "".join(letters[axis] for axis in inverse(perms[value.name]))
    return {value: Format(originals.get(value, now), now) for value, now in current.items()}


def _fixed_by(node: Node) -> Iterator[tuple[Value, str]]:
    if node.suspect:
        return
    if node.op in ("MatMul", "MatMulInteger", "Gemm") and node.inputs[1].rank == 2:
        yield node.inputs[1], "OI" if node.attrs.get("transB") else "IO"
    images = node.inputs[:1] + node.outputs[:1] if facts.has(node, Trait.CHANNELS_FIRST) else []
    fixed = [(value, "NC") for value in images]
    if node.op in _KERNELS:
        place, letters = _KERNELS[node.op]
        fixed += [(value, letters) for value in node.inputs[place : place + 1]]
    yield from ((v, first + _SPATIAL[v.rank]) for v, first in fixed if v.rank in _SPATIAL)


def _propagate(model: Model, formats: dict[Value, str]) -> None:
    links_of: defaultdict[Value, list[_Link]] = defaultdict(list)
    for link in _links(model):
        for value, _ in link:
            links_of[value].append(link)
    waiting = deque(formats)
    while waiting:
        known = waiting.popleft()
        for link in links_of[known]:
            labels = next((labels for value, labels in link if value is known), ())
            letter = dict(zip(labels, formats[known], strict=False))
            letter.pop(None, None)
            for value, axes in link:
                if value not in formats and len(axes) > 1 and all(a in letter for a in axes):
                    formats[value] = "".join(letter[axis] for axis in axes)
                    waiting.append(value)


def _links(model: Model) -> Iterator[_Link]:
    opset = model.opset
    for node in model.walk():
        if node.op == "Transpose" and not node.suspect and (perm := facts.permutation(node)):
            yield [(node.inputs[0], tuple(range(len(perm)))), (node.output, perm)]
        elif converts(node):
            yield _view_link(node.inputs[0], node.output)
        elif Trait.OPTIMIZER in facts.traits(node.op) and not node.suspect:
            tensors = [*node.inputs[2:], *node.outputs]
            count = len(node.inputs) - 2 - len(node.outputs)
            yield from (_alike(tensors[first::count]) for first in range(count))
        elif (site := site_of(node, opset, SPECIFICATION)) is not None:
            yield [(port.value, port.axes) for port in site.ports]
    for state in states(model).values():
        yield _alike([state.value, *filter(None, (each.value for each in state.bindings))])


def _alike(values: list[Value]) -> _Link:
    rank = values[0].rank
    return [(value, tuple(range(rank or 0))) for value in values if value.rank == rank]


def _view_link(before: Value, after: Value) -> _Link:
    layout = layout_of(shape_of(before))
    filled = iter(order(layout))
    # Axes of size 1 can only be followed while none is added or taken away.
    same_rank = before.rank == after.rank
    units = (axis for axis, own in enumerate(layout) if own is None and same_rank)
    axes = tuple(next(units, None) if size == 1 else next(filled) for size in shape_of(after))
    return [(before, tuple(range(len(layout)))), (after, axes)]
