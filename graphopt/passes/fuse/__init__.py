"""The `fuse` pass: weights absorb their neighbours, and patterns become standard operators."""

from graphopt.ir.graph import Model
from graphopt.ir.rewriter import Rewriter
from graphopt.ir.rules import rules_of
from graphopt.options import Options
from graphopt.passes import Pass, Remarks
from graphopt.passes.fuse import (
    absorb_inputs,
    absorb_outputs,
    activations,
    attention_forms,
    gathers,
    normalization,
    products,
    splits,
)
from graphopt.passes.fuse.attention import attention_rule
from graphopt.passes.fuse.group_norm import group_norm_rule
from graphopt.passes.fuse.rotary import rotary_rule

RULES = rules_of(
    activations, normalization, absorb_outputs, absorb_inputs, products, splits, gathers
)

_REFUSALS = {
    "Attention": "an empty batch or sequence, and inputs that match only by broadcasting",
    "GroupNormalization": "an empty batch or image",
    "RotaryEmbedding": "an empty input",
}


def _run(rewriter: Rewriter, options: Options) -> None:
    # Only a user who asks for an opset agrees to operators that refuse more than the original.
    may_refuse = options.opset is not None
    strict = [each(may_refuse) for each in (attention_rule, group_norm_rule, rotary_rule)]
    rewriter.apply([*strict, *(rules_of(attention_forms) if may_refuse else ()), *RULES])


def _remarks(model: Model, options: Options) -> Remarks:
    made = {node.op for node in model.walk() if node.source is None and options.opset}
    return Remarks(
        [f"onnxruntime's {op} refuses {_REFUSALS[op]}" for op in _REFUSALS if op in made]
    )


PASS = Pass(
    "fuse", "Fold scales into weights, and patterns into standard operators", _run, _remarks
)
