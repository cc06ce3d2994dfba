"""Keeps what quantization computes in files, so that memory grows with neither inputs nor forms."""

import pickle
from collections.abc import Callable, Hashable, Iterable
from itertools import count
from pathlib import Path
from typing import Any, TypeVar

from graphopt.ir import dtypes
from graphopt.ir.tensor import LARGE, Array, Span, Tensor

_T = TypeVar("_T")


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._serial = count()
        self._notes: dict[Hashable, Path] = {}
        self._made: dict[Hashable, Any] = {}

    def tensor(self, array: Array, dtype: int = 0, shape: tuple[int, ...] = ()) -> Tensor:
        """With a `dtype` and a `shape`, the array holds the packed bytes of such a tensor."""
        if array.nbytes < LARGE and not dtype:
            return Tensor.of(array)
        path = self._fresh_path()
        path.write_bytes(array.tobytes())
        span = Span(path, 0, array.nbytes)
        return Tensor(dtype or dtypes.from_numpy(array.dtype), shape or array.shape, span=span)

    def note(self, key: Hashable, items: Iterable[object]) -> None:
        if key not in self._notes:
            self._notes[key] = self._fresh_path()
        with self._notes[key].open("ab") as file:
            for item in items:
                pickle.dump(item, file)

    def recall(self, key: Hashable) -> list[Any]:
        items = []
        if key in self._notes:
            with self._notes[key].open("rb") as file:
                while file.peek(1):
                    items.append(pickle.load(file))
        return items

    def once(self, key: Hashable, make: Callable[[], _T]) -> _T:
        """For what several candidates share. Its large arrays should be tensors of this store."""
        if key not in self._made:
            self._made[key] = make()
        made: _T = self._made[key]
        return made

    def _fresh_path(self) -> Path:
        return self.folder / f"{next(self._serial)}.bin"
