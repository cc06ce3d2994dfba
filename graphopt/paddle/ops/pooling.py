"""Pooling."""

from graphopt.ir import dims, dtypes
from graphopt.ir.graph import Value
from graphopt.paddle.call import Call, Result, converts
from graphopt.paddle.emitter import Emitter, lowest, rank
from graphopt.paddle.ops.convolution import (
    channels_first,
    on_all_axes,
    per_axis,
    same_pads,
    window_pads,
)


@converts("pool2d", "pool3d", lod="X")
@channels_first("X")
def pool(op: Call, b: Emitter, x: Value) -> Value:
    return _pooled(op, b, x)


def _pooled(op: Call, b: Emitter, x: Value) -> Value:
    takes_max = op.choice("pooling_type", ("max", "avg"), "max") == "max"
    count, whole, adaptive = rank(x) - 2, op.flag("global_pooling"), op.flag("adaptive")
    if whole or adaptive:
        op.ignore("ksize", "strides", "paddings", "padding_algorithm", "ceil_mode", "exclusive")
        return _adaptive(b, x, [1] * count if whole else per_axis(op, "ksize", count), takes_max)
    kernel, strides = per_axis(op, "ksize", count), per_axis(op, "strides", count)
    pads, window = window_pads(op, x, kernel, strides), {"kernel_shape": kernel, "strides": strides}
    counts_pads = not op.flag("exclusive", True) and not takes_max
    # Rounding the size up is the same as more padding at the end.
    extra = [(stride - 1) * op.flag("ceil_mode") for stride in strides]
    fits = pads is not None and all(
        max(pads[axis], pads[count + axis] + extra[axis]) < kernel[axis] for axis in range(count)
    )
    if fits and (takes_max or not (op.state.trains or (counts_pads and any(extra)))):
        attrs = {"pads": pads, "ceil_mode": 1 if any(extra) else None, **window}
        if takes_max:
            return b.MaxPool(x, **attrs)
        return b.AveragePool(x, count_include_pad=int(counts_pads), **attrs)
    edges = same_pads(b, x, kernel, strides) if pads is None else on_all_axes(b, pads)
    tail = on_all_axes(b, [0] * count + extra)
    outer = b.vector(b.Add(edges, tail))
    if takes_max:
        return b.MaxPool(b.Pad(x, pads=outer, value=lowest(x.dtype)), **window)
    means = b.AveragePool(b.Pad(x, pads=outer), **window)
    # Paddle 1 divides by the whole window, even where rounding up has made it stick out.
    if counts_pads and op.version < (2, 0):
        return means
    counted = b.Pad(b.full(1, x.dtype, 1, 1, *b.sizes(x, 2)), pads=edges, value=int(counts_pads))
    return b.Div(means, b.AveragePool(b.Pad(counted, pads=tail), **window))


def _adaptive(b: Emitter, x: Value, counts: list[int], takes_max: bool) -> Value:
    """Of n windows over a size s, window i runs from floor(i s / n) to ceil((i + 1) s / n)."""
    if set(counts) == {1}:
        return b.GlobalMaxPool(x) if takes_max else b.GlobalAveragePool(x)
    space = dims.static((x.shape or ())[2:])
    if space and not any(size % count for size, count in zip(space, counts, strict=True)):
        kernel = [size // count for size, count in zip(space, counts, strict=True)]
        return (b.MaxPool if takes_max else b.AveragePool)(x, kernel_shape=kernel, strides=kernel)
    # Columns before rows, so that of equal maxima the first takes the gradient.
    for axis, count in reversed(list(enumerate(counts, 2))):
        places, inside = _windows(b, x, axis, count)
        if takes_max:
            (x,) = _largest(b, [x], places, axis)
        else:
            taken = b.Where(b.aligned(inside, axis, rank(x) + 1), b.Gather(x, places, axis=axis), 0)
            widths = b.ReduceSum(b.Cast(inside, to=x.dtype), axes=[1], keepdims=0)
            total = b.ReduceSum(taken, axes=[axis + 1], keepdims=0)
            x = b.Div(total, b.aligned(widths, axis, rank(x)))
    return x


def _windows(b: Emitter, x: Value, axis: int, count: int) -> tuple[Value, Value]:
    """A row of places for each window, and which of them count. A short one repeats its last."""
    size, window = b.vector(b.size(x, axis)), b.Unsqueeze(b.count_to(count), axes=[1])
    first = b.Div(b.Mul(window, size), count)
    end = b.Div(b.Add(b.Mul(b.Add(window, 1), size), count - 1), count)
    places = b.Add(first, b.count_to(b.Add(b.Div(size, count), 2)))
    return b.Min(places, b.Sub(end, 1)), b.Less(places, end)


def _largest(b: Emitter, tensors: list[Value], places: Value, axis: int) -> list[Value]:
    """Of each tensor, the element of each window where the first tensor is largest."""
    taken = [b.Gather(x, places, axis=axis) for x in tensors]
    best = b.ArgMax(taken[0], axis=axis + 1)
    return [b.Squeeze(b.GatherElements(x, best, axis=axis + 1), axes=[axis + 1]) for x in taken]


@converts("max_pool2d_with_index", "max_pool3d_with_index", lod="X")
def pool_with_places(op: Call, b: Emitter) -> Result:
    """Paddle counts the places within one channel of one image, and ONNX within the batch."""
    x, results = op.input(), {"Out": _pooled(op, b, op.input())}
    if set(op.integers("dilations", [1])) != {1}:
        raise op.unsupported("dilations")
    if not op.wants("Mask"):
        return results
    count, plane = rank(x) - 2, b.product(b.sizes(x, 2))
    if op.flag("global_pooling") or op.flag("adaptive"):
        counts = [1] * count if op.flag("global_pooling") else per_axis(op, "ksize", count)
        places = b.Expand(b.reshape(b.count_to(plane), *b.sizes(x, 2)), b.Shape(x))
        for axis, windows in reversed(list(enumerate(counts, 2))):
            x, places = _largest(b, [x, places], _windows(b, x, axis, windows)[0], axis)
    else:
        maker = results["Out"].made_by("MaxPool")
        if maker is None or maker.inputs[0] is not x:
            raise op.unsupported("paddings")
        results["Out"], places = b.node("MaxPool", [x], maker.attrs, outputs=2).outputs
        places = b.Mod(places, plane)
    return results | {"Mask": b.Cast(places, to=dtypes.INT32)}


@converts("unpool", "unpool3d")
def unpool(op: Call, b: Emitter) -> Result:
    op.ignore("ksize", "strides", "paddings", "unpooling_type")
    if op.channels_last("data_format"):
        raise op.unsupported("data_format")
    x = op.input()
    space = b.cut(op.vector("output_size"), 2 - rank(x))
    zeros = b.full(0, x.dtype, *b.sizes(x, 0, 2), b.ReduceProd(space))
    places, values = (b.Reshape(each, shape=[0, 0, -1]) for each in (op.input("Indices"), x))
    return b.reshape(b.ScatterElements(zeros, places, values, axis=2), *b.sizes(x, 0, 2), space)
