"""Finds the conditionals that Paddle spells with several operators, and makes each one operator.

`if` runs one of its two blocks. `if_else` holds the splits, blocks and merges of one IfElse.
"""

from collections import Counter
from itertools import groupby

from graphopt.paddle.program import Block, Operator, Program, assignment

_BLOCKS = ("conditional_block", "conditional_block_infer")
_MERGES = ("merge_lod_tensor", "merge_lod_tensor_infer")
_SCALE_LEARNERS = ("quantize_linear", "average_abs_max", "range_abs_max", "abs_max_scale")


def restructure(program: Program) -> None:
    operators = list(program.main.walk())
    for operator in operators:
        _drop_idle_slots(operator)
    reads = Counter(name for operator in operators for name in operator.reads())
    for block in [program.main, *(block for each in operators for block in each.blocks)]:
        block.operators = _join_rowwise(_join_branches(block.operators), reads)


def uses_stored_statistics(batch_norm: Operator) -> bool:
    attrs = batch_norm.attrs
    tests = attrs.get("is_test") and not attrs.get("trainable_statistics")
    return bool(tests or attrs.get("use_global_stats"))


def _drop_idle_slots(operator: Operator) -> None:
    """Some slots list variables that the operator itself doesn't read or write."""
    if operator.type == "while":
        operator.inputs, operator.outputs = {"Condition": operator.inputs["Condition"]}, {}
    elif operator.type in _BLOCKS:
        operator.outputs = {}
        if operator.attrs.pop("is_scalar_condition", False):
            operator.type, operator.inputs = "if", {"Cond": operator.inputs["Cond"]}
            operator.blocks.append(Block())
    elif operator.type.endswith("batch_norm") and uses_stored_statistics(operator):
        operator.outputs = {"Y": operator.outputs["Y"]}
    elif operator.type.endswith("batch_norm_grad"):
        operator.inputs = {"Y@GRAD": operator.inputs["Y@GRAD"]}
    elif operator.attrs.get("is_test") and operator.type.endswith(_SCALE_LEARNERS):
        operator.outputs = {slot: v for slot, v in operator.outputs.items() if slot in ("Out", "Y")}
    elif operator.type == "feed":
        operator.inputs = {}


def _join_branches(operators: list[Operator]) -> list[Operator]:
    """`if p: a`, `q = not p`, `if q: b` is one `if`, and so are the select_inputs after it."""
    joined: list[Operator] = []
    for operator in operators:
        if len(joined) >= 2 and _is_else(joined[-2], joined[-1], operator):
            joined[-2].blocks[1] = operator.blocks[0]
        elif not (operator.type == "select_input" and _select_within(joined, operator)):
            joined.append(operator)
    return joined


def _is_else(first: Operator, negation: Operator, second: Operator) -> bool:
    if (first.type, negation.type, second.type) != ("if", "logical_not", "if"):
        return False
    (condition,) = first.reads()
    return (
        negation.reads() == [condition]
        and negation.writes() == second.reads()
        and not (first.blocks[1].operators or second.blocks[1].operators)
        and condition not in [*first.blocks[0].outer_writes(), *second.blocks[0].outer_writes()]
        and not any(negation.writes()[0] in each.reads() for each in second.blocks[0].walk())
    )


def _select_within(earlier: list[Operator], select: Operator) -> bool:
    """Turn `out = [f, t][int(p)]` into an assignment in each block of the `if p` just before."""
    if [operator.type for operator in earlier[-3:]] != ["if", "logical_not", "cast"]:
        return False
    branch, negation, cast = earlier[-3:]
    choices, (target,) = select.inputs["X"], select.writes()
    between = {*branch.reads(), *negation.writes(), *cast.writes()}
    if cast.reads() != branch.reads() or cast.writes() != select.inputs["Mask"]:
        return False
    if len(choices) != 2 or between & {target, *choices}:
        return False
    if any(branch.reads()[0] in block.outer_writes() for block in branch.blocks):
        return False
    for block, choice in zip(branch.blocks, reversed(choices), strict=True):
        block.operators.append(assignment(choice, target))
    return True


def _join_rowwise(operators: list[Operator], reads: Counter[str]) -> list[Operator]:
    joined: list[Operator] = []
    for mask, run in groupby(operators, _row_mask):
        parts: list[Operator] = []
        for operator in run:
            # One mask may serve several IfElses in a row.
            if parts and parts[-1].type in _MERGES and operator.type not in _MERGES:
                joined += _as_if_else(mask, parts, reads)
                parts = []
            parts.append(operator)
        joined += _as_if_else(mask, parts, reads)
    return joined


def _row_mask(operator: Operator) -> str | None:
    if operator.type in _BLOCKS:
        return operator.inputs["Cond"][0]
    splits_or_merges = operator.type in ("split_lod_tensor", *_MERGES)
    return operator.inputs["Mask"][0] if splits_or_merges else None


def _as_if_else(mask: str | None, parts: list[Operator], reads: Counter[str]) -> list[Operator]:
    """The parts stay as they are unless each side keeps to its own rows, which no one else sees."""
    splits = [part for part in parts if part.type == "split_lod_tensor"]
    branches = [part for part in parts if part.type in _BLOCKS]
    merges = [part for part in parts if part.type in _MERGES]
    if mask is None or not splits or not merges or len(branches) != 2:
        return parts
    if any(part.attrs.get("level") for part in parts):
        return parts
    if not all("InTrue" in merge.inputs and "InFalse" in merge.inputs for merge in merges):
        return parts
    if merges[0].inputs["InTrue"][0] not in branches[0].blocks[0].outer_writes():
        branches.reverse()
    for side, branch in zip(("True", "False"), branches, strict=True):
        rows = [split.outputs[f"Out{side}"][0] for split in splits]
        results = [merge.inputs[f"In{side}"][0] for merge in merges]
        within = Counter(results + branch.all_reads())
        if set(branch.blocks[0].outer_writes()) != set(results):
            return parts
        if any(within[name] != reads[name] for name in (*rows, *results)):
            return parts
    sources = [split.inputs["X"][0] for split in splits]
    outputs = {"Out": [merge.outputs["Out"][0] for merge in merges]}
    attrs = {"splits": splits, "branches": branches, "merges": merges}
    return [Operator("if_else", {"Mask": [mask], "X": sources}, outputs, attrs, [Block(parts)])]
