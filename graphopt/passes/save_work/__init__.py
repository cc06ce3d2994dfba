"""The `save-work` pass: other spellings in standard operators, taken where they run faster."""

from graphopt.ir.rewriter import Rewriter
from graphopt.ir.rules import names_of, rules_of
from graphopt.options import Options
from graphopt.passes import Pass
from graphopt.passes.save_work import (
    blocked_spellings,
    broadcasts,
    channel_padding,
    einsums,
    narrow_convolutions,
    paired_results,
    powers,
    reduce_first,
    residual_blocks,
    resize_last,
    select_first,
    sequences_as_images,
    upsampled_convolutions,
)
from graphopt.passes.save_work.equal_shapes import declare_equal_shapes

RULES = [
    *rules_of(einsums, select_first, reduce_first, broadcasts, powers),
    *rules_of(narrow_convolutions, sequences_as_images),
    *rules_of(resize_last, upsampled_convolutions, channel_padding, blocked_spellings),
    *rules_of(residual_blocks),
]
# These always add nodes, so where that is not allowed their offers are not even built.
_ADDING = rules_of(
    narrow_convolutions, sequences_as_images, upsampled_convolutions, residual_blocks
)
# What these gain depends too much on the processor to be estimated. They go last, as they hide a
# layer from the other rules, and are only for float32.
TIMED_RULES = rules_of(paired_results)


def _run(rewriter: Rewriter, options: Options) -> None:
    may_add = rewriter.target.is_chosen or options.tune
    rewriter.apply(RULES if may_add else [each for each in RULES if each not in _ADDING])
    if options.tune and options.dtype != "fp16":
        rewriter.apply(TIMED_RULES)
    declare_equal_shapes(rewriter)


PASS = Pass(
    "save-work",
    "Choose the spellings that run faster",
    _run,
    is_late=True,
    rules=(*names_of(RULES), *names_of(TIMED_RULES), declare_equal_shapes.__name__),
)
