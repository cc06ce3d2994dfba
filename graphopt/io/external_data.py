"""Finds the data of a tensor that is stored outside its message."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from graphopt.errors import GraphoptError
from graphopt.io.messages import tensors_in
from graphopt.io.wrong_files import refuse_placeholder
from graphopt.ir.from_proto import Locate, Reader, is_in_a_file
from graphopt.ir.graph import Model
from graphopt.ir.proto import AttributeProto, TensorProto
from graphopt.ir.tensor import OWN_FILE, Span, Tensor


class Locator:
    def __init__(self, model_path: Path) -> None:
        self.model_path = model_path.resolve()
        # A hub cache links a model and its weights into one folder of blobs.
        self.homes = model_path.parent.resolve(), self.model_path.parent
        self.files: dict[str, Path] = {}  # the external files met so far, by location

    def __call__(self, message: TensorProto) -> Span:
        entries = {entry.key: entry.value for entry in message.external_data}
        location = entries.get("location", "")
        if message.data_location == TensorProto.EXTERNAL:
            path = self._resolve(location)
            needed = Tensor(message.data_type, tuple(message.dims)).nbytes
            offset, length = entries.get("offset", "0"), entries.get("length", str(needed))
        else:
            path = self.model_path
            offset, _, length = str(entries[OWN_FILE]).partition(" ")
        if not all(
            text.isascii() and text.isdigit() and len(text) < 20 for text in (offset, length)
        ):
            raise GraphoptError(f"the tensor {message.name!r} has a bad offset or length")
        span = Span(path, int(offset), int(length))
        if span.offset + span.length > path.stat().st_size:
            raise GraphoptError(f"the weights file {location} is truncated at {message.name!r}")
        return span

    def _resolve(self, location: str) -> Path:
        if location not in self.files:
            self.files[location] = self._checked(location)
        return self.files[location]

    def _checked(self, location: str) -> Path:
        if not isinstance(location, str) or not location or "\0" in location:
            raise GraphoptError("an external tensor has no usable location")
        # Unlike Path.resolve, this doesn't raise on a loop of links.
        paths = [Path(os.path.realpath(home / location)) for home in self.homes]
        path = next((path for path in paths if path.exists()), paths[0])
        if not any(path.is_relative_to(home) for home in self.homes):
            raise GraphoptError(f"the weights file {location} is outside the model's folder")
        if not path.is_file():
            raise GraphoptError(f"the weights file {location} is missing")
        refuse_placeholder(path, f"the weights file {location}")
        return path


def embed_unparsed_data(model: Model, locate: Locate) -> None:
    """Functions and sparse tensors are written as they were read, so they must hold their data."""
    for holder in _unparsed(model):
        for message in filter(is_in_a_file, tensors_in(holder)):
            message.raw_data = b"".join(Reader(model, locate).tensor(message).chunks())
            message.ClearField("data_location")
            message.ClearField("external_data")


def _unparsed(model: Model) -> Iterator[Any]:
    yield from model.header.functions
    for graph in model.graphs():
        yield from graph.sparse.values()
        attributes = (given for node in graph.nodes for given in node.attrs.values())
        yield from (given for given in attributes if isinstance(given, AttributeProto))
