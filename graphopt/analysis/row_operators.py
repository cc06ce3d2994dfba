"""How each operator treats an axis. `rows.py` asks this table, with all ranks known."""

from collections.abc import Callable, Container, Iterable
from typing import NamedTuple

from graphopt.ir import dims, facts
from graphopt.ir.einsum import einsum_terms
from graphopt.ir.facts import Trait
from graphopt.ir.graph import Node, Value

# For each input that has the rows, by its place, the axis that holds them. The rest are read whole.
Rows = dict[int, int]


class Context(NamedTuple):
    opset: int
    single_rows: Container[Value] = ()  # their size of 1 is the only row, and is not broadcast


# Finds the rows behind an axis of the first result; None if the node works along that axis.
_Finder = Callable[[Node, int, Context], Rows | None]


def _shape(value: Value) -> dims.Shape:
    return value.shape or ()


def _rank(value: Value) -> int:
    return value.rank or 0


def _broadcast(node: Node, from_end: int, places: Iterable[int], context: Context) -> Rows:
    rows = {}
    for place in places:
        value = node.input(place)
        if value is None or _rank(value) < -from_end:
            continue
        if _shape(value)[from_end] != 1 or value in context.single_rows:
            rows[place] = _rank(value) + from_end
    return rows


def _elementwise(node: Node, axis: int, context: Context) -> Rows:
    count = 1 if node.op in ("Clip", "Expand") else len(node.inputs)
    return _broadcast(node, axis - _rank(node.output), range(count), context)


def _expand(node: Node, axis: int, context: Context) -> Rows | None:
    rows = _elementwise(node, axis, context)
    is_spread = rows and _shape(node.inputs[0])[rows[0]] != _shape(node.output)[axis]
    return None if is_spread else rows


def _matmul(node: Node, axis: int, context: Context) -> Rows | None:
    a, b = map(_rank, node.inputs[:2])
    if min(a, b) < 2:
        return {0: axis} if a > 1 else None
    from_end = axis - _rank(node.output)
    if from_end == -1:
        return {1: b - 1}
    return {0: a - 2} if from_end == -2 else _broadcast(node, from_end, [0, 1], context)


def _gemm(node: Node, axis: int, context: Context) -> Rows:
    turned = bool(node.attrs.get("transB" if axis else "transA"))
    return {axis: axis ^ turned} | _broadcast(node, axis - 2, [2], context)


def _einsum(node: Node, axis: int, _context: Context) -> Rows | None:
    *terms, result = einsum_terms(node) or [""]
    if not result or any(term.count(result[axis]) > 1 for term in terms):
        return None
    rows = {i: term.index(result[axis]) for i, term in enumerate(terms) if result[axis] in term}
    is_single = _shape(node.output)[axis] == 1
    return {i: own for i, own in rows.items() if is_single or _shape(node.inputs[i])[own] != 1}


def _convolution(node: Node, axis: int, _context: Context) -> Rows | None:
    attrs, weight = node.attrs, _shape(node.inputs[1])
    if axis == 1:
        biased = {2: 0} if node.input(2) else {}
        return {1: 0} | biased if attrs.get("group", 1) == 1 else None
    if axis == 0:
        return {0: 0}
    count = len(weight) - 2
    is_padded = any(attrs.get("pads", ())[axis - 2 :: count])
    is_pointwise = weight[axis] == attrs.get("strides", (1,) * count)[axis - 2] == 1
    return {0: axis} if is_pointwise and not is_padded else None


def _attention(node: Node, axis: int, context: Context) -> Rows | None:
    rows = {place: 0 for place in (0, 1, 2, 4, 5, 6) if node.input(place)}
    return rows | _broadcast(node, -4, [3], context) if axis == 0 else None


def _recurrent(node: Node, axis: int, _context: Context) -> Rows | None:
    batch = 0 if node.attrs.get("layout") else 1
    rows = {0: batch, 4: 0, 5: batch, 6: batch}  # the data, its lengths and the first states
    return {i: own for i, own in rows.items() if node.input(i)} if axis == 2 * batch else None


def _layer_normalization(node: Node, axis: int, context: Context) -> Rows | None:
    is_spared = axis < node.attrs.get("axis", -1) % _rank(node.output)
    return _elementwise(node, axis, context) if is_spared else None


def _softmax(node: Node, axis: int, context: Context) -> Rows | None:
    own = node.attrs.get("axis", -1 if context.opset >= 13 else 1) % _rank(node.output)
    return {0: axis} if axis < own or (axis > own and context.opset >= 13) else None


def _on_images(node: Node, axis: int, _context: Context) -> Rows | None:
    """Further results are statistics of the batch, or indices that count through it."""
    if any(value.uses for value in node.outputs[1:]) or node.attrs.get("training_mode"):
        return None
    if node.op == "BatchNormalization" and axis > 1 and node.attrs.get("spatial", 1):
        return {0: axis}
    places = {"GridSample": (0, 1), "DeformConv": (0, 2, 4)}.get(node.op, (0,))
    return {place: 0 for place in places if node.input(place)} if axis == 0 else None


def _view(node: Node, axis: int, _context: Context) -> Rows | None:
    source, shape = _shape(node.inputs[0]), _shape(node.output)
    for index, size in enumerate(source):
        parts = (source[:index], shape[:axis]), (source[index + 1 :], shape[axis + 1 :])
        if size == shape[axis] and all(dims.volume(a) == dims.volume(b) for a, b in parts):
            return {0: index}
    return None


