"""A quantized model does not keep the original's answers to NaN, so it needs no guards for them."""

from graphopt.ir import facts
from graphopt.ir.builder import Builder
from graphopt.ir.graph import Node, Value
from graphopt.ir.rules import rule
from graphopt.ir.target import Quirk

_TO_ZEROS = (*facts.VIEWS, "Gather", "Sub", "ReduceSum", "Slice", "Transpose")


@rule("Where", since=23)
def drop_nan_guard(node: Node, build: Builder) -> Value | None:
    """Where(IsNaN(a), zeros, a) -> a, for an Attention that gives 0 for a masked row by itself."""
    condition, fill, result = node.inputs
    test, source = condition.made_by("IsNaN"), _before(result, *facts.VIEWS)
    attention = source.made_by("Attention")
    if test is None or test.inputs[0] is not result or attention is None:
        return None
    # Where the zeros come from its own values, their open sizes are those of its result.
    values = [_before(each, *_TO_ZEROS) for each in (attention.inputs[2], *attention.outputs[2:3])]
    if source is not attention.output or _before(fill, *_TO_ZEROS) not in values:
        return None
    sizes = zip(result.shape or (), node.output.shape or (), strict=False)
    if result.rank != node.output.rank or any(a == 1 != b for a, b in sizes):
        return None
    if build.target.has(Quirk.ATTENTION_SPOILS_MASKED_ROWS):
        return None
    return result if build.target.has(Quirk.ATTENTION_ZEROES_MASKED_ROWS) else None


def _before(value: Value, *ops: str) -> Value:
    while node := value.made_by(*ops):
        value = node.inputs[0]
    return value
