"""Stores a table once when another weight is its transposed copy, as a language model's head is."""

import numpy as np

from graphopt.ir import dtypes
from graphopt.ir.graph import Value
from graphopt.ir.rewriter import Rewriter
from graphopt.ir.tensor import Array, Tensor
from graphopt.passes.lookup_tables.finder import Table

_MIN_BYTES = 256  # a smaller copy takes no more room than the Transpose would
_BLOCK_BYTES = 4 << 20
_CORNER = 4


def tie_transposed_copies(tables: list[Table], rewriter: Rewriter) -> None:
    """copy -> Transpose(table). Runtimes fold that on loading, so inference costs the same."""
    # A distributed table must not gain a local reader.
    wanted = [table.value for table in tables if not table.distributed and _is_matrix(table.value)]
    if not wanted:
        return
    looked_up = {table.value for table in tables}
    shapes = {(table.shape or ())[::-1] for table in wanted}
    copies: dict[tuple[object, ...], list[Value]] = {}
    for value in rewriter.model.values():
        if _is_matrix(value) and value.shape in shapes and value not in looked_up:
            copies.setdefault(_fingerprint(value, transposed=True), []).append(value)
    for table in wanted if copies else ():
        for copy in copies.get(_fingerprint(table, transposed=False), ()):
            if not copy.uses or not copy.graph.sees(table.graph):
                continue
            assert table.tensor is not None and copy.tensor is not None
            if _are_transposes(table.tensor, copy.tensor) and rewriter.allows("tie_table", copy):
                with rewriter.edit("tie_table", copy) as build:
                    build.graph = table.graph
                    build.position = table.producer.position if table.producer else 0
                    rewriter.replace(copy, build.Transpose(table, perm=[1, 0]))


def _is_matrix(value: Value) -> bool:
    tensor = value.tensor
    if tensor is None or len(tensor.shape) != 2 or value.pinned or value.protected:
        return False
    return dtypes.bits(tensor.dtype) in (8, 16, 32, 64) and tensor.nbytes >= _MIN_BYTES


def _fingerprint(matrix: Value, transposed: bool) -> tuple[object, ...]:
    """The type, the shape and the top left corner."""
    assert matrix.tensor is not None
    shape = matrix.tensor.shape
    corner = _Matrix(matrix.tensor).block(*(range(min(size, _CORNER)) for size in shape))
    if transposed:
        shape, corner = shape[::-1], corner.T
    return matrix.dtype, shape, corner.tobytes()


def _are_transposes(a: Tensor, b: Tensor) -> bool:
    """Bit for bit, a block at a time."""
    tall, wide = sorted((a, b), key=lambda tensor: -tensor.shape[0])
    height, width = tall.shape
    step = max(1, _BLOCK_BYTES * height // tall.nbytes)
    blocks = [(range(top, min(top + step, height)), range(width)) for top in range(0, height, step)]
    first, second = _Matrix(tall), _Matrix(wide)
    return all(
        np.array_equal(first.block(rows, columns), second.block(columns, rows).T)
        for rows, columns in blocks
    )


class _Matrix:
    """Reads parts of a tensor as unsigned integers: NaN equals itself, and 0.0 is not -0.0."""

    def __init__(self, tensor: Tensor) -> None:
        self.span, self.width = tensor.span, tensor.shape[1]
        self.dtype = np.dtype(f"u{dtypes.bits(tensor.dtype) // 8}")
        self.array = tensor.numpy().view(self.dtype) if self.span is None else None

    def block(self, rows: range, columns: range) -> Array:
        if self.span is None:
            assert self.array is not None
            return self.array[rows.start : rows.stop, columns.start : columns.stop]
        block = np.empty((len(rows), len(columns)), self.dtype)
        runs = block.reshape(1, -1) if len(columns) == self.width else block
        with self.span.path.open("rb", buffering=0) as file:
            for row, run in enumerate(runs, rows.start):
                file.seek(self.span.offset + (row * self.width + columns.start) * block.itemsize)
                file.readinto(run.data)
        return block
