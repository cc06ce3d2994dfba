"""Tensors, whose numbers stay in their file until someone asks for them."""

import hashlib
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from graphopt.errors import GraphoptError
from graphopt.ir import dtypes
from graphopt.ir.proto import TensorProto

Array = NDArray[Any]

LARGE = 1024  # bytes from which a tensor is left in its file, and streamed when written
# An `external_data` key for `raw_data` that was left in the model's own file: "<offset> <length>".
OWN_FILE = "graphopt.span"
_CHUNK = 4 << 20
# The field that lists a tensor's numbers, and its type. onnx reads the rest, but is slow to import.
_TYPED_FIELDS = {
    dtypes.FLOAT: ("float_data", "f4"),
    dtypes.DOUBLE: ("double_data", "f8"),
    dtypes.INT64: ("int64_data", "i8"),
} | dict.fromkeys((dtypes.INT32, dtypes.INT8, dtypes.UINT8, dtypes.BOOL), ("int32_data", "i4"))


class Span(NamedTuple):
    path: Path
    offset: int
    length: int

    def chunks(self, size: int = _CHUNK) -> Iterator[bytes]:
        with self.path.open("rb") as file:
            file.seek(self.offset)
            for done in range(0, self.length, size):
                wanted = min(size, self.length - done)
                chunk = file.read(wanted)
                if len(chunk) < wanted:
                    raise GraphoptError(f"{self.path.name} is truncated")
                yield chunk


class Tensor:
    """Immutable. `source` is the message it was read from, with the data unless `span` is set."""

    __slots__ = ("_array", "_digest", "dtype", "shape", "source", "span")

    def __init__(
        self,
        dtype: int,
        shape: tuple[int, ...],
        *,
        span: Span | None = None,
        source: TensorProto | None = None,
    ) -> None:
        self.dtype, self.shape, self.span, self.source = dtype, shape, span, source
        self._array: Array | None = None
        self._digest: bytes | None = None

    @classmethod
    def of(cls, array: Array) -> Self:
        tensor = cls(dtypes.from_numpy(array.dtype), array.shape)
        tensor._array = array
        return tensor

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        if self.dtype == dtypes.STRING:
            return sum(map(len, self.chunks()))
        return (self.size * dtypes.bits(self.dtype) + 7) // 8

    @property
    def stored_bytes(self) -> int:
        """What the data takes in a file, where small integers may be stored short."""
        if self.source is None or self.span is not None:
            return self.nbytes
        return min(self.nbytes, self.source.ByteSize())

    def numpy(self) -> Array:
        """The numbers, not to be written to. Large ones are read anew each time, not kept."""
        if self._array is not None:
            return self._array
        array = self._decode()
        if array.nbytes < LARGE:
            self._array = array
        return array

    def chunks(self) -> Iterator[bytes]:
        """The bytes as `raw_data` holds them; for strings, each one behind its length."""
        if self.span is not None:
            yield from self.span.chunks()
        elif self.dtype in dtypes.NATIVE:
            flat = self.numpy().reshape(-1)
            step = _CHUNK // flat.itemsize
            yield from (flat[start : start + step].tobytes() for start in range(0, flat.size, step))
        elif self.dtype == dtypes.STRING:
            yield from (len(text).to_bytes(8, "little") + text for text in self.strings())
        else:
            from onnx import numpy_helper

            yield numpy_helper.from_array(self.numpy()).raw_data

    def strings(self) -> Iterator[bytes]:
        """The elements of a tensor of strings, as a file holds them."""
        for text in self.numpy().flat:
            yield text if isinstance(text, bytes) else text.encode(errors="surrogateescape")

    def head(self, length: int) -> bytes:
        """The first bytes, to tell most tensors apart without reading them."""
        if self.span is not None:
            return next(self.span.chunks(length), b"")
        if self.dtype in dtypes.NATIVE:
            return self.numpy().flat[:length].tobytes()[:length]
        return next(self.chunks(), b"")[:length]

    def digest(self) -> bytes:
        """A hash of the bytes, so 0.0 and -0.0 differ."""
        if self._digest is None:
            state = hashlib.sha256()
            for chunk in self.chunks():
                state.update(chunk)
            self._digest = state.digest()
        return self._digest

    def remember(self) -> None:
        """Keep the hash, and the numbers of a small tensor, beyond the life of the file."""
        self.digest()
        if self.nbytes < LARGE:
            self.numpy()

    def key(self) -> tuple[int, tuple[int, ...], bytes]:
        """Equal for tensors of the same type, shape and bytes."""
        return self.dtype, self.shape, self.digest()

    def _decode(self) -> Array:
        native, span, source = dtypes.NATIVE.get(self.dtype), self.span, self.source
        if native is not None and span is not None:
            return np.fromfile(span.path, native, self.size, offset=span.offset).reshape(self.shape)
        if native is not None and source is not None:
            if source.HasField("raw_data"):
                return np.frombuffer(source.raw_data, native).reshape(self.shape)
            if self.dtype in _TYPED_FIELDS:
                field, stored_as = _TYPED_FIELDS[self.dtype]
                numbers = getattr(source, field)
                listed = np.fromiter(numbers, stored_as, len(numbers))
                return listed.astype(native, copy=False).reshape(self.shape)
        if self.dtype == dtypes.STRING and source is not None:
            # numpy's own strings drop a NUL at the end, and not all bytes are UTF-8.
            texts = [text.decode(errors="surrogateescape") for text in source.string_data]
            return np.array(texts, object).reshape(self.shape)
        from onnx import numpy_helper

        if span is not None or source is None:
            raw = b"".join(self.chunks())
            source = TensorProto(data_type=self.dtype, dims=self.shape, raw_data=raw)
        return numpy_helper.to_array(source)
