"""Operators that reshape, join, split, repeat or pad tensors."""

from functools import reduce

from graphopt.errors import GraphoptError
from graphopt.ir.graph import Value
from graphopt.paddle import lod
from graphopt.paddle.bindings import Dense
from graphopt.paddle.call import Call, Result, converts
from graphopt.paddle.emitter import END, Emitter, Size, axis_of, fixed_size, known, rank
from graphopt.paddle.open_axis import OpenAxis

_PAD_MODES = {"constant": None, "reflect": "reflect", "edge": "edge", "replicate": "edge"}


@converts("reshape2", "reshape")
def reshape(op: Call, b: Emitter) -> Result:
    """As in ONNX, 0 copies a size and -1 takes the rest."""
    return op.with_lod_of_rows(b.Reshape(op.input(), op.vector("shape", "ShapeTensor", "Shape")))


@converts("transpose2", "transpose")
def transpose(op: Call, b: Emitter) -> Result:
    x = op.input()
    return b.Transpose(x, perm=[axis_of(x, axis) for axis in op.integers("axis")])


@converts("squeeze2", "squeeze")
def squeeze(op: Call, b: Emitter) -> Result:
    """An axis whose size is not 1 stays. For an open size, the declared rank tells."""
    x = op.input()
    listed = {axis_of(x, axis) for axis in op.integers("axes", [])}
    sizes = {axis: size for axis, size in enumerate(x.shape or ()) if axis in listed or not listed}
    axes = [axis for axis, size in sizes.items() if size == 1]
    unsure = [axis for axis, size in sizes.items() if not isinstance(size, int)]
    if unsure and len(op.declared().shape) < rank(x) - len(axes):
        declared = op.declared("X").shape
        axes += [axis for axis in unsure if declared[axis] == 1] or unsure
    return op.with_lod_of_rows(b.Squeeze(x, axes=sorted(axes)) if axes else x)


@converts("unsqueeze2", "unsqueeze")
def unsqueeze(op: Call, b: Emitter) -> Result:
    """Each axis counts those that were inserted before it."""
    x, added, slots = op.input(), list[int](), ("AxesTensorList", "AxesTensor")
    if not op.is_fixed("axes", *slots):
        axes = op.vector("axes", *slots)
        for index in range(fixed_size(axes, 0)):
            wider = b.Unsqueeze(x, b.cut(axes, index, index + 1))
            x = b.assume(wider, x.dtype, [None] * (rank(x) + 1))
        return x
    for given in op.integers("axes", None, *slots):
        axis = axis_of(x, given, len(added) + 1)
        added = [*(each + (each >= axis) for each in added), axis]
    return op.with_lod_of_rows(b.unsqueeze(x, sorted(added)))


@converts("flatten2", "flatten")
def flatten(op: Call, b: Emitter) -> Result:
    return op.with_lod_of_rows(b.Flatten(op.input(), axis=op.integer("axis", 1)))


@converts("flatten_contiguous_range")
def flatten_range(op: Call, b: Emitter) -> Result:
    x = op.input()
    first, last = (axis_of(x, op.integer(name, 1)) for name in ("start_axis", "stop_axis"))
    if (first, last) == (1, rank(x) - 1):
        return op.with_lod_of_rows(b.Flatten(x, axis=1))
    merged = b.product(b.sizes(x, first, last + 1))
    return op.with_lod_of_rows(b.reshape(x, *b.sizes(x, 0, first), merged, *b.sizes(x, last + 1)))


@converts("concat", lod="X")
def concat(op: Call, b: Emitter) -> Result:
    # As the gradient of a split, it has that one's attributes.
    op.ignore("num", "sections", "SectionsTensorList")
    parts = op.all("X", Dense)
    values = [part.value for part in parts]
    if not op.is_fixed("axis", "AxisTensor"):
        along = OpenAxis(b, values[0], op.vector("axis", "AxisTensor"))
        return Dense(along.unfold(b.Concat(*map(along.fold, values), axis=1)))
    fixed = axis_of(values[0], op.integer("axis", 0, "AxisTensor"))
    if fixed != 0:
        return b.Concat(*values, axis=fixed)
    alike = len({len(part.lod) for part in parts}) == 1
    return lod.concatenate(b, parts if alike else [Dense(value) for value in values])


@converts("split")
def split(op: Call, b: Emitter) -> Result:
    x = op.input()
    if not op.is_fixed("axis", "AxisTensor"):
        along = OpenAxis(b, x, op.vector("axis", "AxisTensor"))
        return [along.unfold(part) for part in _sections(op, b, along.fold(x), 1)]
    axis = axis_of(x, op.integer("axis", 0, "AxisTensor"))
    return [op.with_lod(part) if axis else part for part in _sections(op, b, x, axis)]


def _sections(op: Call, b: Emitter, x: Value, axis: int) -> list[Value]:
    """A size of -1 takes the rest."""
    total, count = b.size(x, axis), op.output_count()
    if op.integer("num", 0) > 0:
        op.ignore("sections")
        each = total // count if isinstance(total, int) else b.Div(total, count)
        sizes = b.vector(*[each] * count)
    else:
        sizes = op.vector("sections", "SectionsTensorList")
        if -1 in (known(sizes) or [-1]):
            rest = b.Sub(b.Sub(b.vector(total), b.ReduceSum(sizes)), 1)
            sizes = b.vector(b.Where(b.Less(sizes, 0), rest, sizes))
    return b.node("Split", [x, sizes], {"axis": axis}, outputs=count).outputs


@converts("stack", out="Y")
def stack(op: Call, b: Emitter) -> Result:
    values = op.inputs()
    # Lists of sizes mix the old and the new form of a number.
    if {rank(x) for x in values} == {0, 1}:
        values = [b.scalar(x) for x in values]
    axis = axis_of(values[0], op.integer("axis", 0), 1)
    return b.Concat(*(b.Unsqueeze(x, axes=[axis]) for x in values), axis=axis)


