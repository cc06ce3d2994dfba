"""Reads the headers of parameter records. The numbers stay in their files."""

import math
import struct
from collections.abc import Collection
from pathlib import Path
from typing import BinaryIO

from google.protobuf.message import DecodeError

from graphopt.errors import GraphoptError, about
from graphopt.io.wrong_files import require_model_bytes
from graphopt.ir import dtypes
from graphopt.ir.tensor import Span, Tensor
from graphopt.paddle import files
from graphopt.paddle.program import Program, Variable, element_type
from graphopt.paddle.program_desc import MESSAGES

_HEADER = struct.Struct("<IQII")  # a version, the LoD levels, a version, the size of a TensorDesc
_MAX_DESCRIPTION = 1024


def read_parameters(path: Path, program: Program, needed: Collection[str]) -> dict[str, Tensor]:
    """`path` is the program's file. A parameter that is not needed may be missing."""
    declared = program.parameters()
    wanted = [variable for variable in declared if variable.name in needed]
    combined = files.combined_file(path)
    if combined is not None and wanted:
        return _read_records(combined, declared)
    tensors: dict[str, Tensor] = {}
    for variable in wanted:
        file = files.separate_file(path, variable.name)
        if not file.is_file():
            usual = path.stem + files.WEIGHTS if path.suffix else "__params__"
            raise GraphoptError(
                f"the parameter {variable.name!r} is missing: "
                f"there is no {usual} beside the program, nor a file of its own"
            )
        tensors |= _read_records(file, [variable])
    return tensors


def _read_records(path: Path, variables: list[Variable]) -> dict[str, Tensor]:
    with about(path.name), path.open("rb") as file:
        require_model_bytes(path)
        tensors = {variable.name: _read_record(path, file, variable) for variable in variables}
        if file.tell() > path.stat().st_size:
            raise GraphoptError("the file is truncated")
        if file.read(1):
            raise GraphoptError("it holds more than the program declares; is it another model's?")
    return tensors


def _read_record(path: Path, file: BinaryIO, variable: Variable) -> Tensor:
    header = file.read(_HEADER.size)
    if len(header) < _HEADER.size:
        raise GraphoptError(f"the file is truncated before the parameter {variable.name!r}")
    *zeros, size = _HEADER.unpack(header)
    damaged = GraphoptError(f"the record of {variable.name!r} is damaged, or not a plain tensor")
    if any(zeros) or size > _MAX_DESCRIPTION:
        raise damaged
    try:
        description = MESSAGES["TensorDesc"].FromString(file.read(size))
    except DecodeError as error:
        raise damaged from error
    dtype, shape = element_type(description.dtype), tuple(description.dims)
    # Quantizing stores a weight's levels and leaves its declaration as it was.
    is_levels = dtype == dtypes.INT8 and element_type(variable.dtype) == dtypes.FLOAT
    if not (description.dtype == variable.dtype or is_levels) or not _fits(shape, variable.shape):
        stored = f"{dtypes.name(dtype)}{list(shape)}"
        wanted = f"{dtypes.name(element_type(variable.dtype))}{list(variable.shape)}"
        raise GraphoptError(f"{variable.name!r} is stored as {stored}, but declared as {wanted}")
    span = Span(path.absolute(), file.tell(), math.prod(shape) * dtypes.bits(dtype) // 8)
    file.seek(min(span.offset + span.length, path.stat().st_size + 1))
    return Tensor(dtype, shape, span=span)


def _fits(stored: tuple[int, ...], declared: tuple[int, ...]) -> bool:
    """Quantizing stores a row of scales with an axis more than it declares."""
    if len(stored) != len(declared):
        return {stored, declared} == {(), (1,)} or (stored == (1, *declared) and min(stored) >= 0)
    return all(a >= 0 and b in (a, -1) for a, b in zip(stored, declared, strict=True))
