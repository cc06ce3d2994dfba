"""Motifs that move data, and compute shapes as exporters do."""

import math

import numpy as np
from onnx import helper, numpy_helper

from tests.random_graphs.draft import BOOL, F16, F32, F64, I32, I64

_BOUNDS = [0, 1, 2, -1, -2, 3, 2**63 - 1, 2**31 - 1, -(2**63), 100, -100]


def any_tensor(g):
    return g.tensor(dtype=g.choice([g.float] * 6 + [I64, I32, BOOL]))


def size_of(g, x, axis):
    """As a list of one."""
    shape, way = g.op("Shape", x), g.between(0, 3)
    if way == 0:
        return g.op("Unsqueeze", g.op("Gather", shape, g.axis(x.rank, axis)), axes=[0])
    if way == 1 and g.opset >= 15:
        return g.op("Shape", x, start=g.axis(x.rank, axis), end=axis + 1)
    return g.op("Slice", shape, [axis], [axis + 1]) if way == 2 else g.op("Gather", shape, [axis])


def sizes_of(g, x):
    return [
        size_of(g, x, axis) if x.varies(axis) or g.chance(30) else g.constant([size])
        for axis, size in enumerate(x.shape)
    ]


def reshape(g, x=None):
    """Joins, parts, swaps or adds axes, with a target that is computed or has 0 and -1."""
    x = x or any_tensor(g)
    parts, way = sizes_of(g, x), g.between(0, 4)
    at = g.between(0, max(x.rank - 1, 0))
    if way == 0 and at + 1 < x.rank:
        parts[at : at + 2] = [g.op("Mul", parts[at], parts[at + 1])]
    elif way == 1 and x.rank:
        factor = next((n for n in (2, 3) if x.shape[at] % n == 0), 1)
        parts[at : at + 1] = [g.constant([factor]), g.op("Div", parts[at], [factor])]
    elif way == 2 and at + 1 < x.rank:
        parts[at : at + 2] = parts[at + 1], parts[at]
    elif way == 3 or not parts:
        parts.insert(at, g.constant([1]))
    if g.chance(35):
        parts[g.between(0, len(parts) - 1)] = g.constant([-1])
    if g.chance(20):
        parts[0] = g.constant([0])
    literal = 1 if g.opset >= 14 and g.chance(25) else None
    return g.op("Reshape", x, g.op("Concat", *parts, axis=0), allowzero=literal)


def view(g, x=None):
    x = x or any_tensor(g)
    ones = [g.axis(x.rank, axis) for axis, size in enumerate(x.shape) if size == 1]
    way = g.between(0, 6)
    if way == 0:
        return g.op("Unsqueeze", x, axes=g.axes(x.rank + 1))
    if way == 1 and ones:
        return g.op("Squeeze", x, axes=None if g.chance(20) else [g.choice(ones)])
    if way == 2:
        return g.op("Flatten", x, axis=g.between(-x.rank, x.rank))
    if way == 3:
        return g.op(g.choice(["Identity", "Dropout"]), x)
    return reshape(g, x)


def transpose(g, x=None):
    x = x or any_tensor(g)
    perm = g.rng.sample(range(x.rank), x.rank)
    return g.op("Transpose", x, perm=None if g.chance(15) or not perm else perm)


def views_and_transposes(g):
    start = x = any_tensor(g)
    for _ in range(g.between(2, 4)):
        x = g.choice([view, view, transpose])(g, x)
    if g.chance(40):
        x = g.op(g.choice(["Relu", "Neg", "Identity"]), x)
        g.op("Reshape", x, g.op("Shape", start))


def transposed_batches(g):
    """How torch turns the keys of an attention."""
    x = g.tensor(4)
    b, h, s, d = sizes_of(g, x)
    flat = g.op("Reshape", x, g.op("Concat", [-1], s, d, axis=0))
    turned = g.op("Transpose", flat, perm=g.choice([[0, 2, 1], [0, 2, 1], [1, 0, 2]]))
    g.op("Reshape", turned, g.op("Concat", *g.choice([(b, h), (h, b)]), d, s, axis=0))


def cut(g, x=None):
    x = x or any_tensor(g)
    axes = g.axes(x.rank)
    starts, ends = (
        [g.choice(_BOUNDS[:6] if g.chance(70) else _BOUNDS) for _ in axes] for _ in "se"
    )
    ends = [g.choice([end, 2**63 - 1]) for end in ends]
    steps = [g.choice([1, 1, 2, -1, -2]) for _ in axes] if g.chance(40) else None
    if len(axes) == 1 and g.chance(15):
        other = g.tensor()
        ends = size_of(g, other, g.between(0, other.rank - 1))
    return g.op("Slice", x, starts, ends, axes, steps)


