"""Sets up verification from a user's options, and is the Python API's `verify`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from graphopt.data.dataset import Dataset
from graphopt.data.given import given_sets
from graphopt.data.raw_inputs import raw_inputs
from graphopt.ir.graph import Model
from graphopt.job.custom_ops import using_custom_ops
from graphopt.job.padding import require_mask
from graphopt.options import NARROW_BITS, Feeds, Options, StrPath
from graphopt.pipeline.running import Progress, plain_conversion, quiet
from graphopt.precision.half.widening import has_halves
from graphopt.sources import Source, as_deployed, path_of, read_model, stored_size
from graphopt.targets import target_for
from graphopt.verification import Policy, Subject, Verification

if TYPE_CHECKING:
    from graphopt.verification.verifier import Verifier

_SECONDS_PER_BYTE = 2e-7  # a minute more for each 300 MB


def verify(
    a: Source,
    b: Source,
    *,
    internal: bool = False,
    inputs: Sequence[Feeds | StrPath] = (),
    timeout: float | None = None,
    custom_ops: Sequence[StrPath] = (),
    ignore_padding: str | None = None,
) -> Verification:
    """Run two models, paths or ModelProtos, on inputs that `a` accepts, and compare the outputs.

    With `internal`, interior values of the same name are compared too. A mismatch is a result
    with the status "failed"; GraphoptError is raised on bad input alone.
    """
    options = Options(inputs=inputs, verify_timeout=timeout, ignore_padding=ignore_padding)
    with using_custom_ops(custom_ops), verifier_for(a, options, internal) as verifier:
        return verifier.check(subject_of(b))


def verifier_for(
    source: Source,
    options: Options,
    interior: bool = True,
    progress: Progress = quiet,
    sets: Dataset | None = None,
) -> "Verifier":
    from graphopt.verification.verifier import Verifier

    original = subject_of(source, options.outputs)
    require_mask(options, original.model)
    # If nothing is converted, nothing is forgiven.
    policy = policy_for(options, interior, options.dtype == "fp32" and has_halves(original.model))
    policy = replace(policy, timeout=seconds_to_verify(source, original.model, options))
    return Verifier(
        original, policy, sets or given_sets(original.model, options, path_of(source)), progress
    )


def seconds_to_verify(source: Source, original: Model, options: Options) -> float:
    if options.verify_timeout is not None:
        return options.verify_timeout
    return Policy.timeout + _SECONDS_PER_BYTE * stored_size(source, original)


def policy_for(options: Options, interior: bool = True, is_widened: bool = False) -> Policy:
    target = target_for(options)
    return Policy(
        compares_interior=interior and not is_widened,
        pinned_shapes=options.input_shapes,
        pinned_values=options.input_values,
        pins_defaults=options.constant_weights,
        kept_outputs=options.outputs,
        starts=options.start_at,
        renames=options.rename,
        raw_inputs=raw_inputs(options),
        layouts={**options.input_layouts, **options.output_layouts},
        ignored_padding=options.ignore_padding,
        names_are_sizes=options.trust_dim_names,
        # `verify` knows of no target, but a result that skips the padding was made for one.
        may_refuse_odd_inputs=target.refusals_accepted or options.ignore_padding is not None,
        target=(target.name, target.version) if target.is_chosen else None,
        modest_inputs=is_widened or options.dtype == "fp16",
        half_precision=is_widened,
        is_step=options.as_step,
    )


def objection(options: Options, verdict: Verification) -> str | None:
    """Why a result must not be handed to the user."""
    if verdict.status == "failed":
        return "the result differs"
    if verdict.status != "unverified":
        return None
    if options.expect:
        return "--expect could not be checked"
    if options.dtype in NARROW_BITS and not options.has_floor and options.judge is None:
        return f"narrower numbers ({options.dtype}) could not be checked"
    return "the result is unverified" if options.require_verified else None


def subject_of(source: Source, outputs: Sequence[str] = ()) -> Subject:
    """A Paddle program comes as its plain conversion."""
    model = read_model(source, outputs)
    if model.from_paddle:
        imported = set(model.names)
        plain_conversion(model)
        _set_apart(model, imported)
    return Subject(as_deployed(source, model), model)


def _set_apart(model: Model, imported: set[str]) -> None:
    """Another run of the passes makes up the same names, for values that mean something else."""
    interface = {*model.graph.inputs, *model.graph.outputs}
    for value in (value for graph in model.graphs() for value in graph.values()):
        if value.name not in imported and value not in interface:
            value.name = model.fresh_name(f"plain.{value.name}")
