"""Gives each model of a folder or of a recording the options that are its own."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from graphopt.apps.recording import RecordedModel, Recording
from graphopt.data.given import given_sets
from graphopt.data.raw_inputs import raw_inputs
from graphopt.errors import GraphoptError, unknown_name
from graphopt.ir.graph import Model
from graphopt.job.cascades import led_models
from graphopt.options import NARROW_BITS, Options, split_judge_floor, split_output
from graphopt.sources import read_model
from graphopt.targets import ONNXRUNTIME, onnxruntime_of

_WORTH_NARROWING = 0.03  # of the time of all models; a search takes minutes, and loses quality


@dataclass
class Part:
    name: Path  # within the result's folder
    path: Path
    options: Options
    share: float | None = None
    notes: list[str] = field(default_factory=list)


def folder_parts(folder: Path, files: Sequence[Path], options: Options) -> list[Part]:
    """`--inputs` go to the models that they fit."""
    names = [n for n in files if n.suffix.lower() == ".onnx" and not n.name.startswith("._")]
    if not names:
        raise GraphoptError(f"{folder}: the folder has no ONNX file, recording or Paddle program")
    parts = [Part(name, folder / name, options) for name in names]
    models, misfits = [read_model(part.path) for part in parts], []
    for part, model in zip(parts, models, strict=True) if options.inputs else ():
        try:
            given_sets(model, options, part.path).first_feeds()
        except GraphoptError as error:
            misfits.append(error)
            _leave_unmeasured(part, f"--inputs don't fit it ({error})")
    if len(misfits) == len(parts):
        raise misfits[0]
    _share_out(parts, models, options)
    return parts


def recorded_parts(recording: Recording, options: Options) -> list[Part]:
    cuts = options.outputs or options.start_at or options.as_step or options.input_values
    layouts = options.input_layouts or options.output_layouts
    if cuts or layouts or options.rename or raw_inputs(options):
        raise GraphoptError(
            "the application must run as it is, so its models' interfaces must stay"
        )
    if options.inputs or options.state:
        raise GraphoptError(
            "a recording has its own inputs and state, so it takes no flag for them"
        )
    parts, whole = [], sum(model.seconds for model in recording.models)
    models = [read_model(model.path) for model in recording.models]
    is_unguided = options.dtype in NARROW_BITS and options.judge is None and not options.keep
    led = led_models(recording.models, [model.graph for model in models]) if is_unguided else {}
    for model in recording.models:
        has_streams = any(len(run) > 1 for run in model.runs) and options.dtype in NARROW_BITS
        own = replace(options, inputs=_calls(model), state=model.state if has_streams else {})
        if str(options.target).lower() == ONNXRUNTIME.name and model.versions:
            # The application has an environment of its own, whose version may not be ours.
            oldest = min(
                map(onnxruntime_of, model.versions), key=lambda each: _numbers(each.version)
            )
            own = replace(own, target=f"{oldest.name}:{oldest.version}")
        parts.append(part := Part(Path(model.name), model.path, own, model.share))
        if not model.runs:
            _leave_unmeasured(part, "none of its calls could be kept")
        elif model.seconds < _WORTH_NARROWING * whole:
            part.options = replace(_in_float(own), tune=False)
            if options.dtype in NARROW_BITS or options.tune:
                part.notes.append("it takes too little of the time to be narrowed or tuned")
        elif model.name in led:
            part.options = _in_float(own)
            part.notes.append(
                f"it stays in float, as its answers may decide what {led[model.name]} is given; "
                "--judge can tell what narrowing it would cost"
            )
    _share_out(parts, models, options)
    return parts


def _numbers(version: str) -> list[int]:
    return [int(part) for part in version.split(".")]


def _calls(model: RecordedModel) -> list[Path]:
    """A run of typical calls comes first, since tuning and timing take the first call."""
    sizes = [run[0].stat().st_size for run in model.runs]
    first = sizes.index(statistics.median_low(sizes)) if sizes else 0
    return [call for run in (*model.runs[first:], *model.runs[:first]) for call in run]


def _in_float(options: Options) -> Options:
    dtype = None if options.dtype in NARROW_BITS else options.dtype
    return replace(options, dtype=dtype, keep=None, keep_output=None, state={}, time_limit=None)


def _leave_unmeasured(part: Part, cause: str) -> None:
    """Whoever gives inputs wants no model narrowed without any."""
    is_narrowed = part.options.dtype in NARROW_BITS
    part.options = replace(_in_float(part.options), inputs=())
    part.notes.append(
        f"{'it stays in float' if is_narrowed else 'it has made-up inputs'}, as {cause}"
    )


def _share_out(parts: Sequence[Part], models: Sequence[Model], options: Options) -> None:
    """A floor, a state or a mask goes to the models that have what it names. Time goes by share."""
    keep = split_judge_floor(options)[0].keep
    keeps = [str(each) for each in (keep if isinstance(keep, list) else [keep]) if each]
    outputs = [{value.name for value in model.graph.outputs} for model in models]
    named = [split_output(each)[0] or options.keep_output for each in keeps]
    for name in filter(None, (*named, *options.state)):
        if not any(name in own for own in outputs):
            raise unknown_name("output", name, sorted(set().union(*outputs)))
    masked = [options.ignore_padding in {v.name for v in model.graph.inputs} for model in models]
    for part, has_mask in zip(parts, masked, strict=True):
        if any(masked) and not has_mask:
            part.options = replace(part.options, ignore_padding=None)
    searched = [part for part in parts if part.options.dtype in NARROW_BITS]
    whole = sum(part.share or 1 for part in searched)
    for part, own in zip(parts, outputs, strict=True):
        if part in searched and len(parts) > 1:
            floors = [each for each, name in zip(keeps, named, strict=True) if name in (None, *own)]
            limit = options.time_limit
            part.options = replace(
                part.options,
                keep=list(floors) or None,
                keep_output=options.keep_output if options.keep_output in own else None,
                state={out: name for out, name in part.options.state.items() if out in own},
                time_limit=limit and limit * (part.share or 1) / whole,
            )