def _side_by_side(node: Node, axis: int, _context: Context) -> Rows | None:
    if node.op == "GatherND":
        is_spared = axis < node.attrs.get("batch_dims", 0)
    else:
        is_spared = axis != node.attrs.get("axis", 0) % _rank(node.output)
    if not is_spared or (node.op != "Concat" and len({_shape(v)[axis] for v in node.inputs}) > 1):
        return None
    return dict.fromkeys(range(len(node.inputs)), axis)


def _gather(node: Node, axis: int, _context: Context) -> Rows:
    own, spanned = node.attrs.get("axis", 0) % _rank(node.inputs[0]), _rank(node.inputs[1])
    if own <= axis < own + spanned:
        return {1: axis - own}
    return {0: axis if axis < own else axis - spanned + 1}


def _along(axes_of: Callable[[Node], Iterable[int] | None]) -> _Finder:
    """For a node that works along some axes of its first input, or on any, and may drop them."""

    def find(node: Node, axis: int, _context: Context) -> Rows | None:
        axes, rank = axes_of(node), _rank(node.inputs[0])
        if axes is None or not rank:
            return None
        kept = sorted(set(range(rank)) - {each % rank for each in axes})
        if _rank(node.output) < rank:
            return {0: kept[axis]}
        return {0: axis} if axis in kept else None

    return find


def _sliced_axes(node: Node) -> Iterable[int] | None:
    starts = node.input(1)
    count = dims.static(starts.shape) if starts else [len(node.attrs.get("starts", ()))]
    return facts.ints(node, "axes", tuple(range(count[0])) if count else None)


def _grown_axes(node: Node) -> list[int] | None:
    """Of a Pad or a Tile. Pads that cancel would shift the rows."""
    if node.op == "Pad" and min(facts.ints(node, "pads") or [0]) < 0:
        return None
    sizes = zip(_shape(node.inputs[0]), _shape(node.output), strict=True)
    return [axis for axis, (old, new) in enumerate(sizes) if old != new]


def _resized_axes(node: Node) -> Iterable[int]:
    source, shape = _shape(node.inputs[0]), _shape(node.output)
    axes = facts.ints(node, "axes") or range(len(shape))
    if node.attrs.get("keep_aspect_ratio_policy", "stretch") != "stretch" and node.input(3):
        return axes
    scales = None if node.input(3) else node.attrs.get("scales") or node.inputs[-1].array
    pairs = zip(axes, [1] * len(axes) if scales is None else scales, strict=True)
    return [axis for axis, scale in pairs if scale != 1 or source[axis] != shape[axis]]


def _quantized_axes(node: Node) -> list[int] | None:
    if node.inputs[1].shape in ((), (1,)):
        return []
    return None if node.attrs.get("block_size") else [node.attrs.get("axis", 1)]


def _tabular(node: Node, axis: int, _context: Context) -> Rows | None:
    return {0: 0} if axis == 0 and _rank(node.inputs[0]) > 1 else None


_ON_IMAGES = set(facts.ops_with(Trait.CHANNELS_FIRST)) - {"RoiAlign", "MaxUnpool"}
_LIKE_THEIR_INPUT = ("CastLike", "Dropout", "RandomNormalLike", "RandomUniformLike")
FINDERS: dict[str, _Finder] = {
    **dict.fromkeys(facts.VIEWS, _view),
    **dict.fromkeys(facts.ELEMENTWISE, _elementwise),
    **dict.fromkeys(facts.REDUCTIONS, _along(lambda node: facts.ints(node, "axes") or None)),
    **dict.fromkeys(facts.SOFTMAXES, _softmax),
    **dict.fromkeys(facts.ops_with(Trait.RECURRENT), _recurrent),
    **dict.fromkeys(facts.ops_with(Trait.TABULAR), _tabular),
    **dict.fromkeys(_ON_IMAGES, _on_images),
    **dict.fromkeys(_LIKE_THEIR_INPUT, _along(lambda _: [])),
    **dict.fromkeys(("ArgMax", "ArgMin", "Split"), _along(lambda n: [n.attrs.get("axis", 0)])),
    **dict.fromkeys(("TopK", "LpNormalization"), _along(lambda n: [n.attrs.get("axis", -1)])),
    **dict.fromkeys(("LayerNormalization", "RMSNormalization"), _layer_normalization),
    **dict.fromkeys(("QuantizeLinear", "DequantizeLinear"), _along(_quantized_axes)),
    **dict.fromkeys(("Resize", "Upsample"), _along(_resized_axes)),
    **dict.fromkeys(("Pad", "Tile"), _along(_grown_axes)),
    **dict.fromkeys(("Concat", "GatherElements", "GatherND", "ScatterElements"), _side_by_side),
    **dict.fromkeys(("MatMul", "MatMulInteger"), _matmul),
    "Attention": _attention,
    "ConstantOfShape": lambda *_: {},
    "Conv": _convolution,
    "CumSum": _along(lambda n: None if n.inputs[1].scalar is None else [n.inputs[1].scalar]),
    "Einsum": _einsum,
    "Expand": _expand,
    "Gather": _gather,
    "Gemm": _gemm,
    "Slice": _along(_sliced_axes),
    "Transpose": lambda node, axis, _: {0: (facts.permutation(node) or ())[axis]},
    "Trilu": _along(lambda _: [-2, -1]),
}
