"""Tells the runtime which images have one shape, where their sizes are open.

It can't prove that itself, and only then does it add them inside the convolution that makes one.
"""

from collections.abc import Iterator
from itertools import count

from graphopt.analysis.channel_blocks import Blocks
from graphopt.ir import dims
from graphopt.ir.dims import Dim
from graphopt.ir.graph import Graph, Value
from graphopt.ir.proto import ValueInfoProto
from graphopt.ir.rewriter import Rewriter
from graphopt.ir.to_proto import type_of
from graphopt.passes.matching import same_shape
from graphopt.targets import speeds_of

_BYTES_FOR_TYPE = 48


def declare_equal_shapes(rewriter: Rewriter) -> None:
    """In the main graph alone, since what is proved in a branch holds only there."""
    if not rewriter.target.is_chosen:
        return
    graph, blocks = rewriter.model.graph, Blocks(speeds_of(rewriter.target))
    joins = (node for node in graph.nodes if node.op in ("Add", "Mul") and blocks.runs(node))
    pairs = [node.inputs for node in joins if _are_open_and_equal(*node.inputs)]
    if all(_declared(a) and all(_declared(a)) and _declared(a) == _declared(b) for a, b in pairs):
        return
    # All are named anew, since an image may be in several pairs.
    images = list(dict.fromkeys(value for pair in pairs for value in pair))
    added = sum(len(value.name) + _BYTES_FOR_TYPE for value in images if not _declared(value))
    rule, growth = declare_equal_shapes.__name__, rewriter.budget.growth_for_speed(added, (), {})
    if growth is None or not rewriter.allows(rule, images[0]):
        return
    rewriter.budget.spend(growth, for_speed=True)
    with rewriter.edit(rule, images[0]):
        names: dict[Dim, str] = {}
        unused = _unused_names(graph)
        for value in images:
            _declare(value, names, unused)


def _are_open_and_equal(a: Value, b: Value) -> bool:
    are_inner = a is not b and not a.is_output and not b.is_output
    return are_inner and same_shape(a, b) and dims.static(a.shape) is None


def _declared(value: Value) -> list[int | str]:
    """An unnamed size is 0."""
    sizes = () if value.declared is None else value.declared.type.tensor_type.shape.dim
    return [size.dim_param or max(size.dim_value, 0) for size in sizes]


def _unused_names(graph: Graph) -> Iterator[str]:
    """A runtime takes sizes of one name as equal."""
    infos = [value.declared for each in graph.graphs() for value in each.values()]
    infos += graph.declared_outputs.values()
    taken = {size.dim_param for info in infos if info for size in info.type.tensor_type.shape.dim}
    return (name for number in count() if (name := f"size_{number}") not in taken)


def _declare(value: Value, names: dict[Dim, str], unused: Iterator[str]) -> None:
    declared = ValueInfoProto()
    if value.declared is not None:
        declared.CopyFrom(value.declared)
    declared.type.CopyFrom(type_of(value))
    for entry, size in zip(declared.type.tensor_type.shape.dim, value.shape or (), strict=True):
        if not isinstance(size, int):
            entry.dim_param = names[size] = names.get(size) or next(unused)
    value.declared = declared
