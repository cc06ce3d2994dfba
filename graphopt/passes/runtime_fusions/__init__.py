"""The `runtime-fusions` pass: gets a model to the target's fused kernels, where those are fast."""

from graphopt.ir.rewriter import Rewriter
from graphopt.ir.rules import names_of, rules_of
from graphopt.options import Options
from graphopt.passes import Pass
from graphopt.passes.runtime_fusions import (
    grouped_heads,
    load_time,
    nan_guards,
    newer_opset,
    residuals,
)

NAME = "runtime-fusions"
RULES = rules_of(grouped_heads, nan_guards, residuals)


def keep_patterns(rewriter: Rewriter, options: Options) -> None:
    """A stage before the passes. A flag that changes the patterns anyway leaves none to keep."""
    if _is_selected(options) and not rewriter.target.is_chosen and options.dtype is None:
        load_time.pin_attentions(rewriter.model, rewriter.target)
        load_time.pin_idle_gains(rewriter.model, rewriter.target)


def raise_opset(rewriter: Rewriter, options: Options) -> None:
    """A stage before the late passes, so that `fuse` sees the patterns before they hide any."""
    if _is_selected(options) and rewriter.target.is_chosen and options.opset is None:
        newer_opset.raise_for_fusions(rewriter, options)


def _is_selected(options: Options) -> bool:
    return NAME not in options.skip and (options.passes is None or NAME in options.passes)


def _run(rewriter: Rewriter, options: Options) -> None:
    # Half precision is for a GPU, of which the target's facts say nothing.
    if rewriter.target.is_chosen and options.dtype != "fp16":
        rewriter.apply(RULES)


PASS = Pass(
    NAME,
    "Suit the model to the fused kernels of its runtime",
    _run,
    rules=names_of(RULES),
    is_late=True,
)
