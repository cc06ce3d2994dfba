"""Values, nodes and graphs. A value knows its producer and its users; passes edit by rewriter."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from graphopt.errors import GraphoptError
from graphopt.ir import dtypes
from graphopt.ir.dims import Shape
from graphopt.ir.proto import (
    GraphProto,
    ModelProto,
    NodeProto,
    SparseTensorProto,
    TypeProto,
    ValueInfoProto,
)
from graphopt.ir.tensor import Array, Tensor

_SINK = "graphopt.Outputs"
WIDE = 32  # operands from which going through all of them for the sake of one is too slow


class Annotation(NamedTuple):
    """Says how a value is quantized."""

    place: int  # among those of its graph
    parameters: tuple[tuple[str, Value | str], ...]  # text is a name that the file lacks


@dataclass(eq=False, slots=True)
class Value:
    """A named result. Subgraphs use the values of enclosing graphs directly."""

    name: str
    graph: Graph
    dtype: int = dtypes.UNKNOWN
    producer: Node | None = None
    uses: dict[Node, int] = field(default_factory=dict)  # how many inputs of each user read it
    tensor: Tensor | None = None  # set for constants alone
    default: Tensor | None = None  # of a variable, or an input that callers may leave out
    pinned: bool = False  # it is known by its name: no rule may replace it or look through it
    protected: bool = False  # a weight that metadata names: no rule may fold it or make it go
    declared: ValueInfoProto | None = None  # what the file says; not to be trusted
    annotations: tuple[Annotation, ...] = ()
    # What has been proved, besides the element type:
    shape: Shape | None = None
    elements: Array | None = None  # the Dims that a small integer tensor holds
    container: TypeProto | None = None  # the type of a sequence, map or optional

    def __repr__(self) -> str:
        return f"Value({self.name!r})"

    def hold(self, tensor: Tensor) -> None:
        """Make this value a constant."""
        self.tensor, self.dtype, self.shape = tensor, tensor.dtype, tensor.shape

    @property
    def rank(self) -> int | None:
        return None if self.shape is None else len(self.shape)

    @property
    def array(self) -> Array | None:
        """The numbers of a constant. This reads a weight from disk, so ask last."""
        return None if self.tensor is None else self.tensor.numpy()

    @property
    def scalar(self) -> Any:
        """The number in a constant of one element and any rank, else None."""
        tensor = self.tensor
        if tensor is None or tensor.size != 1 or tensor.dtype not in dtypes.NATIVE:
            return None
        return tensor.numpy().item()

    @property
    def is_output(self) -> bool:
        return self.graph.sink in self.uses

    @property
    def only_user(self) -> Node | None:
        """The one node that reads this value, unless it is also an output."""
        if len(self.uses) != 1 or self.pinned:
            return None
        user = next(iter(self.uses))
        return None if user.is_sink else user

    def made_by(self, *ops: str) -> Node | None:
        node = self.producer
        usable = node is not None and node.op in ops and not (self.pinned or node.suspect)
        return node if usable else None

    def only_made_by(self, *ops: str) -> Node | None:
        """As `made_by`, if the producer would die with its one user in the same graph."""
        node = self.made_by(*ops)
        user = node and self.only_user
        return node if user is not None and user.graph is self.graph else None

    def behind(self, *ops: str) -> Value:
        """What a run of such operators starts from, by their first inputs."""
        value = self
        while (node := value.made_by(*ops)) is not None:
            value = node.inputs[0]
        return value


@dataclass(eq=False, slots=True)
class Node:
    """One operator. Outside the default domain, `op` starts with the domain: `vendor.Relu`."""

    graph: Graph
    op_type: str
    attrs: dict[str, Any]  # numbers, str, Tensor, Graph, tuples of them, or an AttributeProto
    domain: str = ""
    name: str = ""
    op: str = field(init=False)
    subgraphs: tuple[Graph, ...] = field(init=False)
    inputs: list[Value] = field(default_factory=list)  # an omitted input is ABSENT
    outputs: list[Value] = field(default_factory=list)  # an omitted output has the name ""
    position: int = 0  # never below the position of a node that this one depends on
    alive: bool = True
    must_fail: bool = False  # its inputs prove that it can't run, as in an untaken branch
    suspect: bool = False  # it must fail or is malformed, so rules leave it alone
    source: NodeProto | None = None  # the message that it was read from
    notes: NodeProto | None = None  # the message with its doc string and metadata
    _places: dict[Value, list[int]] | None = None  # made when first asked for
    _last_used: int = 0  # the place of the output that was last found in use

    def __post_init__(self) -> None:
        is_standard = self.domain in ("", "ai.onnx")
        self.op = self.op_type if is_standard else f"{self.domain}.{self.op_type}"
        subgraphs: list[Graph] = []
        for attr in self.attrs.values():
            for item in attr if isinstance(attr, tuple) else (attr,):
                if not isinstance(item, Graph):
                    break
                subgraphs.append(item)
                item.owner, item.parent = self, self.graph
        self.subgraphs = tuple(subgraphs)

    def __repr__(self) -> str:
        return f"Node({self.op} -> {', '.join(value.name for value in self.outputs)})"

    @property
    def output(self) -> Value:
        return self.outputs[0]

    @property
    def label(self) -> str:
        """How messages name this node."""
        return self.name or next((value.name for value in self.outputs if value.name), self.op)

    @property
    def is_sink(self) -> bool:
        return self is self.graph.sink

    @property
    def is_unused(self) -> bool:
        # Going on from the last find keeps it cheap to ask each time that an output loses a user.
        outputs = self.outputs
        for step in range(len(outputs)):
            place = (self._last_used + step) % len(outputs)
            if outputs[place].uses or outputs[place].pinned:
                self._last_used = place
                return False
        return True

    @property
    def is_wide(self) -> bool:
        return len(self.inputs) + len(self.outputs) >= WIDE

    def input(self, index: int) -> Value | None:
        given = index < len(self.inputs) and self.inputs[index] is not ABSENT
        return self.inputs[index] if given else None

    def connect(self, inputs: Iterable[Value]) -> None:
        """Set all inputs. This and `substitute` are what keeps `uses` right."""
        for value in self.inputs:
            if value is not ABSENT:
                value.uses[self] -= 1
                if not value.uses[self]:
                    del value.uses[self]
        self.inputs, self._places = list(inputs), None
        for value in self.inputs:
            if value is not ABSENT:
                value.uses[self] = value.uses.get(self, 0) + 1

    def places(self, value: Value) -> list[int]:
        """Which of the inputs `value` is."""
        if self._places is None:
            self._places = {}
            for place, given in enumerate(self.inputs):
                self._places.setdefault(given, []).append(place)
        return self._places.get(value, [])

    def substitute(self, old: Value, new: Value) -> None:
        """Read `new` wherever `old` is read."""
        if not self.is_wide or old is new or self not in old.uses:
            self.connect([new if value is old else value for value in self.inputs])
            return
        moved = self.places(old)
        assert self._places is not None
        for place in moved:
            self.inputs[place] = new
        self._places.setdefault(new, []).extend(self._places.pop(old))
        del old.uses[self]
        if new is not ABSENT:
            new.uses[self] = new.uses.get(self, 0) + len(moved)

    def add_output(self, name: str) -> Value:
        value = Value(name, self.graph)
        value.producer = self
        self.outputs.append(value)
        return value

    def reads(self) -> list[Value]:
        """The inputs, and the outer values that the subgraphs use."""
        if not self.subgraphs:
            return self.inputs
        return [*self.inputs, *(value for graph in self.subgraphs for value in graph.captures())]


class Graph:
    """`nodes` and `initializers` are ordered sets. Edits append; `sort` restores the order."""

    def __init__(self, name: str, parent: Graph | None = None) -> None:
        self.name = name
        self.parent = parent
        self.owner: Node | None = None
        self.inputs: list[Value] = []
        self.initializers: dict[Value, None] = {}
        self.sparse: dict[Value, SparseTensorProto] = {}
        self.nodes: dict[Node, None] = {}
        # The outputs are the inputs of this node, so that they count as uses.
        self.sink = Node(self, _SINK, {})
        self.declared_outputs: dict[str, ValueInfoProto] = {}
        self.notes: GraphProto | None = None  # doc string and metadata

    @property
    def outputs(self) -> Sequence[Value]:
        return self.sink.inputs

    def values(self) -> Iterator[Value]:
        """Each value that this graph itself defines."""
        yield from {**dict.fromkeys(self.inputs), **self.initializers, **self.sparse}
        yield from (value for node in self.nodes for value in node.outputs if value.name)

    def graphs(self) -> Iterator[Graph]:
        """This graph and all that are nested in it."""
        yield self
        for node in [node for node in self.nodes if node.subgraphs]:
            for graph in node.subgraphs:
                yield from graph.graphs()

    def walk(self) -> Iterator[Node]:
        """The nodes of this graph and of all nested ones."""
        return (node for graph in self.graphs() for node in graph.nodes)

    def scopes(self) -> list[Graph]:
        """This graph and those around it, from the inside out."""
        return [self] if self.parent is None else [self, *self.parent.scopes()]

    def sees(self, other: Graph) -> bool:
        """Whether nodes of this graph may use the values of `other`."""
        return other in self.scopes()

    def captures(self) -> list[Value]:
        """The values of enclosing graphs that this one uses, at any depth."""
        read = (value for node in (*self.nodes, self.sink) for value in node.reads())
        return list({v: None for v in read if v.graph is not self and v is not ABSENT})

    def sort(self) -> None:
        """Put producers before their users, and keep the order otherwise."""
        done: dict[Node, None] = {}
        for first in sorted(self.nodes, key=lambda node: node.position):
            path = {first: iter(first.reads())}
            while path:
                node = next(reversed(path))
                for value in path[node]:
                    maker = value.producer
                    if maker is None or maker in done or maker.graph is not self:
                        continue
                    if maker in path:
                        raise GraphoptError(f"the graph has a cycle through {value.name!r}")
                    path[maker] = iter(maker.reads())
                    break
                else:
                    done[path.popitem()[0]] = None
        self.nodes = done


ABSENT = Value("", Graph(""))


@dataclass
class Training:
    """One `training_info`. Bindings map a variable's name to the name of a graph output."""

    algorithm: Graph | None  # reads the main graph's values as a subgraph does
    initialization: Graph | None
    update_binding: dict[str, str]
    initialization_binding: dict[str, str]


