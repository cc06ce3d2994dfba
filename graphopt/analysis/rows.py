"""Along which axes a node works on each row by itself, so that rows can be picked before it."""

from collections.abc import Callable

from graphopt.ir import dims, facts
from graphopt.ir.graph import ABSENT, Node, Value
from graphopt.ir.kernels import slice_arguments

# For each input that has the rows, by its place, the axis that holds them. The rest are read whole.
Rows = dict[int, int]
_Finder = Callable[[Node, int, int], Rows | None]


def rows_behind(node: Node, axis: int, opset: int) -> Rows | None:
    """Row i of the result, along this axis, follows from row i of these inputs alone.

    An input of an open size may also hold a single row, which is then broadcast.
    """
    finder = _FINDERS.get(node.op)
    if finder is None or node.suspect or len(node.outputs) != 1 or opset < 7:
        return None
    if any(value.shape is None for value in (*node.inputs, node.output) if value is not ABSENT):
        return None
    return finder(node, axis, opset)


def _rank(value: Value) -> int:
    return value.rank or 0


def _broadcast(node: Node, axis: int, places: range) -> Rows:
    from_end = axis - _rank(node.output)
    shapes = {place: node.inputs[place].shape or () for place in places}
    long_enough = {place: shape for place, shape in shapes.items() if len(shape) >= -from_end}
    return {p: len(shape) + from_end for p, shape in long_enough.items() if shape[from_end] != 1}


def _elementwise(node: Node, axis: int, _opset: int) -> Rows:
    return _broadcast(node, axis, range(1 if node.op == "Clip" else len(node.inputs)))


def _product(node: Node, axis: int, _opset: int) -> Rows | None:
    a, b = map(_rank, node.inputs)
    if min(a, b) < 2:
        return None
    if axis == _rank(node.output) - 1:
        return {1: b - 1}
    return {0: a - 2} if axis == _rank(node.output) - 2 else _broadcast(node, axis, range(2))


def _gemm(node: Node, axis: int, _opset: int) -> Rows:
    turned = bool(node.attrs.get("transB" if axis else "transA"))
    return {axis: axis ^ turned} | _broadcast(node, axis, range(2, len(node.inputs)))


def _convolution(node: Node, axis: int, _opset: int) -> Rows | None:
    attrs, weight = node.attrs, node.inputs[1].shape or ()
    if axis == 1:
        biased = {2: 0} if node.input(2) else {}
        return {1: 0} | biased if attrs.get("group", 1) == 1 else None
    if axis == 0:
        return {0: 0}
    count = len(weight) - 2
    is_padded = any(attrs.get("pads", ())[axis - 2 :: count])
    is_pointwise = weight[axis] == attrs.get("strides", (1,) * count)[axis - 2] == 1
    return {0: axis} if is_pointwise and not is_padded else None


def _before_its_axis(node: Node, axis: int, _opset: int) -> Rows | None:
    """It works on all axes from `axis` on."""
    is_spared = axis < node.attrs.get("axis", -1) % _rank(node.output)
    return _broadcast(node, axis, range(len(node.inputs))) if is_spared else None


def _softmax(node: Node, axis: int, opset: int) -> Rows | None:
    own = node.attrs.get("axis", -1 if opset >= 13 else 1) % _rank(node.output)
    return {0: axis} if axis < own or (axis > own and opset >= 13) else None


def _batch_normalization(node: Node, axis: int, _opset: int) -> Rows | None:
    is_fixed = not node.attrs.get("training_mode") and node.attrs.get("spatial", 1)
    return {0: axis} if is_fixed and axis != 1 else None


def _reduction(node: Node, axis: int, _opset: int) -> Rows | None:
    axes, rank = facts.ints(node, "axes"), _rank(node.inputs[0])
    if not axes or not rank:
        return None
    kept = [each for each in range(rank) if each not in {given % rank for given in axes}]
    if not node.attrs.get("keepdims", 1):
        return {0: kept[axis]}
    return {0: axis} if axis in kept else None


def _view(node: Node, axis: int, _opset: int) -> Rows | None:
    source, shape = node.inputs[0].shape or (), node.output.shape or ()
    for index, size in enumerate(source):
        parts = (source[:index], shape[:axis]), (source[index + 1 :], shape[axis + 1 :])
        if size == shape[axis] and all(dims.volume(a) == dims.volume(b) for a, b in parts):
            return {0: index}
    return None


def _transpose(node: Node, axis: int, _opset: int) -> Rows:
    return {0: (facts.permutation(node) or ())[axis]}


def _concat(node: Node, axis: int, _opset: int) -> Rows | None:
    is_joined = axis == node.attrs["axis"] % _rank(node.output)
    return None if is_joined else dict.fromkeys(range(len(node.inputs)), axis)


def _slice(node: Node, axis: int, _opset: int) -> Rows | None:
    cuts = slice_arguments(node)
    is_whole = cuts is not None and all(cut[0] % _rank(node.output) != axis for cut in cuts)
    return {0: axis} if is_whole else None


def _gather(node: Node, axis: int, _opset: int) -> Rows:
    own, spanned = node.attrs.get("axis", 0) % _rank(node.inputs[0]), _rank(node.inputs[1])
    if own <= axis < own + spanned:
        return {1: axis - own}
    return {0: axis if axis < own else axis - spanned + 1}


_FINDERS: dict[str, _Finder] = {
    **dict.fromkeys(facts.ELEMENTWISE, _elementwise),
    **dict.fromkeys(facts.VIEWS, _view),
    **dict.fromkeys(facts.REDUCTIONS, _reduction),
    **dict.fromkeys(facts.SOFTMAXES, _softmax),
    **dict.fromkeys(("LayerNormalization", "RMSNormalization"), _before_its_axis),
    "BatchNormalization": _batch_normalization,
    "MatMul": _product,
    "Gemm": _gemm,
    "Conv": _convolution,
    "Transpose": _transpose,
    "Concat": _concat,
    "Slice": _slice,
    "Gather": _gather,
}
ROW_WISE = tuple(_FINDERS)
