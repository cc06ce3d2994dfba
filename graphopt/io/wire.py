"""Just enough of the protobuf wire format to cut tensor data out of a model, or put it in."""

from collections.abc import Callable, Container, Iterator, Sequence
from mmap import mmap

from graphopt.errors import GraphoptError
from graphopt.ir.tensor import Tensor

Buffer = bytes | mmap
Piece = bytes | Tensor  # a Tensor stands for its raw bytes

RAW_DATA = 9
_LENGTH_DELIMITED = 2
_FIXED_WIDTHS = {1: 8, 5: 4}
_MAX_DEPTH = 100  # as in protobuf itself
# For each message, the fields that lead to tensors.
_ROUTES = {
    "model": {7: "graph", 20: "training"},
    "training": {1: "graph", 2: "graph"},
    "graph": {1: "node", 5: "tensor"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph"},
    "tensor": {RAW_DATA: "data"},
}
# An attribute that lists numbers or strings has no tensor, but may have millions of fields.
_LISTS = {"attribute": (7, 8, 9)}


def splice(
    data: Buffer,
    wanted: Callable[[int, int], bool],
    replace: Callable[[int, int], list[Piece]],
) -> list[Piece]:
    """A model's bytes, with `raw_data` fields swapped for the fields that `replace` gives.

    Both functions take the start and end of a field's payload. `wanted` says whether to go into it.
    """

    def message(kind: str, start: int, end: int, depth: int) -> list[Piece]:
        if depth > _MAX_DEPTH:
            raise GraphoptError("the model is nested too deep")
        pieces: list[Piece] = []
        routes, copied = _ROUTES[kind], start
        for number, head, first, last in _delimited_fields(data, start, end, _LISTS.get(kind, ())):
            if number in routes and wanted(first, last):
                pieces.append(data[copied:head])
                if kind == "tensor":
                    pieces += replace(first, last)
                else:
                    pieces += field(number, message(routes[number], first, last, depth + 1))
                copied = last
        return [*pieces, data[copied:end]]

    return message("model", 0, len(data), 0)


def field(number: int, payload: Sequence[Piece]) -> list[Piece]:
    return [_varint(number << 3 | _LENGTH_DELIMITED) + _varint(length(payload)), *payload]


def length(pieces: Sequence[Piece]) -> int:
    return sum(len(piece) if isinstance(piece, bytes) else piece.nbytes for piece in pieces)


def _delimited_fields(
    data: Buffer, position: int, end: int, stops: Container[int]
) -> Iterator[tuple[int, int, int, int]]:
    """For each: its number, where its tag starts, and where its payload starts and ends."""
    while position < end:
        head = position
        tag, position = _read_varint(data, position, end)
        if tag >> 3 in stops:
            return
        wire_type = tag & 7 if tag >> 3 else -1  # no field has the number 0
        if wire_type == 0:
            position = _read_varint(data, position, end)[1]
        elif wire_type == _LENGTH_DELIMITED:
            size, first = _read_varint(data, position, end)
            position = first + size
            if position <= end:
                yield tag >> 3, head, first, position
        elif wire_type in _FIXED_WIDTHS:
            position += _FIXED_WIDTHS[wire_type]
        else:
            raise GraphoptError("not an ONNX model, or a damaged one")
    if position > end:
        raise GraphoptError("the file is truncated, or not an ONNX model")


def _read_varint(data: Buffer, position: int, end: int) -> tuple[int, int]:
    number = shift = 0
    while position < end and shift < 70:
        byte = data[position]
        position += 1
        number |= (byte & 0x7F) << shift
        if byte < 0x80:
            return number, position
        shift += 7
    raise GraphoptError("the file is truncated, or not an ONNX model")


def _varint(number: int) -> bytes:
    encoded = bytearray()
    while number >= 0x80:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*encoded, number])