@dataclass(eq=False)
class Model:
    graph: Graph
    header: ModelProto  # all but the graph and training_info: opsets, metadata, functions
    training: list[Training] = field(default_factory=list)
    weight_files: frozenset[Path] = frozenset()  # if it came with any, it is written with one
    from_paddle: bool = False
    scales: set[Value] = field(default_factory=set)  # pinned only because annotations name them
    names: Counter[str] = field(default_factory=Counter)  # values that ever had each name
    _suffixes: Counter[str] = field(default_factory=Counter)

    @property
    def opsets(self) -> dict[str, int]:
        imports = self.header.opset_import
        return {"" if each.domain == "ai.onnx" else each.domain: each.version for each in imports}

    @property
    def opset(self) -> int:
        return self.opsets.get("", 0)

    def roots(self) -> list[Graph]:
        """The main graph, then the graphs of `training_info`."""
        pairs = ((info.algorithm, info.initialization) for info in self.training)
        return [self.graph, *(graph for pair in pairs for graph in pair if graph is not None)]

    def graphs(self) -> Iterator[Graph]:
        return (graph for root in self.roots() for graph in root.graphs())

    def walk(self) -> Iterator[Node]:
        return (node for root in self.roots() for node in root.walk())

    def values(self) -> Iterator[Value]:
        return (value for graph in self.graphs() for value in graph.values())

    def nodes_of(self, *ops: str) -> list[Node]:
        """By position, so those of a subgraph come before their owner."""
        return sorted((node for node in self.walk() if node.op in ops), key=lambda n: n.position)

    def metadata(self, key: str) -> str | None:
        return next((e.value for e in self.header.metadata_props if e.key == key), None)

    def set_metadata(self, key: str, value: str) -> None:
        entries = self.header.metadata_props
        entry = next((e for e in entries if e.key == key), None) or entries.add(key=key)
        entry.value = value

    def fresh_name(self, stem: str) -> str:
        """A name that no value of this model has or had."""
        name = stem
        while name in self.names:
            self._suffixes[stem] += 1
            name = f"{stem}_{self._suffixes[stem]}"
        self.names[name] = 1
        return name

    def sort(self) -> None:
        """Sort each graph and number the nodes, those of a subgraph before their owner."""
        position = 0
        for root in self.roots():
            position = _sort_and_number(root, position)


def _sort_and_number(graph: Graph, position: int) -> int:
    graph.sort()
    for node in (*graph.nodes, graph.sink):
        for subgraph in node.subgraphs:
            position = _sort_and_number(subgraph, position)
        position += 1
        node.position = position
    return position
