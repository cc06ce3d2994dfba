"""Derivatives of the operators that only move elements."""

from graphopt.errors import GraphoptError
from graphopt.ir import dtypes
from graphopt.ir.graph import Node, Value
from graphopt.paddle.emitter import END, Emitter, axis_of, known, rank
from graphopt.paddle.gradients.backward import derivative, unbroadcast


@derivative("Reshape", "Flatten", "Squeeze", "Unsqueeze")
def view(b: Emitter, node: Node, g: Value, _: int) -> Value:
    return b.reshape_like(g, node.inputs[0])


@derivative("Transpose")
def transpose(b: Emitter, node: Node, g: Value, _: int) -> Value:
    perm = node.attrs["perm"]
    return b.Transpose(g, perm=[perm.index(axis) for axis in range(len(perm))])


@derivative("Expand")
def expand(b: Emitter, node: Node, g: Value, _: int) -> Value:
    return unbroadcast(b, g, node.inputs[0], node.output)


@derivative("Concat")
def concat(b: Emitter, node: Node, g: Value, index: int) -> Value:
    axis = node.attrs["axis"]
    ends = b.CumSum(b.vector(0, *(b.size(x, axis) for x in node.inputs)), b.ints(0))
    return b.cut(g, b.pick(ends, index), b.pick(ends, index + 1), axis)


@derivative("Trilu")
def triangle(b: Emitter, node: Node, g: Value, _: int) -> Value:
    return b.like(node, [g, *node.inputs[1:]]).output


@derivative("Gather")
def gather(b: Emitter, node: Node, g: Value, _: int) -> Value:
    (x, index), axis = node.inputs, axis_of(node.inputs[0], node.attrs.get("axis", 0))
    rows = b.flat(index)
    g = b.reshape(g, *b.sizes(x, 0, axis), b.size(rows, 0), *b.sizes(x, axis + 1))
    places = b.Expand(b.aligned(rows, axis, rank(x)), b.Shape(g))
    return b.ScatterElements(b.full_like(0, x), places, g, axis=axis, reduction="add")


@derivative("GatherElements", "TopK")
def gather_elements(b: Emitter, node: Node, g: Value, _: int) -> Value:
    index = node.outputs[1] if node.op == "TopK" else node.inputs[1]
    zeros = b.full_like(0, node.inputs[0])
    return b.ScatterElements(zeros, index, g, axis=node.attrs["axis"], reduction="add")


@derivative("Slice")
def window(b: Emitter, node: Node, g: Value, index: int) -> Value:
    x, starts, _, axes = node.inputs[:4]
    firsts, along = known(starts), known(axes)
    if node.input(4) is not None or firsts is None or along is None or min(firsts) < 0:
        return rearrangement(b, node, g, index)
    sizes, kept = (b.vector(*(b.size(each, axis) for axis in along)) for each in (x, node.output))
    missing = b.Sub(sizes, kept)
    before = b.Min(starts, missing)
    return b.Pad(g, pads=b.vector(before, b.Sub(missing, before)), axes=along)


@derivative("Pad")
def pad(b: Emitter, node: Node, g: Value, index: int) -> Value:
    if "mode" in node.attrs:
        return rearrangement(b, node, g, index)
    return b.Pad(g, b.vector(b.Neg(node.inputs[1])), None, node.input(3))


@derivative("Tile", "GatherND", "DepthToSpace", "SpaceToDepth")
def rearrangement(b: Emitter, node: Node, g: Value, _: int) -> Value:
    """Applied to positions, the node itself says where each element came from."""
    x = node.inputs[0]
    positions = b.reshape_like(b.count_to(b.Size(x)), x)
    # onnxruntime has some of these operators for floating-point types alone.
    operands = [b.Cast(positions, to=dtypes.DOUBLE), *node.inputs[1:]]
    operands[2:] = [] if node.op == "Pad" else operands[2:]
    return summed_at(b, x, b.Cast(b.like(node, operands).output, to=dtypes.INT64), g)


def summed_at(b: Emitter, x: Value, positions: Value, g: Value) -> Value:
    """Zeros like `x`, plus each element of `g` at its position in the flattened `x`."""
    zeros = b.full(0, x.dtype, b.Size(x))
    return b.reshape_like(b.scatter_rows(zeros, b.flat(positions), b.flat(g), "add"), x)


@derivative("ScatterElements")
def scatter(b: Emitter, node: Node, g: Value, index: int) -> Value:
    (_, places, updates), axis = node.inputs, node.attrs.get("axis", 0)
    reduction = node.attrs.get("reduction", "none")
    if index == 0 and reduction == "none":
        return b.ScatterElements(g, places, b.full_like(0, updates), axis=axis)
    if reduction in ("none", "add"):
        return b.GatherElements(g, places, axis=axis) if index else g
    if reduction != "max" or index == 0:
        raise GraphoptError(f"the gradient of a scatter with {reduction} is not supported")
    # Of equal maxima, the first takes the gradient.
    rows = b.aligned(b.count_to(b.size(updates, axis)), axis, rank(updates))
    is_best = b.Equal(updates, b.GatherElements(node.output, places, axis=axis))
    none = b.full(END, dtypes.INT64, b.Shape(g))
    first = b.ScatterElements(none, places, b.Where(is_best, rows, END), axis=axis, reduction="min")
    wins = b.Equal(rows, b.GatherElements(first, places, axis=axis))
    return b.Where(wins, b.GatherElements(g, places, axis=axis), 0)
