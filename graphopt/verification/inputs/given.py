"""The inputs and expected outputs that the user brings."""

import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from graphopt.errors import GraphoptError, about, unknown_name
from graphopt.ir import dtypes
from graphopt.ir.graph import Model, Value
from graphopt.options import Feeds, StrPath, one_by_one
from graphopt.verification.policy import Policy


@dataclass(frozen=True)
class Given:
    label: str
    feeds: dict[str, Any]
    expected: dict[str, Any]


def load_given(
    model: Model, policy: Policy, sets: Sequence[Feeds | StrPath], expect: Sequence[Feeds | StrPath]
) -> list[Given]:
    sets, expect = one_by_one(sets), one_by_one(expect)
    if len(expect) > len(sets):
        raise GraphoptError("each --expect needs the --inputs that it belongs to")
    inputs = {value.name: value for value in model.graph.inputs}
    given = []
    for index, source in enumerate(sets):
        label = f"given set {index + 1}" if isinstance(source, Mapping) else Path(source).name
        with about(label if isinstance(source, Mapping) else source):
            feeds = _feeds(_arrays(source), inputs, policy)
        expected = {}
        for other in expect[index : index + 1]:
            with about("the expected outputs" if isinstance(other, Mapping) else other):
                expected = _expected(_arrays(other), model)
        given.append(Given(label, feeds, expected))
    return given


def as_input(name: str, given: Any, dtype: int) -> Any:
    """In the input's own type: numpy makes float64 and int64 unless it is told otherwise."""
    if dtype == dtypes.STRING:
        return np.asarray(given).astype(str).astype(object)
    if dtype not in dtypes.NATIVE:
        return given
    array, wanted = np.asarray(given), dtypes.NATIVE[dtype]
    if array.dtype.kind in "biuf":
        with np.errstate(all="ignore"):
            cast = array.astype(wanted)
        if wanted.kind == "f" or np.array_equal(cast, array):
            return cast
    raise GraphoptError(f"{name!r} holds {array.dtype}, but the input is {dtypes.name(dtype)}")


def _arrays(source: Feeds | StrPath) -> dict[str, Any]:
    if isinstance(source, Mapping):
        return dict(source)
    with Path(source).open("rb") as file:
        if not zipfile.is_zipfile(file):
            raise GraphoptError("not an .npz file; write one with numpy.savez(path, name=array)")
        file.seek(0)
        try:
            return dict(np.load(file, allow_pickle=False))
        except (ValueError, EOFError, zipfile.BadZipFile) as error:
            raise GraphoptError(f"the .npz file is damaged, or holds pickles: {error}") from error


def _feeds(arrays: dict[str, Any], inputs: dict[str, Value], policy: Policy) -> dict[str, Any]:
    for name in arrays:
        if name not in inputs:
            raise unknown_name("input", name, inputs)
    for name, value in inputs.items():
        optional = value.default is not None or name in policy.pinned_values
        if name not in arrays and not optional:
            raise GraphoptError(f"the input {name!r} is missing")
    for name in arrays.keys() & policy.pinned_shapes.keys():
        if not fits_pin(shape := np.shape(arrays[name]), policy.pinned_shapes[name]):
            raise GraphoptError(f"{name!r} has the shape {list(shape)}, but is pinned to another")
    feeds = {name: as_input(name, array, _dtype(inputs[name])) for name, array in arrays.items()}
    for name in feeds.keys() & policy.raw_inputs.keys():
        raw, array = policy.raw_inputs[name], np.asarray(arrays[name])
        is_raw = array.dtype.kind in "iu" and raw.dtype in dtypes.INTEGERS
        try:
            feeds[name] = raw.normalized(
                array if is_raw else raw.raw(feeds[name]), feeds[name].dtype
            )
        except ValueError as error:
            raise GraphoptError(f"{name!r} does not have one channel for each mean") from error
    return feeds


def fits_pin(shape: Sequence[int], pin: Sequence[int | str]) -> bool:
    sizes = zip(shape, pin, strict=False)
    return len(shape) == len(pin) and not any(isinstance(b, int) and a != b >= 0 for a, b in sizes)


def _dtype(value: Value) -> int:
    return value.declared.type.tensor_type.elem_type if value.declared else value.dtype


def _expected(arrays: dict[str, Any], model: Model) -> dict[str, Any]:
    if not arrays:
        raise GraphoptError("it holds no arrays")
    for name in arrays:
        if name not in model.names and name.removesuffix(".next") not in model.names:
            raise unknown_name("output", name, (value.name for value in model.graph.outputs))
    return {name: np.asarray(array) for name, array in arrays.items()}
