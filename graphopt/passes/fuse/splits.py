"""Slices that together take all of one axis become a Split."""

from collections.abc import Mapping

from graphopt.ir import dtypes
from graphopt.ir.builder import Builder
from graphopt.ir.graph import Node, Value
from graphopt.ir.kernels import slice_range
from graphopt.ir.rules import rule
from graphopt.passes.simplify.slices import cuts_of

_MOST_USERS = 256  # each Slice looks at all its siblings


def sliced_range(node: Node) -> tuple[int, range] | None:
    """The axis and the indices, for a Slice that takes a run from one axis of fixed size."""
    cuts, shape = cuts_of(node) if node.op == "Slice" else None, node.inputs[0].shape
    if not cuts or len(cuts) != 1 or shape is None or node.suspect:
        return None
    ((axis, cut),) = cuts.items()
    size = shape[axis]
    return (axis, slice_range(size, *cut)) if isinstance(size, int) and cut[2] == 1 else None


@rule("Slice", since=11)
def fuse_split(node: Node, build: Builder) -> Mapping[Value, Value] | None:
    data = node.inputs[0]
    own = sliced_range(node) if 1 < len(data.uses) <= _MOST_USERS else None
    if own is None or own[1].start != 0 or data.dtype not in dtypes.FLOATS | dtypes.INDICES:
        return None
    axis, siblings = own[0], {0: (own[1], node)}
    for user in data.uses:
        found = sliced_range(user) if user.graph is node.graph and user.inputs[0] is data else None
        if found is not None and found[0] == axis:
            siblings.setdefault(found[1].start, (found[1], user))
    parts, end = [], 0
    while end in siblings and siblings[end][0]:
        parts.append(siblings[end])
        end = parts[-1][0].stop
    if len(parts) < 2 or end != (data.shape or ())[axis]:
        return None
    build.position = min(part.position for _, part in parts)
    attrs = {"axis": axis, "split": [len(run) for run, _ in parts]}
    split = build.node("Split", [data], attrs, outputs=len(parts))
    return {part.output: new for (_, part), new in zip(parts, split.outputs, strict=True)}
