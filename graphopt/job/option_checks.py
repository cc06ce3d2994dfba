"""Options that may not mean what their user thinks. Each is read as it was meant, or told of."""

from collections.abc import Iterator
from dataclasses import fields, replace
from typing import Any

from graphopt.data.raw_inputs import raw_inputs
from graphopt.errors import GraphoptError, unknown_name
from graphopt.ir.graph import Model
from graphopt.ir.proto import ValueInfoProto
from graphopt.options import NARROW_BITS, Options, one_by_one, split_judge_floor
from graphopt.passes.skip_padding import is_available
from graphopt.targets import target_for

# How frameworks print a size that is open. As a name, it would tie all such sizes together.
_OPEN = ("none", "null", "nil", "nan", "unknown", "unk", "dynamic", "dyn", "any", "_")
_FOR_A_SEARCH = "--inputs, and --dtype int8, int4, or fp16 with --keep"
_TYPES = ("fp32", *NARROW_BITS)


def as_meant(options: Options) -> Options:
    """Raises GraphoptError where going on would pass off a wrong result as the one asked for."""
    target_for(options)
    if options.expect and not options.verify:
        raise GraphoptError("--expect can't be checked with verification off")
    if options.dtype not in (None, *_TYPES):
        choices = ", ".join(_TYPES)
        raise GraphoptError(
            f"can't convert to the type {options.dtype!r}; the choices are {choices}"
        )
    keep = split_judge_floor(options)[0].keep
    if keep is not None and options.dtype not in NARROW_BITS:
        raise GraphoptError("--keep needs --dtype int8, int4 or fp16; all else keeps the answers")
    if options.external_data not in (None, True, False):
        raise GraphoptError(f"external_data is True or False, not {options.external_data!r}")
    raw_inputs(options)
    for name, given in options.input_values.items():
        if _has_none(given):
            raise GraphoptError(f"null is no value for the input {name!r}")
    shapes = {
        name: ["?" if str(size).lower() in _OPEN else size for size in sizes]
        for name, sizes in options.input_shapes.items()
    }
    inputs, expect = one_by_one(options.inputs), one_by_one(options.expect)
    return replace(options, input_shapes=shapes, inputs=inputs, expect=expect)


def require_inputs_for_keep(options: Options) -> None:
    """Once it is known that the model brings none: a recording does, and a language model."""
    names_output = options.keep_output is not None and options.dtype is not None
    if (options.keep is not None or names_output) and not options.inputs:
        raise GraphoptError("--keep needs --inputs, on which to measure the quality")


def _has_none(given: Any) -> bool:
    return any(map(_has_none, given)) if isinstance(given, list | tuple) else given is None


def doubts(options: Options) -> Iterator[str]:
    runs_inputs = options.verify or options.tune or options.dtype in NARROW_BITS
    if options.inputs and not runs_inputs:
        yield "--inputs has no effect with verification off"
    if options.custom_ops and not (options.verify or options.tune or options.inputs):
        yield "--custom-ops has no effect with verification off"
    if options.verify_timeout is not None and not options.verify:
        yield "--verify-timeout has no effect with verification off"
    for flag, given in (
        ("--time-limit", options.time_limit),
        ("--keep-output", options.keep_output),
    ):
        if given is not None and not options.has_floor and options.judge is None:
            yield f"{flag} has no effect without {_FOR_A_SEARCH}"
    if options.state and not (options.inputs and options.dtype in NARROW_BITS):
        yield "--state has no effect without --inputs, and --dtype int8, int4 or fp16"
    if options.ignore_padding is not None and not is_available(target_for(options), options):
        yield "--ignore-padding has no effect without --target onnxruntime or openvino, or in fp16"
    for name in options.skip:
        if name in (options.passes or ()):
            yield f"--passes and --skip both name {name}, so it does not run"
    for each in fields(options):
        if each.type is bool and isinstance(given := getattr(options, each.name), str):
            yield f"{each.name}={given!r} is a string, and counts as {bool(given)}"


def doubts_about_shapes(options: Options, model: Model) -> Iterator[str]:
    """Before the pins are applied."""
    for value in model.graph.inputs:
        sizes = options.input_shapes.get(value.name, ())
        dims = value.declared.type.tensor_type.shape.dim if value.declared else ()
        for axis, (dim, size) in enumerate(zip(dims, sizes, strict=False)):
            where = f"axis {axis} of the input {value.name!r}"
            fixed = dim.HasField("dim_value") and dim.dim_value >= 0
            if not fixed and size == 0:
                yield f"{where} is pinned to 0, so it is always empty; -1 leaves a size open"
            elif fixed and (size == "?" if isinstance(size, str) else size < 0):
                yield f"{where} is fixed at {dim.dim_value}, and stays so; a name would free it"


def require_fitting_state(options: Options, model: Model) -> None:
    """As far as the declarations tell. The search sees the rest."""
    inputs = {value.name: value.declared for value in model.graph.inputs}
    outputs = model.graph.declared_outputs
    for output, name in options.state.items():
        if output not in (options.outputs or outputs):
            raise unknown_name("output", output, options.outputs or outputs)
        if name not in inputs:
            raise unknown_name("input", name, inputs)
        if list(options.state.values()).count(name) > 1:
            raise GraphoptError(f"--state: two outputs can't both be the input {name!r}")
        if not _may_fit(outputs.get(output), inputs[name]):
            cause = f"the output {output!r} has another type or shape than the input {name!r}"
            raise GraphoptError(f"--state: {cause}")


def _may_fit(output: ValueInfoProto | None, given: ValueInfoProto | None) -> bool:
    if output is None or given is None:
        return True
    new, old = output.type.tensor_type, given.type.tensor_type
    if not new.HasField("shape") or not old.HasField("shape"):
        return new.elem_type == old.elem_type
    sizes = [(a.dim_value, b.dim_value) for a, b in zip(new.shape.dim, old.shape.dim, strict=False)]
    is_alike = new.elem_type == old.elem_type and len(new.shape.dim) == len(old.shape.dim)
    return is_alike and not any(0 < a != b > 0 for a, b in sizes)
