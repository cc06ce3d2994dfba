"""Turns a model into the contents of its files, without holding the weights in memory."""

import os
from collections.abc import Iterable
from pathlib import Path

from graphopt.io import wire
from graphopt.io.wire import Piece
from graphopt.ir.graph import Model
from graphopt.ir.proto import TensorProto
from graphopt.ir.tensor import Tensor
from graphopt.ir.to_proto import model_to_proto, place_in_file

MAX_FILE = 2**31 - 1  # protobuf's limit
_PAGE = 4096
_ALIGNED_FROM = 1 << 20  # runtimes map such tensors from the file if they start on a page


def encode_whole(model: Model) -> list[Piece]:
    """The model as one file. Protobuf sees a token in the place of each large tensor."""
    mark = os.urandom(16)
    tensors: list[Tensor] = []

    def place(tensor: Tensor, message: TensorProto) -> None:
        message.raw_data = mark + str(len(tensors)).encode()
        tensors.append(tensor)

    def restore(start: int, end: int) -> list[Piece]:
        return wire.field(wire.RAW_DATA, [tensors[int(data[start + len(mark) : end])]])

    data = model_to_proto(model, place).SerializeToString()
    if not tensors:
        return [data]
    return wire.splice(data, lambda start, end: data.find(mark, start, end) >= 0, restore)


def encode_apart(model: Model, location: str) -> tuple[bytes, list[Piece]]:
    """The model, and the weights file that it knows as `location`."""
    weights: list[Piece] = []
    end = 0

    def place(tensor: Tensor, message: TensorProto) -> None:
        nonlocal end
        gap = -end % (_PAGE if tensor.nbytes >= _ALIGNED_FROM else 8)
        weights.extend((bytes(gap), tensor))
        place_in_file(message, location, end + gap, tensor.nbytes)
        end += gap + tensor.nbytes

    return model_to_proto(model, place).SerializeToString(), weights


def write_pieces(path: Path, pieces: Iterable[Piece]) -> None:
    with path.open("wb") as file:
        for piece in pieces:
            file.writelines([piece] if isinstance(piece, bytes) else piece.chunks())
