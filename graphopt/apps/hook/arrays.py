"""Whatever a session takes or gives, as numpy arrays."""

from __future__ import annotations

import ctypes
from typing import Any, NamedTuple

import numpy as np

from .origins import Unsupported

# By their number in TensorProto.DataType, under the names that onnxruntime gives them.
_TYPES = {
    1: ("float", "f4"),
    2: ("uint8", "u1"),
    3: ("int8", "i1"),
    4: ("uint16", "u2"),
    5: ("int16", "i2"),
    6: ("int32", "i4"),
    7: ("int64", "i8"),
    8: ("string", "U"),
    9: ("bool", "?"),
    10: ("float16", "f2"),
    11: ("double", "f8"),
    12: ("uint32", "u4"),
    13: ("uint64", "u8"),
}
_DTYPES = {f"tensor({name})": dtype for name, dtype in _TYPES.values()}


class Pointer(NamedTuple):
    """The arguments of `IOBinding.bind_input`."""

    device_type: str
    device_id: int
    element_type: Any
    shape: Any
    buffer_ptr: int


def input_types(session: Any) -> dict[str, str]:
    inputs = [*session._inputs_meta, *session._overridable_initializers]
    return {each.name: each.type for each in inputs}


def as_feeds(given: Any, types: dict[str, str]) -> dict[str, Any]:
    feeds = {}
    for name, value in given.items():
        if type(value) is np.ndarray and not value.dtype.hasobject:
            feeds[str(name)] = value
        elif value is not None and name in types:
            feeds[str(name)] = _converted(name, value, types[name])
    return feeds


def numeric_outputs(names: Any, values: Any) -> dict[str, Any]:
    outputs = {}
    for index, name in enumerate(names):
        value = values[index]
        if type(value) is not np.ndarray:
            if not hasattr(value, "is_tensor") or value.data_type() not in _DTYPES:
                continue
            value = value.numpy()
        if not value.dtype.hasobject:
            outputs[str(name)] = value
    return outputs


def _converted(name: str, value: Any, declared: str) -> Any:
    dtype = _DTYPES.get(declared[9:-1] if declared.startswith("optional(") else declared)
    if dtype is None:
        raise Unsupported(f"its input {name!r} is a {declared}, which an .npz file can't hold")
    if isinstance(value, Pointer):
        if value.device_type != "cpu":
            raise Unsupported(f"its input {name!r} is bound to an address on another device")
        size = int(np.prod(value.shape)) * np.dtype(dtype).itemsize
        memory: Any = (ctypes.c_char * size).from_address(value.buffer_ptr) if size else b""
        return np.frombuffer(memory, dtype).reshape(tuple(value.shape))
    return np.asarray(value.numpy() if hasattr(value, "is_tensor") else value, dtype)
