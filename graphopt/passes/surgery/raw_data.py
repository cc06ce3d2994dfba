"""`--input-type`, `--input-mean` and `--input-std`. The rules then fold what they can."""

import numpy as np

from graphopt.data.raw_inputs import RawInput, raw_inputs
from graphopt.errors import GraphoptError
from graphopt.ir import dtypes
from graphopt.ir.graph import Value
from graphopt.ir.rewriter import Rewriter
from graphopt.options import Options
from graphopt.passes.surgery.pins import declaration, tensor_input


def take_raw_data(rewriter: Rewriter, options: Options) -> None:
    for name, raw in raw_inputs(options).items():
        value = tensor_input(rewriter.model.graph, name)
        for fault, holds in (
            ("is made by --start-at; run graphopt again on the result", name in options.start_at),
            ("is an output too", value.is_output),
            ("has a default", value.default is not None),
            ("is named by the training information", value.pinned),
            (f"is of the type {dtypes.name(value.dtype)}", not _can_take(value, raw)),
        ):
            if holds:
                raise GraphoptError(f"the input {name!r} can't take raw data, as it {fault}")
        _require_channels(value, raw.axis, len(raw.mean), "means")
        _require_channels(value, raw.axis, len(raw.std), "deviations")
        if raw.normalizes or raw.dtype not in (dtypes.UNKNOWN, value.dtype):
            _normalize(rewriter, value, raw)


def _can_take(value: Value, raw: RawInput) -> bool:
    return value.dtype in dtypes.FLOATS or (value.dtype in dtypes.INTEGERS and not raw.normalizes)


def _require_channels(value: Value, axis: int, count: int, what: str) -> None:
    if count == 1:
        return
    given = f"the input {value.name!r} is given {count} {what}"
    if value.shape is None or len(value.shape) <= axis:
        raise GraphoptError(f"{given}, but has no axis {axis} that is known; give one number")
    if not isinstance(value.shape[axis], int):
        raise GraphoptError(f"{given}, but its axis {axis} is open; fix it with --input-shape")
    if value.shape[axis] != count:
        advice = f"; if channels come last, say --input-layout {value.name}:NHWC:NHWC"
        is_last = value.rank == 4 and value.shape[-1] == count
        channels = f"{value.shape[axis]} channels on axis {axis}"
        raise GraphoptError(f"{given}, but has {channels}{advice * is_last}")


def _normalize(rewriter: Rewriter, value: Value, raw: RawInput) -> None:
    taken, users = value.dtype, list(value.uses)
    # Float16 holds too few of the numbers of wider raw data.
    work = dtypes.FLOAT if taken == dtypes.FLOAT16 and raw.dtype not in (0, taken) else taken
    with rewriter.edit("raw_input", value) as build:
        value.declared = declaration(value)
        value.dtype = value.declared.type.tensor_type.elem_type = raw.dtype or taken
        result = build.cast(value, work)
        for operator, numbers, neutral in ((build.Sub, raw.mean, 0), (build.Div, raw.std, 1)):
            if any(number != neutral for number in numbers):
                operand = raw.by_channel(numbers, value.rank or 0)
                result = operator(result, np.asarray(operand, dtypes.NATIVE[work]))
        result = build.cast(result, taken)
        rewriter.substitute(value, result, users)
