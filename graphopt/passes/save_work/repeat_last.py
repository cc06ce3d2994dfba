"""Works on a row once and then repeats the result, rather than working on each copy."""

from graphopt.analysis.rows import ROW_WISE, rows_behind
from graphopt.ir import dims, dtypes, facts
from graphopt.ir.builder import Builder
from graphopt.ir.graph import Node, Value
from graphopt.ir.rules import rule
from graphopt.ir.shapes import items

_WORK = [op for op in ROW_WISE if op not in (*facts.MOVES, "Concat", "Mod")]


@rule(*_WORK, since=8, if_faster=True)
def repeat_last(node: Node, build: Builder) -> Value | None:
    """MatMul(Expand(x), w) -> Expand(MatMul(x, w)), and so for Tile and other row-wise work."""
    # Of no copies, an integer division by zero would not have run.
    if node.op == "Div" and node.output.dtype not in dtypes.FLOATS:
        return None
    for value in node.inputs:
        repeat = value.only_made_by("Expand", "Tile")
        axes = repeat and _repeated_axes(repeat)
        if repeat is None or not axes or value.rank != node.output.rank:
            continue
        places = [place for place, given in enumerate(node.inputs) if given is value]
        if all(
            rows_behind(node, axis, build.opset) == dict.fromkeys(places, axis) for axis in axes
        ):
            source = _with_rank(repeat.inputs[0], value.rank or 0, build)
            work = build.like(node, [source if given is value else given for given in node.inputs])
            return build.like(repeat, [work.output, _counts(repeat, axes, build)]).output
    return None


def _repeated_axes(repeat: Node) -> list[int] | None:
    source, shape = repeat.inputs[0].shape, repeat.output.shape
    if source is None or shape is None or repeat.inputs[1].shape != (len(shape),):
        return None
    if repeat.op == "Tile":
        counts = items(repeat.inputs[1]) or ()
        return [axis for axis, count in enumerate(counts) if count != 1]
    source = (1,) * (len(shape) - len(source)) + source
    axes = [axis for axis, size in enumerate(shape) if size != source[axis]]
    return axes if all(source[axis] == 1 for axis in axes) else None


def _with_rank(value: Value, rank: int, build: Builder) -> Value:
    missing = rank - (value.rank or 0)
    return build.Unsqueeze(value, axes=list(range(missing))) if missing else value


def _counts(repeat: Node, axes: list[int], build: Builder) -> Value:
    """The work may change the other sizes, so an Expand must leave them open."""
    given, shape = repeat.inputs[1], repeat.output.shape or ()
    listed = items(given) or shape
    if repeat.op == "Tile" or all(n == 1 for axis, n in enumerate(listed) if axis not in axes):
        return given
    fixed = dims.static(size if axis in axes else 1 for axis, size in enumerate(shape))
    if fixed is not None:
        return build.ints(fixed)
    kept = [int(axis in axes) for axis in range(len(shape))]
    return build.Add(build.Mul(given, build.ints(kept)), build.ints([1 - each for each in kept]))
