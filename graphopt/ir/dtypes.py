"""Element types, as the numbers that ONNX gives them."""

from typing import Any

import numpy as np

from graphopt.ir.proto import TensorProto

UNKNOWN = 0
FLOAT, UINT8, INT8, UINT16, INT16, INT32, INT64, STRING, BOOL = range(1, 10)
FLOAT16, DOUBLE, UINT32, UINT64, COMPLEX64, COMPLEX128, BFLOAT16 = range(10, 17)

FLOATS = frozenset({FLOAT16, FLOAT, DOUBLE})
HALVES = frozenset({FLOAT16, BFLOAT16})
INTEGERS = frozenset({INT8, INT16, INT32, INT64, UINT8, UINT16, UINT32, UINT64})
INDICES = frozenset({INT32, INT64})

# The types that numpy has itself. The others need ml_dtypes, which is slow to import.
NATIVE: dict[int, np.dtype[Any]] = {
    FLOAT: np.dtype("<f4"),
    UINT8: np.dtype("u1"),
    INT8: np.dtype("i1"),
    UINT16: np.dtype("<u2"),
    INT16: np.dtype("<i2"),
    INT32: np.dtype("<i4"),
    INT64: np.dtype("<i8"),
    BOOL: np.dtype("?"),
    FLOAT16: np.dtype("<f2"),
    DOUBLE: np.dtype("<f8"),
    UINT32: np.dtype("<u4"),
    UINT64: np.dtype("<u8"),
}
_FROM_NATIVE = {native: dtype for dtype, native in NATIVE.items()}
_OTHER_BITS = {COMPLEX64: 64, COMPLEX128: 128, BFLOAT16: 16}


def to_numpy(dtype: int) -> np.dtype[Any]:
    if dtype in NATIVE:
        return NATIVE[dtype]
    from onnx import helper

    return helper.tensor_dtype_to_np_dtype(dtype)


def from_numpy(dtype: np.dtype[Any]) -> int:
    if dtype in _FROM_NATIVE:
        return _FROM_NATIVE[dtype]
    from onnx import helper

    return int(helper.np_dtype_to_tensor_dtype(dtype))


def name(dtype: int) -> str:
    """The type as ONNX text spells it: `float`, `int64`."""
    known = dtype != UNKNOWN and dtype in TensorProto.DataType.values()
    return str(TensorProto.DataType.Name(dtype)).lower() if known else "?"


def bits(dtype: int) -> int:
    """The bits of one stored element; 0 for strings and unknown types."""
    if dtype in NATIVE:
        return NATIVE[dtype].itemsize * 8
    # The narrow types spell their width: int4, float8e4m3fn.
    width = next((int(letter) for letter in name(dtype) if letter.isdigit()), 0)
    return _OTHER_BITS.get(dtype, width)


def holds_every(wide: int, narrow: int) -> bool:
    """Whether each value of the type `narrow` is exactly a value of `wide`."""
    if wide not in NATIVE or narrow not in NATIVE:
        return False
    # numpy calls int64 to float64 safe, although it rounds.
    rounds = narrow in (INT64, UINT64) and wide in FLOATS
    return not rounds and bool(np.can_cast(NATIVE[narrow], NATIVE[wide], "safe"))


def is_exotic(dtype: int) -> bool:
    """Whether numpy lacks the type, so that its values travel as float."""
    return dtype >= BFLOAT16
