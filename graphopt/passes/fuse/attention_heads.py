"""Brings the operands of an attention to [batch, heads, length, width], with few copies."""

from graphopt.ir import facts
from graphopt.ir.builder import Builder
from graphopt.ir.graph import Value
from graphopt.passes.reshaping import viewed


def heads_behind(*operands: Value) -> int:
    """How many heads were joined to the batch in each of these; 1 if that isn't known."""
    counts = set()
    for value in operands:
        shape, source = value.shape or (), (viewed(value) or value).shape or ()
        counts.add(source[1] if len(source) == 4 and source[2:] == shape[1:] else 1)
    count = counts.pop()
    return count if isinstance(count, int) and count and not counts else 1


def parted(build: Builder, value: Value, heads: int) -> Value:
    """[batch * heads, rows, columns] -> [batch, heads, rows, columns]. Other ranks stay."""
    if value.rank != 3:
        return value
    single = build.Unsqueeze(value, axes=[1])
    return single if heads == 1 else build.Reshape(single, shape=[-1, heads, 0, 0])


def joined(build: Builder, value: Value, heads: int) -> Value:
    """The reverse of `parted`."""
    single = value if heads == 1 else build.Reshape(value, shape=[-1, 1, 0, 0])
    return build.Squeeze(single, axes=[1])


def turned_back(build: Builder, turned: Value) -> Value:
    """With the last two axes swapped. Some exporters swap them while the heads are joined."""
    shape, inner = turned.shape or (), viewed(turned)
    if inner is not None and inner.made_by("Transpose") and len(shape) == 4:
        heads = shape[1]
        if (inner.shape or ())[1:] == shape[2:] and isinstance(heads, int) and heads:
            return parted(build, turned_back(build, inner), heads)
    swap = (*range(len(shape) - 2), len(shape) - 1, len(shape) - 2)
    turn = turned.made_by("Transpose")
    if turn is not None and facts.permutation(turn) == swap:
        return turn.inputs[0]
    return build.Transpose(turned, perm=swap)


def before_repeat(value: Value, may_refuse: bool) -> tuple[Value, int, int] | None:
    """The heads that grouped-query attention repeats, their number, and how often."""
    grouped = value
    while (earlier := viewed(grouped)) is not None:
        grouped = earlier
    expand = grouped.made_by("Expand")
    source = None if expand is None else viewed(expand.inputs[0])
    if expand is None or source is None or source.rank != 4 or expand.output.rank != 5:
        return None
    batch, given, length, width = source.shape or ()
    heads, repeats = (grouped.shape or ())[1:3]
    if not isinstance(repeats, int) or not isinstance(heads, int):
        return None
    if expand.inputs[0].shape != (batch, given, 1, length, width) or value.rank != 4:
        return None
    # An open number of heads is either the right one, or 1 and so shared by all queries.
    if given != heads and (isinstance(given, int) or not may_refuse):
        return None
    found = (*(grouped.shape or ()), *(value.shape or ())[1:])
    wanted = (batch, heads, repeats, length, width, heads * repeats, length, width)
    # Open sizes that turn out to differ don't fit the queries or the mask, and so are refused.
    differing = [size for a, b in zip(found, wanted, strict=True) if a != b for size in (a, b)]
    is_open = may_refuse and not any(isinstance(size, int) for size in differing)
    return (source, heads, repeats) if not differing or is_open else None
