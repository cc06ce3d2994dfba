"""Reads a model in order to look at it: with its local functions, and even without its weights."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from graphopt.errors import GraphoptError, about
from graphopt.io.external_data import Locator
from graphopt.io.reading import read_proto
from graphopt.io.validity import leave_out
from graphopt.ir.from_proto import Reader, function_as_model, model_from_proto
from graphopt.ir.graph import Graph, Model, Node, Value
from graphopt.ir.proto import ModelProto, TensorProto
from graphopt.ir.shapes import Analysis
from graphopt.ir.tensor import Span, Tensor
from graphopt.paddle import is_paddle
from graphopt.sources import Source, name_of, read_model


class InvalidGraphError(GraphoptError):
    """The file is a model, but its nodes and tensors don't make a graph."""


class AbsentSpan(Span):
    """Data that can't be read. Its path is the location as the model spells it."""


@dataclass
class Subject:
    model: Model
    roots: dict[str, Graph]  # by title: the main graph, those of training_info, the functions
    absent: dict[str, tuple[str, str]] = field(default_factory=dict)  # location -> tensor, cause
    sparse: dict[Value, tuple[Tensor, Tensor]] = field(default_factory=dict)  # values, indices
    proto: ModelProto | None = None  # as the file has it, but for the data of large tensors

    def graphs(self) -> Iterator[Graph]:
        return (graph for root in self.roots.values() for graph in root.graphs())

    def nodes(self) -> Iterator[Node]:
        return (node for graph in self.graphs() for node in graph.nodes)

    def weights(self) -> Iterator[tuple[Value, Tensor]]:
        """Initializers and the results of Constant nodes; of a sparse one, the stored values."""
        for graph in self.graphs():
            for value in graph.values():
                if (tensor := self.data(value)) is not None:
                    yield value, tensor

    def data(self, value: Value) -> Tensor | None:
        return self.sparse[value][0] if value in self.sparse else value.tensor or value.default

    def infer_shapes(self) -> None:
        for value, tensor in self.weights():
            if is_absent(tensor) and value.tensor is not None:
                value.tensor, value.default = None, tensor
        # Only an absent tensor in an attribute can still be asked for; later shapes stay unknown.
        with suppress(*((OSError, GraphoptError) if self.absent else ())):
            Analysis(self.model).run()


def is_absent(tensor: Tensor) -> bool:
    return isinstance(tensor.span, AbsentSpan)


def load(source: Source, external_data: bool = True) -> Subject:
    """Without `external_data`, every tensor that is in another file counts as absent."""
    with about(name_of(source)):
        if not isinstance(source, ModelProto) and is_paddle(Path(source)):
            model = read_model(source)
            return Subject(model, _titled_roots(model))
        proto = source if isinstance(source, ModelProto) else read_proto(Path(source))
    locate = _ForgivingLocator(source, external_data)
    try:
        with about(name_of(source)):
            return _assemble(proto, locate)
    except GraphoptError as error:
        raise InvalidGraphError(str(error)) from error


def load_whole(source: Source) -> Subject:
    """Absent weights are an error."""
    subject = load(source)
    for _, cause in subject.absent.values():
        raise GraphoptError(f"{name_of(source)}: {cause}")
    return subject


class _ForgivingLocator:
    def __init__(self, source: Source, external_data: bool) -> None:
        self.strict = None if isinstance(source, ModelProto) else Locator(Path(source))
        self.external_data = external_data
        self.absent: dict[str, tuple[str, str]] = {}

    def __call__(self, message: TensorProto) -> Span:
        entries = {entry.key: entry.value for entry in message.external_data}
        location = str(entries.get("location", ""))
        cause = f"the weights file {location} can't be found without the model's path"
        inline = message.data_location != TensorProto.EXTERNAL
        if self.strict is not None and (self.external_data or inline):
            try:
                span = self.strict(message)
                leave_out(message)
                return span
            except (GraphoptError, OSError) as error:
                cause = str(error)
        self.absent.setdefault(location, (message.name, cause))
        return AbsentSpan(Path(location), 0, Tensor(message.data_type, tuple(message.dims)).nbytes)


def _assemble(proto: ModelProto, locate: _ForgivingLocator) -> Subject:
    model = model_from_proto(proto, locate)
    subject = Subject(model, _titled_roots(model), locate.absent, proto=proto)
    for function in proto.functions:
        title = f"function {function.domain}.{function.name}"
        title += f":{function.overload}" if function.overload else ""
        subject.roots[title] = function_as_model(function, model, locate).graph
    read = Reader(model, locate).tensor
    for graph in subject.graphs():
        for value, sparse in graph.sparse.items():
            subject.sparse[value] = read(sparse.values), read(sparse.indices)
    if locate.strict is not None:
        model.weight_files = frozenset(locate.strict.files.values())
    return subject


def _titled_roots(model: Model) -> dict[str, Graph]:
    roots = {"graph": model.graph}
    for index, training in enumerate(model.training):
        parts = {"algorithm": training.algorithm, "initialization": training.initialization}
        roots |= {f"training {index} {part}": g for part, g in parts.items() if g is not None}
    return roots