def slices(g):
    x = cut(g)
    g.choice([cut, view, cut])(g, x)


def one_row(g):
    x = any_tensor(g)
    axis, index = g.between(0, x.rank - 1), g.choice([0, 1, -1, -2])
    end = index + 1 or 2**63 - 1
    row = g.op("Slice", x, [index], [end], [g.axis(x.rank, axis)])
    g.op("Squeeze", row, axes=[g.axis(x.rank, axis)])


def gathers(g):
    x = any_tensor(g)
    axis = g.between(0, x.rank - 1)
    size = x.shape[axis]
    indices = g.choice([list(range(size)), [0, -1], -1, [[0], [size - 1]], list(range(size))[::-1]])
    x = g.op("Gather", x, g.constant(indices, g.choice([I64, I32])), axis=g.axis(x.rank, axis))
    if g.chance(50):
        g.op("Unsqueeze", x, axes=g.axes(x.rank + 1))
    else:
        g.op("Gather", x, g.choice([0, [-1, 0], [1]]), axis=g.axis(x.rank, g.choice([axis, 0])))


def parts_and_whole(g):
    x = any_tensor(g)
    axis = g.between(0, x.rank - 1)
    size = x.shape[axis]
    middle, way = g.between(0, size), g.between(0, 2)
    if way == 0:
        bounds = (0, middle), (middle + g.chance(15), g.choice([size, 2**63 - 1]))
        parts = [g.op("Slice", x, [a], [b], [g.axis(x.rank, axis)]) for a, b in bounds]
    elif way == 1:
        parts = g.op("Split", x, split=[middle, size - middle], axis=axis, outputs=2)
    else:
        count = 2 if g.opset >= 18 else None
        parts = g.op("Split", x, axis=g.axis(x.rank, axis), num_outputs=count, outputs=2)
    if g.chance(60):
        g.op("Concat", *g.choice([parts, parts, parts[::-1]]), axis=g.axis(x.rank, axis))


def whole_and_parts(g):
    x = any_tensor(g)
    axis = g.between(0, x.rank - 1)
    other = g.op("Slice", x, [0], [g.choice([0, 1, 2])], [axis])
    whole = g.op("Concat", x, other, axis=g.axis(x.rank, axis))
    lengths, way = [x.shape[axis], other.shape[axis]], g.between(0, 2)
    if way == 0:
        g.op("Concat", whole, g.choice([whole, x]), axis=g.axis(x.rank, g.choice([axis, 0])))
    elif way == 1:
        g.op("Split", whole, split=g.choice([lengths, lengths[::-1]]), axis=axis, outputs=2)
    else:
        g.op("Slice", whole, [g.choice([0, lengths[0]])], [g.choice([lengths[0], 99])], [axis])


def pad(g, x=None, first=0):
    x = x or g.tensor()
    pads = [g.choice([0, 0, 1, 2, 1, 0, 1, -1]) * (i % x.rank >= first) for i in range(2 * x.rank)]
    fill = g.constant(g.choice([0, 0, 1]), x.dtype) if g.chance(30) else None
    mode = "edge" if g.chance(10) and min(pads) >= 0 and not x.varies(0) else None
    return g.op("Pad", x, [0] * len(pads) if g.chance(10) else pads, fill, mode=mode)


def pads(g):
    pad(g, pad(g))


def expanded(g, x):
    """A value that broadcasts to the shape of `x`."""
    small = [size if g.chance(40) and not x.varies(i) else 1 for i, size in enumerate(x.shape)]
    target = g.op("Shape", x) if g.chance(50) else g.op("Concat", *sizes_of(g, x), axis=0)
    if g.chance(25):
        fill = numpy_helper.from_array(np.array([g.choice([0, 1, 2])], x.dtype))
        return g.op("ConstantOfShape", target, value=fill)
    return g.op("Expand", g.input(small[g.between(0, 1) :], x.dtype), target)


def broadcasts(g):
    x = g.tensor(dtype=g.choice([g.float, g.float, I64]))
    wide, way = expanded(g, x), g.between(0, 4)
    if way == 0:
        wide = g.op("Expand", wide, g.choice([[1], [2] + [1] * x.rank, g.op("Shape", x)]))
    elif way == 1:
        wide = g.op("Mul", wide, g.scalar(2, wide))
    elif way == 2:
        wide = g.op("Tile", wide, [g.choice([1, 1, 2]) for _ in wide.shape])
    other = x if g.chance(60) else expanded(g, x)
    g.op(g.choice(["Add", "Mul", "Max", "Sub"]), wide, other)


