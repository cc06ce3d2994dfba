"""GatherND over a grid of indices, as torch spells `x[rows[:, None], columns]`."""

from graphopt.ir import dims
from graphopt.ir.builder import Builder
from graphopt.ir.graph import Node, Value
from graphopt.ir.rules import rule
from graphopt.ir.shapes.common import padded
from graphopt.passes.reshaping import reshaped, viewed


@rule("GatherND", since=11)
def separate_gather(node: Node, build: Builder) -> Value | None:
    """GatherND(x, grid(i, j)) -> Gather(Gather(x, i, axis=0), j, axis=1)"""
    result, indices = node.inputs
    stack, shape = indices.only_made_by("Concat"), indices.shape
    if stack is None or not shape or node.attrs.get("batch_dims") or shape[-1] != len(stack.inputs):
        return None
    if stack.attrs["axis"] % len(shape) != len(shape) - 1:
        return None
    # For an empty result no index is looked at, but Gather would check them still.
    if not all(map(dims.positive, node.output.shape or [0])):
        return None
    grid, reached = shape[:-1], -1
    for axis, part in enumerate(stack.inputs):
        found = _varies_along(part, grid)
        if (
            found is None
            or found[1] <= reached
            or any(s != 1 for s in grid[reached + 1 : found[1]])
        ):
            return None
        line, reached = found
        flat = reshaped(build, viewed(line) or line, (grid[reached],))
        if flat is None:
            return None
        result = build.Gather(result, flat, axis=axis)
    if any(size != 1 for size in grid[reached + 1 :]):
        return None
    return build.if_fewer(node.output, reshaped(build, result, node.output.shape))


def _varies_along(part: Value, grid: dims.Shape) -> tuple[Value, int] | None:
    """The indices that were expanded over the grid, and the one axis that they run along."""
    spread = viewed(part) or part
    expand = spread.made_by("Expand") if spread.shape in (grid, part.shape) else None
    if expand is None or expand.inputs[0].shape is None or part.shape != (*grid, 1):
        return None
    sizes = padded(expand.inputs[0].shape, spread.rank or 0)
    axes = [axis for axis, size in enumerate(sizes) if size != 1]
    along_one = len(axes) == 1 and sizes[axes[0]] == part.shape[axes[0]]
    return (expand.inputs[0], axes[0]) if along_one else None
