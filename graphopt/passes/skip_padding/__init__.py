"""The `skip-padding` pass: the work that goes token by token is done on the real tokens alone."""

from graphopt.ir.rewriter import Rewriter
from graphopt.ir.target import Target
from graphopt.options import Options
from graphopt.passes import Pass
from graphopt.passes.skip_padding.encoders import find_encoders
from graphopt.passes.skip_padding.kept import find_kept
from graphopt.passes.skip_padding.packing import Packer

NAME, _RULE = "skip-padding", "skip_padding"


def is_available(target: Target, options: Options) -> bool:
    """Half precision is for a GPU, which would have to stop and report the number of tokens."""
    suits = target.is_chosen and target.takes_sizes_from_data and not target.generates
    return suits and options.dtype != "fp16"


def _run(rewriter: Rewriter, options: Options) -> None:
    if not is_available(rewriter.target, options):
        return
    for encoder in find_encoders(rewriter, options.ignore_padding):
        first = encoder.reach.nodes[0]
        if rewriter.allows(_RULE, first):
            with rewriter.edit(_RULE, first) as build:
                packer = Packer(build, encoder.reach, find_kept(build, encoder))
                for old, new in packer.exits().items():
                    rewriter.replace(old, new)
            rewriter.refresh()  # it also sorts: the first layer now waits for the masks
            return  # the next round looks for another encoder


PASS = Pass(
    NAME, "Work on the real tokens of a padded batch alone", _run, rules=(_RULE,), is_late=True
)
