"""Makes one additive mask of all that an attention does to its scores.

A runtime's Attention may differ from the spelled-out form on rows that are masked whole. The mask
is adjusted so that the answers stay the same.
"""

import numpy as np

from graphopt.analysis.finite import mask_numbers
from graphopt.ir.builder import Builder
from graphopt.ir.graph import Value
from graphopt.ir.target import Quirk
from graphopt.passes.fuse.attention_heads import parted
from graphopt.passes.fuse.attention_pattern import Step
from graphopt.passes.scalars import scalar_step

SWALLOWS = -1e30  # adding a score to this changes nothing, so it may as well replace the score
HIDES = -1e9  # no score is as low, so a key with this one gets no weight beside others


def fills(steps: list[Step]) -> list[float]:
    """The numbers that are put in the place of some scores."""
    return [_operand(step).scalar for step in steps if step.node.op in ("Where", "Max")]


def is_only_filled(steps: list[Step]) -> bool:
    """Whether the one mask is a Where, and no scale follows it."""
    masks = [step for step in steps if step.node.op in ("Add", "Where", "Max")]
    return bool(masks) and masks == steps[-1:] and masks[0].node.op == "Where"


def can_be_added(steps: list[Step]) -> bool:
    return all(fill <= (HIDES if is_only_filled(steps) else SWALLOWS) for fill in fills(steps))


def scale_and_mask(build: Builder, steps: list[Step], heads: int) -> tuple[float, Value | None]:
    """The steps give `scores * scale + mask`, so the mask is what they make of a score of 0."""
    scale = 1.0
    mask: Value | None = None
    for step in steps:
        node, op = step.node, step.node.op
        if op in ("Mul", "Div") and (line := scalar_step(node)) is not None:
            scale *= line.scale
            mask = mask and build.Mul(mask, np.float32(line.scale))
        elif op == "Add":
            addend = _per_head(build, _operand(step), step, heads)
            mask = addend if mask is None else build.Add(mask, addend)
        elif op in ("Where", "Max"):
            kept, fill = mask or np.float32(0), np.float32(min(_operand(step).scalar, SWALLOWS))
            sides = [kept if value is step.scores else fill for value in node.inputs[-2:]]
            tests = [_per_head(build, test, step, heads) for test in node.inputs[:-2]]
            mask = build.node(op, [*tests, *sides]).output
    return scale, mask


def _operand(step: Step) -> Value:
    return next(value for value in step.node.inputs[-2:] if value is not step.scores)


def _per_head(build: Builder, mask: Value, step: Step, heads: int) -> Value:
    if step.scores.rank == 4 or mask.shape is None:
        return mask
    return parted(build, mask, 1 if mask.shape[:1] == (1,) else heads)


def may_spoil_row(build: Builder, mask: Value | None) -> bool:
    """Whether the kernel may give NaN for a row that this mask hides whole."""
    if mask is None or not build.target.has(Quirk.ATTENTION_SPOILS_MASKED_ROWS):
        return False
    numbers = mask_numbers(mask)
    return numbers is None or bool(np.isneginf(numbers).any())


def for_kernel(build: Builder, mask: Value, query: Value, key: Value, guarded: bool) -> Value:
    numbers = mask_numbers(mask)
    lowest = np.finfo(np.float32).min
    zeroes = build.target.has(Quirk.ATTENTION_ZEROES_MASKED_ROWS)
    if zeroes and (numbers is None or (numbers == lowest).any()):
        # A row of the lowest float is a mean in the original.
        mask = build.Mul(mask, np.float32(1 - 2**-23))
    if not guarded and (numbers is None or np.isneginf(numbers).any()):
        # A row of -inf is NaN in the original.
        top = build.ReduceMax(mask, axes=[-1]) if mask.rank else mask
        mask = build.Add(mask, build.Sub(top, top))
    # The kernel broadcasts neither rows nor columns, and an open number of rows is often 1.
    rows, columns = (1, 1, *(mask.shape or ()))[-2:]
    is_short = rows == 1 or rows != (query.shape or ())[2], columns == 1
    sizes = [
        build.Shape(source, start=2, end=3) if short else build.ints([1])
        for short, source in zip(is_short, (query, key), strict=True)
    ]
    return build.Expand(mask, build.Concat(*sizes, axis=0)) if any(is_short) else mask
