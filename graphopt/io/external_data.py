"""Finds the data of a tensor that is stored outside its message."""

from pathlib import Path

from graphopt.errors import GraphoptError
from graphopt.io.impostors import refuse_impostor
from graphopt.ir.proto import TensorProto
from graphopt.ir.tensor import Span, Tensor

# The key that marks data left in the model's own file. The random part keeps files from using it.
OWN_FILE = "graphopt.span.5c1e0b7f"


class Locator:
    def __init__(self, model_path: Path) -> None:
        self.model_path = model_path.absolute()
        self.files: dict[str, Path] = {}  # the external files met so far, by location

    def __call__(self, message: TensorProto) -> Span:
        entries = {entry.key: entry.value for entry in message.external_data}
        location = entries.get("location", "")
        path = self.model_path.resolve() if OWN_FILE in entries else self._resolve(location)
        needed = Tensor(message.data_type, tuple(message.dims)).nbytes
        numbers = entries.get("offset", "0"), entries.get("length", str(needed))
        if not all(text.isascii() and text.isdigit() and len(text) < 20 for text in numbers):
            raise GraphoptError(f"the tensor {message.name!r} has a bad offset or length")
        span = Span(path, *map(int, numbers))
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
        # A hub cache links a model and its weights into one folder of blobs.
        homes = self.model_path.parent.resolve(), self.model_path.resolve().parent
        paths = [(home / location).resolve() for home in homes]
        path = next((path for path in paths if path.exists()), paths[0])
        if not any(path.is_relative_to(home) for home in homes):
            raise GraphoptError(f"the weights file {location} is outside the model's folder")
        if not path.is_file():
            raise GraphoptError(f"the weights file {location} is missing")
        refuse_impostor(path, f"the weights file {location}")
        return path