@converts("unstack", "unbind")
def unstack(op: Call, b: Emitter) -> Result:
    op.ignore("num")
    slot, axis = "Y" if op.type == "unstack" else "Out", op.integer("axis", 0)
    return {slot: [b.pick(op.input(), index, axis) for index in range(op.output_count(slot))]}


@converts("tile", "expand")
def tile(op: Call, b: Emitter) -> Result:
    """The `expand` of Paddle 1 repeats."""
    name = "repeat_times" if op.type == "tile" else "expand_times"
    x, counts = op.input(), op.vector(name, name.title().replace("_", ""), f"{name}_tensor")
    spare = fixed_size(counts, 0) - rank(x)
    repeated = b.Tile(b.unsqueeze(x, range(spare)), b.vector(*[1] * -spare, counts))
    return op.with_lod_of_rows(repeated)


@converts("expand_v2")
def expand(op: Call, b: Emitter) -> Result:
    """-1 keeps a size, as 1 does in ONNX."""
    sizes = op.vector("shape", "Shape", "expand_shapes_tensor")
    return op.with_lod_of_rows(b.Expand(op.input(), b.vector(b.Abs(sizes))))


@converts("expand_as")
def tile_as(op: Call, b: Emitter) -> Result:
    return b.Tile(op.input(), b.Div(b.Shape(op.input("target_tensor")), b.Shape(op.input())))


@converts("expand_as_v2")
def expand_as(op: Call, b: Emitter) -> Result:
    op.ignore("target_shape")
    model = op.optional("Y") or op.optional("target_tensor")
    return b.Expand(op.input(), b.Shape(model) if model else op.vector("target_shape"))


@converts("broadcast_tensors")
def broadcast_together(op: Call, b: Emitter) -> Result:
    widest = reduce(lambda x, y: b.Expand(x, b.Shape(y)), op.inputs())
    return [b.Expand(x, b.Shape(widest)) for x in op.inputs()]


@converts("flip", "reverse", lod="X")
def flip(op: Call, b: Emitter) -> Result:
    axes = op.integers("axis")
    back = [-1] * len(axes)
    return b.Slice(op.input(), starts=back, ends=[-END] * len(axes), axes=axes, steps=back)


@converts("roll", lod="X")
def roll(op: Call, b: Emitter) -> Result:
    axes, shifts = (
        op.integers("axis", []) or op.integers("dims", []),
        op.vector("shifts", "ShiftsTensor"),
    )
    x = op.input() if axes else b.flat(op.input())
    for index, axis in enumerate(axes or [0]):
        size = b.vector(b.size(x, axis))
        split = b.vector(b.Sub(size, b.Mod(b.pick(shifts, index), b.Max(size, 1))))
        rolled = b.Concat(b.cut(x, split, axis=axis), b.cut(x, 0, split, axis), axis=axis)
        x = b.assume(rolled, x.dtype, x.shape)
    return x if axes else b.reshape_like(x, op.input())


@converts("repeat_interleave")
def repeat_each(op: Call, b: Emitter) -> Result:
    op.ignore("output_size")
    x, axis = op.input(), op.integer("dim", 0)
    counts = b.Expand(op.vector("Repeats", "RepeatsTensor"), b.vector(b.size(x, axis)))
    return b.Gather(x, lod.owners(b, lod.from_lengths(b, counts)), axis=axis)


@converts("tril_triu", lod="X")
def triangle(op: Call, b: Emitter) -> Result:
    return b.Trilu(op.input(), b.ints(op.integer("diagonal", 0)), upper=int(not op.flag("lower")))


@converts("pad")
def pad(op: Call, b: Emitter) -> Result:
    x, pairs = op.input(), op.integers("paddings")
    fill = op.scalar("pad_value", x.dtype, 0)
    return op.with_lod_of_rows(b.Pad(x, pads=pairs[::2] + pairs[1::2], value=fill))


@converts("pad_constant_like")
def pad_like(op: Call, b: Emitter) -> Result:
    y = op.input("Y")
    pads = b.vector(*[0] * rank(y), b.Sub(b.Shape(op.input()), b.Shape(y)))
    return b.Pad(y, pads=pads, value=op.number("pad_value", 0))


@converts("pad2d", "pad3d", lod="X")
def pad_image(op: Call, b: Emitter) -> Result:
    """pad2d lists the pairs from the first spatial axis on, and pad3d from the last."""
    x, pairs = op.input(), op.vector("paddings", "Paddings")
    mode = op.choice("mode", [*_PAD_MODES, "circular"], "constant")
    fill = op.number("pad_value" if op.type == "pad2d" else "value", 0)
    first = 1 if op.channels_last("data_format") else 2
    axes = list(range(first, first + rank(x) - 2))[:: 1 if op.type == "pad2d" else -1]
    if fixed_size(pairs, 0) != 2 * len(axes):
        raise GraphoptError("the paddings don't match the rank")
    amounts: dict[int, tuple[Size, Size]] = {
        axis: (b.pick(pairs, 2 * i), b.pick(pairs, 2 * i + 1)) for i, axis in enumerate(axes)
    }
    if mode != "circular":
        pads = (amounts.get(axis, (0, 0))[side] for side in (0, 1) for axis in range(rank(x)))
        return b.Pad(x, pads=b.vector(*pads), value=fill or None, mode=_PAD_MODES[mode])
    for axis, (before, after) in amounts.items():
        size = b.scalar(b.size(x, axis))
        x = b.Gather(x, b.Mod(b.Range(b.Neg(before), b.Add(size, after), 1), size), axis=axis)
    return x
