"""Turns a lookup in a table into a lookup in the few rows that a session has fetched."""

import numpy as np

from graphopt.errors import GraphoptError
from graphopt.ir import dims, dtypes, facts
from graphopt.ir.builder import Builder
from graphopt.ir.facts import Trait
from graphopt.ir.graph import ABSENT, Node, Value
from graphopt.ir.rewriter import Rewriter
from graphopt.ir.shapes.common import Type
from graphopt.ir.tensor import Array
from graphopt.ir.to_proto import info_of
from graphopt.passes.lookup_tables import Lookup
from graphopt.serving.inner_ids import possible_ids
from graphopt.serving.manifest import NoiseSite

_UNIQUE_OPSET = 11

Layout = tuple[tuple[bool, tuple[int, ...]], ...]  # steps: (is a transposition, axes or sizes)


def layout_of(lookup: Lookup) -> Layout:
    """How the table must be arranged for the lookup to read whole rows."""
    steps = []
    for node in lookup.conversions:
        if _rearranges(node):
            transposes = node.op == "Transpose"
            numbers = facts.permutation(node) if transposes else dims.static(node.output.shape)
            if numbers is None:
                raise GraphoptError("it is reshaped at run time")
            steps.append((transposes, numbers))
    axis, rank = _axis(lookup), lookup.gather.inputs[0].rank or 0
    if axis:
        steps.append((True, (axis, *range(axis), *range(axis + 1, rank))))
    return tuple(steps)


def arranged_rows(table: Value, layout: Layout) -> Array:
    """Mapped from the model's file where possible, since a table may not fit in memory."""
    tensor = table.tensor or table.default
    assert tensor is not None
    if tensor.dtype not in dtypes.NATIVE:
        raise GraphoptError(f"a store can't hold the type {dtypes.name(tensor.dtype)}")
    if not tensor.size:
        raise GraphoptError("it is empty")
    span, dtype = tensor.span, dtypes.NATIVE[tensor.dtype]
    rows = np.memmap(span.path, dtype, "r", span.offset, tensor.shape) if span else tensor.numpy()
    for transposes, numbers in layout:
        rows = rows.transpose(numbers) if transposes else rows.reshape(numbers)
    return np.asarray(rows)


def detach(lookup: Lookup, table: Value, index: int, rewriter: Rewriter) -> NoiseSite:
    """Give the lookup inputs of its own for what is fetched, and an output for its ids."""
    gather, main, axis = lookup.gather, rewriter.model.graph, _axis(lookup)
    ids, shape = gather.inputs[1], gather.inputs[0].shape or ()
    nested = gather.graph is not main
    with rewriter.edit("detach_table", gather) as build:
        build.graph = main
        asked = possible_ids(ids, build) if nested else ids
        if asked not in main.inputs or asked.default is not None:
            asked = build.Identity(asked)
            asked.name = build.model.fresh_name(f"{table.name}.ids")
            main.sink.connect([*main.outputs, asked])
        row_shape = (None, *shape[:axis], *shape[axis + 1 :])
        rows = _add_input(f"{table.name}.rows", table.dtype, row_shape, build)
        keys = slots = None
        if nested or any(map(_has_many_scales, lookup.conversions)):
            keys = _add_input(f"{table.name}.keys", dtypes.INT64, (None,), build)
        if not nested:
            slots = _add_input(f"{table.name}.slots", dtypes.INT64, ids.shape, build)
        build.graph = gather.graph
        data = _convert(rows, keys, lookup, build)
        rewriter.set_inputs(gather, [data, slots or _find_slots(ids, keys, build)])
    names = (None if value is None else value.name for value in (keys, slots))
    return NoiseSite(index, asked.name, rows.name, *names)


def forget_table(table: Value, rewriter: Rewriter) -> None:
    """Once its lookups are detached, only its shape and type can still be read."""
    with rewriter.edit("forget_table", table) as build:
        tensor = table.tensor or table.default
        assert tensor is not None
        if table.uses:
            zero = build.constant(0, tensor.dtype)
            for user in list(table.uses):
                build.graph = user.graph
                blank = build.Expand(zero, build.ints(tensor.shape))
                rewriter.set_inputs(user, [blank if v is table else v for v in user.inputs])
        table.graph.inputs = [value for value in table.graph.inputs if value is not table]
        table.graph.initializers.pop(table, None)


def _add_input(
    stem: str, dtype: int, shape: tuple[dims.Dim | None, ...] | None, build: Builder
) -> Value:
    value = Value(build.model.fresh_name(stem), build.model.graph, dtype)
    build.analysis.settle(value, Type(dtype, shape))
    value.declared = info_of(value)
    build.model.graph.inputs.append(value)
    return value


def _convert(rows: Value, keys: Value | None, lookup: Lookup, build: Builder) -> Value:
    """Cast and dequantize the fetched rows as the whole table was."""
    axis, rank = _axis(lookup), lookup.gather.inputs[0].rank or 0
    if axis:
        rows = build.Transpose(rows, perm=[*range(1, axis + 1), 0, *range(axis + 1, rank)])
    for place, node in enumerate(lookup.conversions):
        if _rearranges(node) or node.op == "Identity":
            continue
        operands = node.inputs[1:]
        if _has_many_scales(node):
            if any(map(_rearranges, lookup.conversions[place:])):
                raise GraphoptError("it is rearranged after it is dequantized along an axis")
            operands = [_scales_of_rows(each, node, axis, keys, build) for each in operands]
        rows = build.like(node, [rows, *operands]).output
    build.ancestors.clear()  # these copies may be in another graph, where the names are taken
    return rows


def _scales_of_rows(
    scale: Value, node: Node, axis: int, keys: Value | None, build: Builder
) -> Value:
    along_rows = node.attrs.get("axis", 1) % (node.output.rank or 1) == axis
    if scale is ABSENT:
        return scale
    if not node.attrs.get("block_size"):
        return build.Gather(scale, keys) if along_rows else scale
    if along_rows:
        raise GraphoptError("it is quantized in blocks of several rows")
    return build.Gather(scale, keys, axis=axis)


def _find_slots(ids: Value, keys: Value | None, build: Builder) -> Value:
    """Number the keys and then the ids, by first occurrence, so that each id gets its key's place.

    An id that was not fetched gets a place past the rows, so the Gather fails as it did before.
    """
    if build.opset < _UNIQUE_OPSET:
        raise GraphoptError(f"it is read in a subgraph, which takes opset {_UNIQUE_OPSET}")
    flat = build.Cast(build.Reshape(ids, shape=[-1]), to=dtypes.INT64)
    both = build.Concat(keys, flat, axis=0)
    places = build.node("Unique", [both], {"sorted": 0}, outputs=3).outputs[2]
    slots = build.Slice(places, starts=build.Shape(keys), ends=build.Shape(both))
    return build.Reshape(slots, shape=build.Shape(ids), allowzero=1 if build.opset >= 14 else None)


def _axis(lookup: Lookup) -> int:
    rank = lookup.gather.inputs[0].rank
    if not rank or lookup.gather.suspect:
        raise GraphoptError("the shape in which it is read is not known")
    return int(lookup.gather.attrs.get("axis", 0)) % rank


def _rearranges(node: Node) -> bool:
    return Trait.MOVES_DATA in facts.traits(node.op) and node.op != "Identity"


def _has_many_scales(node: Node) -> bool:
    return Trait.DEQUANTIZES in facts.traits(node.op) and node.inputs[1].shape not in ((), (1,))
