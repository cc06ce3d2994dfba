"""Operators that treat an element by its place."""

from graphopt.ir import dtypes
from graphopt.ir.builder import Builder
from graphopt.ir.graph import Node, Value
from graphopt.ir.kernels import OPEN_END
from graphopt.passes.opset.spelling.parts import (
    fixed_size,
    places_along,
    size_of,
    split_heads,
    type_of,
    widened,
)
from graphopt.passes.opset.steps import attribute, known, require
from graphopt.passes.reshaping import shaped_like


def trilu(node: Node, build: Builder) -> list[Value]:
    data = node.inputs[0]
    diagonal = build.Unsqueeze(places_along(build, data, -2), axes=[1])
    if (shift := node.input(1)) is not None:
        diagonal = build.Add(diagonal, shift)
    beyond = build.Less if attribute(node, "upper", 1) else build.Greater
    kept = build.Not(beyond(places_along(build, data, -1), diagonal))
    if type_of(data) == dtypes.BOOL:
        return [build.And(kept, data)]
    selectable = data.dtype != dtypes.STRING and build.target.has_kernel("Where", data.dtype)
    require(selectable, f"it has no simpler spelling for {dtypes.name(data.dtype)}")
    return [build.Where(kept, data, build.constant(0, data.dtype))]


def tensor_scatter(node: Node, build: Builder) -> list[Value]:
    cache, update = node.inputs[:2]
    rank = known(cache.rank, "rank")
    axis = attribute(node, "axis", -2) % rank
    places = places_along(build, update, axis)
    if axis < rank - 1:
        places = build.Unsqueeze(places, axes=range(1, rank - axis))
    if (starts := node.input(2)) is not None:
        places = build.Add(places, build.Unsqueeze(starts, axes=range(1, rank)))
    if attribute(node, "mode") == "circular":
        places = build.Mod(places, size_of(build, cache, axis))
    places = build.Expand(places, build.Shape(update))
    return [build.ScatterElements(cache, places, update, axis=axis)]


def rotary_embedding(node: Node, build: Builder) -> list[Value]:
    data, tables, positions = node.inputs[0], node.inputs[1:3], node.input(3)
    x, is_flat = widened(build, data), known(data.rank, "rank") == 3
    if is_flat:
        x = split_heads(build, x, known(attribute(node, "num_heads") or None, "number of heads"))
    if positions is not None:
        tables = [build.Gather(table, positions) for table in tables]
    cos, sin = (build.Unsqueeze(widened(build, t), axes=[2 if is_flat else 1]) for t in tables)
    width = attribute(node, "rotary_embedding_dim") or fixed_size(x, 3)
    half = width // 2 if width else known(fixed_size(cos, 3), "width")

    def part(start: int, end: int, step: int | None = None) -> Value:
        return build.Slice(x, starts=[start], ends=[end], axes=[3], steps=step and [step])

    def turned(a: Value, b: Value) -> list[Value]:
        real = build.Sub(build.Mul(a, cos), build.Mul(b, sin))
        return [real, build.Add(build.Mul(a, sin), build.Mul(b, cos))]

    if attribute(node, "interleaved"):
        halves = turned(part(0, 2 * half, 2), part(1, 2 * half, 2))
        pairs = build.Concat(*(build.Unsqueeze(each, axes=[4]) for each in halves), axis=4)
        parts = [build.Reshape(pairs, shape=[0, 0, 0, 2 * half])]
    else:
        parts = turned(part(0, half), part(half, 2 * half))
    if fixed_size(x, 3) != 2 * half:
        parts.append(part(2 * half, OPEN_END[1]))
    result = build.Concat(*parts, axis=3) if parts[1:] else parts[0]
    return [build.cast(shaped_like(build, result, data) if is_flat else result, data.dtype)]
