"""Shape rules for products, convolutions, pools, resizing and recurrent layers."""

import math

from graphopt.ir import dims, dtypes
from graphopt.ir.dims import Dim
from graphopt.ir.graph import Node, Value
from graphopt.ir.shapes.analysis import Analysis, shape_rule
from graphopt.ir.shapes.common import (
    Impossible,
    Sizes,
    Type,
    broadcast_shapes,
    items,
    unknown_sizes,
)

_INTEGER_SUMS = ("MatMulInteger", "ConvInteger")


def _product_dtype(node: Node) -> int:
    if node.op.startswith("QLinear"):
        return node.inputs[7].dtype
    return dtypes.INT32 if node.op in _INTEGER_SUMS else node.inputs[0].dtype


def _weight_shape(node: Node) -> dims.Shape | None:
    return node.inputs[3 if node.op.startswith("QLinear") else 1].shape


@shape_rule("MatMul", "MatMulInteger", "QLinearMatMul")
def matmul(node: Node, analysis: Analysis) -> Type:
    a, b, dtype = node.inputs[0].shape, _weight_shape(node), _product_dtype(node)
    if a is None or b is None:
        return Type(dtype)
    analysis.require_equal(a[-1], b[-2] if len(b) > 1 else b[0])
    batch = broadcast_shapes([a[:-2], b[:-2]]) or ()
    return Type(dtype, batch + a[-2:-1] + (b[-1:] if len(b) > 1 else ()))


@shape_rule("Gemm")
def gemm(node: Node, analysis: Analysis) -> Type:
    a, b = (value.shape if value.rank == 2 else None for value in node.inputs[:2])
    a = a and (a[::-1] if node.attrs.get("transA") else a)
    b = b and (b[::-1] if node.attrs.get("transB") else b)
    if a and b:
        analysis.require_equal(a[1], b[0])
    return Type(node.inputs[0].dtype, [a[0] if a else None, b[1] if b else None])


@shape_rule("com.microsoft.MatMulNBits")
def block_product(node: Node, _: Analysis) -> Type:
    data = node.inputs[0]
    return Type(data.dtype, data.shape and [*data.shape[:-1], node.attrs["N"]])


@shape_rule("com.microsoft.MatMulIntegerToFloat")
def scaled_integer_product(node: Node, analysis: Analysis) -> Type:
    found = matmul(node, analysis)
    return Type(node.inputs[2].dtype, found.shape if isinstance(found, Type) else None)


@shape_rule("Einsum")
def einsum(node: Node, _: Analysis) -> Type:
    """Sizes under one letter broadcast, as those under the dots do."""
    terms, arrow, result = node.attrs["equation"].replace(" ", "").partition("->")
    dtype, sizes = node.inputs[0].dtype, dict[str, list[dims.Shape]]()
    for term, value in zip(terms.replace("...", ".").split(","), node.inputs, strict=True):
        if value.shape is None:
            return Type(dtype, [None] * len(result) if arrow and "." not in result else None)
        rest, spare = value.shape, len(value.shape) - len(term.replace(".", ""))
        if spare < 0 or (spare and "." not in term):
            raise ValueError("a term doesn't fit its operand")
        for letter in term:
            count = spare if letter == "." else 1
            sizes.setdefault(letter, []).append(rest[:count])
            rest = rest[count:]
    if not arrow:
        result = "".join(sorted(each for each in sizes if each == "." or len(sizes[each]) == 1))
    parts = (broadcast_shapes(sizes.get(each, [])) for each in result.replace("...", "."))
    return Type(dtype, [size for part in parts for size in part or ()])


@shape_rule("Conv", "ConvInteger", "QLinearConv", "ConvTranspose")
def convolution(node: Node, analysis: Analysis) -> Type:
    data, weight, dtype = node.inputs[0].shape, _weight_shape(node), _product_dtype(node)
    if data is None or weight is None:
        rank = len(data or weight or ())
        return Type(dtype, [None] * rank if rank else None)
    if len(data) != len(weight):
        raise Impossible
    group, kernel = node.attrs.get("group", 1), dims.static(weight[2:])
    if node.op == "ConvTranspose":
        return Type(dtype, [data[0], weight[1] * group, *_spread(node, data[2:], kernel)])
    analysis.require_equal(data[1], weight[1] * group)
    space = _windows(node, data[2:], kernel)
    for size in filter(None, space):
        analysis.require_positive(size)  # a convolution fails rather than give an empty image
    return Type(dtype, [data[0], weight[0], *space])


@shape_rule("MaxPool", "AveragePool")
def pool(node: Node, _: Analysis) -> list[Type]:
    data, kernel = node.inputs[0], node.attrs["kernel_shape"]
    sizes: Sizes = [None] * (2 + len(kernel))
    if data.shape is not None:
        sizes = [*data.shape[:2], *_windows(node, data.shape[2:], kernel)]
    steps = zip((data.shape or ())[2:], node.attrs.get("strides") or (), strict=False)
    usual = [None, None, *(dims.floor_divide(size, max(stride, 1)) for size, stride in steps)]
    return [Type(dtype, sizes, about=usual) for dtype in (data.dtype, dtypes.INT64)]


def _geometry(node: Node, kernel: tuple[int, ...]) -> list[tuple[int, int, int]]:
    """For each spatial axis: the window's extent, the stride, and the padding of both sides."""
    count = len(kernel)
    strides = node.attrs.get("strides") or (1,) * count
    dilations = node.attrs.get("dilations") or (1,) * count
    pads = node.attrs.get("pads") or (0,) * 2 * count
    if node.attrs.get("auto_pad") == "VALID" and any(pads):
        raise ValueError("padding is given twice")
    return [
        ((kernel[i] - 1) * dilations[i] + 1, strides[i], pads[i] + pads[count + i])
        for i in range(count)
    ]