def torch_expand(g):
    """A target in which -1 means "as it is"."""
    x = g.op("Unsqueeze", g.tensor(), axes=[0])
    other = g.tensor()
    target = g.op("Concat", size_of(g, other, 0), [-1] * (x.rank - 1), axis=0)
    one = numpy_helper.from_array(np.ones(1, I64))
    ones = g.op("ConstantOfShape", g.op("Shape", target), value=one)
    g.op("Expand", x, g.op("Where", g.op("Equal", target, g.op("Mul", ones, -1)), ones, target))


def size_arithmetic(g):
    """Its results are outputs, so a wrong shape rule shows."""
    tensors = [each for each in g.pool if each.is_tensor and each.rank] or [g.tensor()]
    found = [size_of(g, x, g.between(0, x.rank - 1)) for x in g.rng.choices(tensors[-6:], k=2)]
    for _ in range(g.between(1, 4)):
        op = g.choice(["Add", "Sub", "Mul", "Div", "Mod", "Min", "Max"])
        other = [g.choice([1, 2, 3, -2])] if op in ("Div", "Mod") or g.chance(50) else None
        found.append(g.op(op, found[-1], other or g.choice(found)))
    way = g.between(0, 3)
    if way == 0:
        g.op(g.choice(["Equal", "Less", "Greater"]), found[-1], g.choice([*found, [0], [1]]))
    elif way == 1:
        limit = g.op("Squeeze", found[-1], axes=[0])
        g.op("Shape", g.op("Range", g.choice([0, 1, 5]), limit, g.choice([1, 2, -1])))
    else:
        g.op("Concat", *g.rng.sample(found, len(found)), axis=0)


def measure(g):
    for x in [each for each in g.pool if each.is_tensor][-2:]:
        g.op(g.choice(["Shape", "Shape", "Size"]), x)


def casts(g):
    x = g.tensor(dtype=g.choice([F32, F16, I64, I32, BOOL]), exact=True)
    for _ in range(g.between(1, 3)):
        # A float that doesn't fit an integer gives another result on each processor.
        targets = [F32, F64, BOOL] + ([] if x.dtype.kind == "f" else [I64, I32, np.dtype("u1")])
        target = g.choice([*targets, x.dtype])
        if g.opset >= 15 and g.chance(20):
            x = g.op("CastLike", x, g.input([1], target))
        else:
            x = g.op("Cast", x, to=helper.np_dtype_to_tensor_dtype(target))


def reduction(g):
    x = g.tensor()
    op = g.choice(["ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin"])
    g.op(op, x, axes=None if g.chance(15) else g.axes(x.rank), keepdims=g.between(0, 1))


def sequences(g):
    x = g.tensor()
    split = 1
    if g.chance(50):
        split = g.choice([1, 2, [1, max(x.shape[0] - 1, 0)]])
        listed = g.op("SplitToSequence", x, split, axis=0)
    else:
        listed = g.op("SequenceConstruct", x)
        listed = g.op("SequenceInsert", listed, g.op("Neg", x), g.choice([None, None, 0]))
    if g.chance(50):
        g.op("SequenceAt", listed, g.choice([0, -1, 1]))
    else:
        # Stacking unequal parts leaves some of onnxruntime's result unwritten.
        g.op("ConcatFromSequence", listed, axis=0, new_axis=int(split == 1 and g.chance(30)))


def index_grid(g):
    """x[rows[:, None], columns], as torch exports it."""
    x = g.tensor(g.between(2, 3))
    lines = [g.input([g.choice([2, 3, "N"])], I64) for _ in range(2)]
    axes = g.choice([(1, 0), (1, 0), (0, 1)])
    rows, columns = (g.op("Unsqueeze", v, axes=[a]) for v, a in zip(lines, axes, strict=True))
    grid = g.op("Shape", g.op("Add", rows, columns))
    parts = [g.op("Unsqueeze", g.op("Expand", v, grid), axes=[-1]) for v in (rows, columns)]
    g.op("GatherND", x, g.op("Concat", *parts, axis=-1))


def constants(g):
    """Puts a constant where the next motif will take it."""
    dtype = g.choice([g.float, g.float, I64])
    shape = [g.size() for _ in range(g.between(1, 3))]
    data = g.numbers.normal(size=math.prod(shape)).reshape(shape) * 3
    x = g.op("Identity", g.constant(data, dtype))
    if g.chance(40):
        g.op("CumSum", x, g.axis(x.rank))


MOTIFS = [
    *(views_and_transposes, views_and_transposes, reshape, view, transpose, transposed_batches),
    *(cut, slices, one_row, gathers, parts_and_whole, whole_and_parts, pads, broadcasts),
    *(torch_expand, size_arithmetic, measure, measure, casts, reduction, sequences, index_grid),
    *(constants, constants),
]
