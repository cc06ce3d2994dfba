"""The `fuse` pass: weights absorb their neighbours, and patterns become standard operators."""

from graphopt.ir.graph import Model
from graphopt.ir.rewriter import Rewriter
from graphopt.ir.rules import names_of, rules_of
from graphopt.options import Options
from graphopt.passes import Pass, Remarks
from graphopt.passes.fuse import (
    absorb_inputs,
    absorb_outputs,
    activations,
    attention,
    attention_forms,
    gathers,
    normalization,
    products,
    rotary,
    snake,
    splits,
)
from graphopt.targets import target_for

RULES = [
    *rules_of(attention, rotary, attention_forms, activations, normalization, snake),
    *rules_of(absorb_outputs, absorb_inputs, products, splits, gathers),
]


def _run(rewriter: Rewriter, _options: Options) -> None:
    rewriter.apply(RULES)


def _remarks(model: Model, options: Options) -> Remarks:
    target = target_for(options)
    made = {node.op for node in model.walk() if node.source is None and target.refusals_accepted}
    refusals = target.refusals.items()
    return Remarks([f"{target.name}'s {op} refuses {what}" for op, what in refusals if op in made])


PASS = Pass(
    "fuse",
    "Fold scales into weights, and patterns into standard operators",
    _run,
    _remarks,
    rules=names_of(RULES),
)