def _windows(node: Node, space: dims.Shape, kernel: tuple[int, ...] | None) -> Sizes:
    same = node.attrs.get("auto_pad", "").startswith("SAME")
    dilated = any(step != 1 for step in node.attrs.get("dilations", ()))
    if kernel is None or (same and (dilated or node.attrs.get("ceil_mode"))):
        return [None] * len(space)
    sizes: list[Dim | None] = []
    for size, (extent, stride, padding) in zip(space, _geometry(node, kernel), strict=True):
        room = size - 1 if same else size + (padding - extent)
        # onnxruntime rounds toward zero, so a window that doesn't fit can still give one result.
        fits = stride == 1 or dims.at_least(room, 0) or (not same and "Conv" in node.op)
        exact = stride == 1 or not node.attrs.get("ceil_mode")
        sizes.append(dims.floor_divide(room, stride) + 1 if fits and exact else None)
    return sizes


def _spread(node: Node, space: dims.Shape, kernel: tuple[int, ...] | None) -> Sizes:
    automatic = node.attrs.get("auto_pad", "NOTSET") != "NOTSET" or "output_shape" in node.attrs
    if kernel is None or automatic:
        return [None] * len(space)
    extras = node.attrs.get("output_padding") or (0,) * len(kernel)
    axes = zip(space, _geometry(node, kernel), extras, strict=True)
    return [
        (size - 1) * stride + extent + extra - pad for size, (extent, stride, pad), extra in axes
    ]


@shape_rule("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool")
def global_pool(node: Node, _: Analysis) -> Type:
    data = node.inputs[0]
    return Type(data.dtype, data.shape and data.shape[:2] + (1,) * (len(data.shape) - 2))


@shape_rule("Resize", "Upsample")
def resize(node: Node, _: Analysis) -> Type:
    data = node.inputs[0]
    stretches = node.attrs.get("keep_aspect_ratio_policy", "stretch") == "stretch"
    crops = node.attrs.get("coordinate_transformation_mode") == "tf_crop_and_resize"
    if data.shape is None or not stretches or crops or len(node.inputs) < 2:
        return Type(data.dtype, unknown_sizes(data))
    axes = node.attrs.get("axes") or range(len(data.shape))
    scales = node.inputs[min(2, len(node.inputs) - 1)].array
    wanted: Sizes = items(node.input(3)) or [None] * len(axes)
    usual: list[Dim | None] = [None] * len(data.shape)
    if scales is not None and scales.size:
        wanted = [_scaled(data.shape[a], s) for a, s in zip(axes, scales.tolist(), strict=True)]
        for axis, scale in zip(axes, scales.tolist(), strict=True):
            usual[axis] = data.shape[axis] * round(scale) if 1 <= scale < math.inf else None
    sizes: list[Dim | None] = list(data.shape)
    for axis, size in zip(axes, wanted, strict=True):
        sizes[axis] = size
    return Type(data.dtype, sizes, about=usual)


def _scaled(size: Dim, scale: float) -> Dim | None:
    """The product is taken in float32, where not every scale is exact."""
    fraction, exponent = math.frexp(scale)
    if fraction == 0.5:
        return (
            size * 2 ** (exponent - 1) if scale >= 1 else dims.floor_divide(size, round(1 / scale))
        )
    whole = isinstance(size, int) and (size * scale).is_integer() and size * scale < 2**24
    return int(size * scale) if whole and isinstance(size, int) else None


@shape_rule("LSTM", "GRU", "RNN")
def recurrent(node: Node, _: Analysis) -> list[Type]:
    data = node.inputs[0]
    if data.rank not in (None, 3):
        raise Impossible
    if node.attrs.get("layout"):
        return [Type(data.dtype, [None] * rank) for rank in (4, 3, 3)]
    steps, batch = data.shape[:2] if data.shape else (None, None)
    directions = 2 if node.attrs.get("direction") == "bidirectional" else 1
    state = [directions, batch, node.attrs.get("hidden_size")]
    return [Type(data.dtype, [steps, *state]), Type(data.dtype, state), Type(data.dtype, state)]


@shape_rule("Attention")
def attention(node: Node, _: Analysis) -> list[Type]:
    query, _key, value = node.inputs[:3]
    sizes: Sizes | None = None
    if query.shape is not None and value.shape is not None:
        width = value.shape[-1]
        if query.rank == 3:
            width = dims.floor_divide(width * node.attrs["q_num_heads"], node.attrs["kv_num_heads"])
        sizes = [*query.shape[:-1], width]
    caches = [_grown_cache(node.input(place + 3), node.inputs[place]) for place in (1, 2)]
    return [Type(query.dtype, sizes), *caches, Type(query.dtype, [None] * 4)]


@shape_rule("com.microsoft.GroupQueryAttention")
def grouped_attention(node: Node, _: Analysis) -> list[Type]:
    """Without keys of its own, the first input holds them too."""
    query = node.inputs[0]
    sizes = query.shape if node.input(1) is not None else [*(query.shape or [None] * 2)[:2], None]
    return [Type(query.dtype, sizes), *(Type(v.dtype, [None] * 4) for v in node.inputs[3:5])]


def _grown_cache(past: Value | None, new: Value) -> Type:
    if past is None or past.shape is None or new.shape is None:
        return Type(new.dtype, [None] * 4)
    batch, heads, length, width = past.shape
    return Type(new.dtype, [batch, heads, length + new.shape[-2], width])


@shape_rule("STFT")
def stft(node: Node, _: Analysis) -> Type:
    signal = node.inputs[0]
    return Type(signal.dtype, [signal.shape[0] if signal.shape else None, None, None, 2])
