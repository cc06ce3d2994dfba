"""A model as text, one node a line."""

from collections.abc import Iterator
from difflib import get_close_matches

from graphopt.errors import GraphoptError
from graphopt.ir.graph import ABSENT, Graph, Node, Value
from graphopt.review import spelling
from graphopt.review.loading import Subject

_INDENT = "  "


def whole(subject: Subject) -> Iterator[str]:
    yield from (f"{label}: {text}" for label, text in spelling.header(subject.model).items())
    listing = _Listing(subject)
    for title, graph in subject.roots.items():
        yield ""
        yield from listing.graph(graph, title, "")


def around(subject: Subject, name: str, depth: int) -> Iterator[str]:
    """The nodes up to `depth` steps before and after each node or value of that name."""
    values = [value for graph in subject.graphs() for value in graph.values()]
    named = [value for value in values if value.name == name]
    centre = {node for node in subject.nodes() if name and node.name == name}
    if not named and not centre:
        close = get_close_matches(name, [value.name for value in values], 3)
        hint = f"; did you mean {' or '.join(map(repr, close))}?" if close else ""
        raise GraphoptError(f"no node or value is named {name!r}{hint}")
    centre |= {value.producer for value in named if value.producer is not None}
    before = after = centre
    nodes = set(centre)
    for step in range(depth):
        before = {value.producer for node in before for value in node.inputs if value.producer}
        results = [*(named if step == 0 else ()), *(v for node in after for v in node.outputs)]
        after = {user for value in results for user in value.uses if not user.is_sink}
        nodes |= before | after
    shown = {*named, *(value for node in nodes for value in (*node.inputs, *node.outputs))}
    listing = _Listing(subject, (nodes, shown))
    for title, graph in subject.roots.items():
        yield from listing.graph(graph, title, "")


class _Listing:
    """A weight stands before its first user, so the order of initializers doesn't show."""

    def __init__(self, subject: Subject, only: tuple[set[Node], set[Value]] | None = None) -> None:
        self.subject, self.only = subject, only
        self.listed: set[Value] = set()

    def graph(self, graph: Graph, title: str, indent: str) -> Iterator[str]:
        body = list(self._body(graph, indent + _INDENT))
        if body or self.only is None:
            yield f"{indent}{title} {{"
            yield from body
            yield f"{indent}}}"

    def _body(self, graph: Graph, indent: str) -> Iterator[str]:
        for value in filter(self._shows, graph.inputs):
            self.listed.add(value)
            default = self.subject.data(value) and spelling.weight_content(self.subject, value)
            line = f"{indent}input {_typed(value.name, spelling.input_type(value))}"
            yield f"{line} = {default}" if default else line
        for node in graph.nodes:
            if not (node.op == "Constant" and node.outputs and self.subject.data(node.output)):
                yield from self._node(node, indent)
        rest = [v for v in graph.values() if v not in self.listed and self.subject.data(v)]
        yield from self._weights(sorted(rest, key=lambda value: value.name), graph, indent)
        for value in filter(self._shows, graph.outputs):
            yield f"{indent}output {_typed(value.name, spelling.output_type(graph, value))}"

    def _node(self, node: Node, indent: str) -> Iterator[str]:
        nested = [
            line
            for name, graph in spelling.subgraphs(node)
            for line in self.graph(graph, name, indent + _INDENT)
        ]
        if not (self.only is None or nested or node in self.only[0]):
            return
        yield from self._weights(node.reads(), node.graph, indent)
        outputs = [v.name and _typed(v.name, spelling.proved_type(v)) for v in node.outputs]
        inputs = [value.name for value in node.inputs]
        line = indent + spelling.equation(outputs, spelling.operator_of(node), inputs)
        # Most exporters name a value after its node, and then once is enough.
        implied = not node.name or any(str(node.name) in value.name for value in node.outputs)
        yield line if implied else f"{line}  # {node.name}"
        yield from nested

    def _weights(self, values: list[Value], graph: Graph, indent: str) -> Iterator[str]:
        subject = self.subject
        for value in values:
            due = value.graph is graph and value not in self.listed and self._shows(value)
            if due and subject.data(value):
                self.listed.add(value)
                kind = "constant" if value.producer else "weight"
                described = _typed(value.name, spelling.weight_type(subject, value))
                yield f"{indent}{kind} {described} = {spelling.weight_content(subject, value)}"

    def _shows(self, value: Value) -> bool:
        return value is not ABSENT and (self.only is None or value in self.only[1])


def _typed(name: str, type_text: str) -> str:
    return name if type_text == "?" else f"{name}: {type_text}"
