"""The user's `--inputs`, as the model takes them once its layouts are changed."""

from collections.abc import Iterator

from graphopt.ir.graph import Model
from graphopt.options import Options
from graphopt.pipeline.verifying import policy_for
from graphopt.runtimes import Values
from graphopt.verification.comparing.interface import Translation
from graphopt.verification.inputs.given import load_given


def real_inputs(original: Model, options: Options) -> Iterator[Values]:
    """One set at a time. Raises GraphoptError on one that doesn't fit the model."""
    policy = policy_for(options)
    translation = Translation(original.header, original.header, policy)
    for source in options.inputs:
        yield translation(load_given(original, policy, [source], ())[0].feeds)
