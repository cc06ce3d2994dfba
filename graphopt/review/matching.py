"""Pairs the nodes, weights and inputs of two models by structure, in near-linear time.

Sure pairs come first, and each pair proposes its neighbours. The early steps use no interior
name and no order, so two models that differ in nothing else are paired completely.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator
from enum import IntEnum

from graphopt.ir.graph import ABSENT, Graph, Node, Value
from graphopt.review import spelling
from graphopt.review.loading import Subject


class Likeness(IntEnum):
    """What a pair must share. Each level includes those below it."""

    ROLE = 0  # both are nodes, or weights, or inputs
    OPERATOR = 1
    FORM = 2  # attributes, and the types of the weights read
    NUMBERS = 3  # the contents of those weights


class Vertex:
    """A node, a weight, an input, or the outputs of a subgraph."""

    __slots__ = ("ancestry", "item", "keys", "label", "mate", "role", "sources", "users")

    def __init__(self, role: str, item: Node | Value, label: tuple[str, str, str]) -> None:
        self.role, self.item, self.label = role, item, label  # operator, form, numbers
        self.sources: list[Source] = []
        self.users: list[tuple[Vertex, int]] = []  # each with the place where it reads this one
        self.mate: Vertex | None = None
        self.keys: tuple[int, ...] = ()  # by Likeness
        self.ancestry = (0, 0)  # hashes of all that leads here: of the operators, and of everything

    @property
    def name(self) -> str:
        item = self.item
        return item.name if isinstance(item, Value) else "\0".join(v.name for v in item.outputs)

    def read(self, sources: list["Source"]) -> None:
        self.sources = sources
        given = [(place, source[0]) for place, source in enumerate(sources) if source is not None]
        for place, vertex in given:
            vertex.users.append((self, place))
        op, form, numbers = self.label
        weights = [vertex.label for _, vertex in given if vertex.role == "weight"]
        formed = hash((op, form, *(label[1] for label in weights)))
        exact = hash((formed, numbers, *(label[2] for label in weights)))
        self.keys = hash(self.role), hash((self.role, op)), formed, exact
        past = [source and (source[0].ancestry, source[1]) for source in sources]
        operators = hash((op, *(each and (each[0][0], each[1]) for each in past)))
        self.ancestry = operators, hash((exact, *past))


Source = tuple[Vertex, int] | None  # a vertex and which of its outputs; None if omitted
Pair = tuple[Vertex, Vertex]


class Side:
    """One model's vertices, each after its sources."""

    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        self.vertices: list[Vertex] = []
        self.origin: dict[Value, tuple[Vertex, int]] = {}
        self.ends: dict[Graph, Vertex] = {}
        for title, graph in subject.roots.items():
            self._add_graph(graph, has_named_ports(title))

    def unpaired(self) -> Iterator[Vertex]:
        return (vertex for vertex in self.vertices if vertex.mate is None)

    def _add_graph(self, graph: Graph, named: bool = False) -> None:
        for place, value in enumerate(graph.inputs):
            self._add("input", value, ("input", "", value.name if named else str(place)), [])
        for value in (*graph.initializers, *graph.sparse):
            if value not in self.origin:
                self._add_weight(value)
        for node in graph.nodes:
            if node.op == "Constant" and node.outputs and self.subject.data(node.output):
                self._add_weight(node.output)
                continue
            nested = spelling.subgraphs(node)
            for _, inner in nested:
                self._add_graph(inner)
            form = spelling.operator_of(node) + "".join(f" {name}" for name, _ in nested)
            ends: list[Source] = [(self.ends[inner], 0) for _, inner in nested]
            made = _without_trailing([bool(value.name) for value in node.outputs])
            sources = [*ends, *self._sources(node)]
            self._add("node", node, (node.op, f"{form} {made}", ""), sources)
        sources = self._sources(graph.sink) if graph.owner else []
        self.ends[graph] = self._add("end", graph.sink, ("end", "", ""), sources)

    def _add_weight(self, value: Value) -> None:
        form = spelling.weight_type(self.subject, value)
        self._add("weight", value, ("", form, spelling.weight_content(self.subject, value)), [])

    def _sources(self, node: Node) -> list[Source]:
        given = _without_trailing([value is not ABSENT for value in node.inputs])
        return [self.origin.get(value) for value in node.inputs[: len(given)]]

    def _add(
        self, role: str, item: Node | Value, label: tuple[str, str, str], sources: list[Source]
    ) -> Vertex:
        vertex = Vertex(role, item, label)
        vertex.read(sources)
        self.vertices.append(vertex)
        for index, value in enumerate(item.outputs if isinstance(item, Node) else [item]):
            self.origin[value] = vertex, index
        return vertex


def _without_trailing(present: list[bool]) -> list[bool]:
    while present and not present[-1]:
        present.pop()
    return present


def has_named_ports(title: str) -> bool:
    """The parameters of a function, like those of a subgraph, are known by their places."""
    return not title.startswith("function")


def pair_ports(
    title: str, old: Iterable[Value], new: Iterable[Value]
) -> list[tuple[Value | None, Value | None]]:
    """Inputs or outputs: by name, then as many of the rest as both have, in order."""
    olds, news = list(old), list(new)
    pairs: list[tuple[Value | None, Value | None]] = []
    if has_named_ports(title):
        by_name = {value.name: value for value in news}
        pairs += [(value, by_name[value.name]) for value in olds if value.name in by_name]
        shared = by_name.keys() & {value.name for value in olds}
        olds, news = ([v for v in values if v.name not in shared] for values in (olds, news))
    pairs += zip(olds, news, strict=False)
    return [
        *pairs,
        *((v, None) for v in olds[len(news) :]),
        *((None, v) for v in news[len(olds) :]),
    ]


def match(old: Side, new: Side) -> None:
    """Set `mate` on the vertices that correspond."""
    matcher = _Matcher(old, new)
    results: list[Pair] = []
    for title, graph in old.subject.roots.items():
        other = new.subject.roots.get(title)
        if other is not None:
            matcher.join(old.ends[graph], new.ends[other])
            for pair in matcher.ports(title, graph.inputs, other.inputs):
                matcher.bind(*pair)
            results += matcher.ports(title, graph.outputs, other.outputs)

    # Where the operators are wired alike all the way, no weight may pull a node elsewhere.
    matcher.grow(lambda vertex: vertex.ancestry[0], results, forward=False)
    if len(matcher.pairs) == min(len(old.vertices), len(new.vertices)):
        return
    matcher.seed(lambda vertex: vertex.ancestry[1])
    for likeness in (Likeness.NUMBERS, Likeness.FORM, Likeness.OPERATOR):
        matcher.spread(likeness, results)
    matcher.pair_leftovers()
    matcher.grow(_key(Likeness.ROLE), results)


Key = Callable[[Vertex], Hashable]


def _key(likeness: Likeness) -> Key:
    return lambda vertex: vertex.keys[likeness]


class _Matcher:
    def __init__(self, old: Side, new: Side) -> None:
        self.old, self.new = old, new
        self.pairs: list[Pair] = []

    def ports(self, title: str, old: Iterable[Value], new: Iterable[Value]) -> list[Pair]:
        pairs = pair_ports(title, old, new)
        return [(self.old.origin[a][0], self.new.origin[b][0]) for a, b in pairs if a and b]

    def join(self, a: Vertex, b: Vertex) -> bool:
        """Pair these if both are free. An input is not chosen: it goes by its name or place."""
        if a.mate is not None or b.mate is not None or a.role != b.role or a.role == "input":
            return False
        if a.role == "end" and a.users and b.users:
            for mine, theirs in zip(a.item.graph.inputs, b.item.graph.inputs, strict=False):
                self.bind(self.old.origin[mine][0], self.new.origin[theirs][0])
        self.bind(a, b)
        return True

    def bind(self, a: Vertex, b: Vertex) -> None:
        a.mate, b.mate = b, a
        self.pairs.append((a, b))

    def spread(self, likeness: Likeness, results: list[Pair]) -> None:
        key = _key(likeness)
        if likeness == Likeness.NUMBERS:
            self.seed(key)
        self.grow(key, results)
        if likeness == Likeness.FORM:
            self.seed(lambda vertex: (key(vertex), vertex.name))
            self.seed(key)
            self.grow(key, results)

    def seed(self, key: Key) -> None:
        """Pair the nodes whose key no other has. A weight follows its users."""
        olds, news = (
            _unique((key(vertex), vertex) for vertex in side.unpaired() if vertex.role == "node")
            for side in (self.old, self.new)
        )
        for shared, vertex in olds.items():
            if shared in news:
                self.join(vertex, news[shared])

    def grow(self, key: Key, proposed: list[Pair], forward: bool = True, start: int = 0) -> None:
        """From each pair, pair the sources in the same places, and the users that stand out."""
        for a, b in proposed:
            if key(a) == key(b):
                self.join(a, b)
        behind = ahead = start
        while behind < len(self.pairs) or (forward and ahead < len(self.pairs)):
            # A place has one source but many users, so going back is the surer step.
            if behind < len(self.pairs):
                a, b = self.pairs[behind]
                behind += 1
                for mine, theirs in zip(a.sources, b.sources, strict=False):
                    if mine and theirs and key(mine[0]) == key(theirs[0]):
                        self.join(mine[0], theirs[0])
                continue
            olds, news = (
                _unique(((key(user), place), user) for user, place in v.users if user.mate is None)
                for v in self.pairs[ahead]
            )
            ahead += 1
            for shared, user in olds.items():
                if shared in news:
                    self.join(user, news[shared])

    def pair_leftovers(self) -> None:
        """What no neighbour leads to: dead code, unused weights, runs between two changes."""
        colours = _colours(self.old) | _colours(self.new)
        form = _key(Likeness.FORM)
        self._pair_in_order(colours.get, colours.get)
        self._pair_in_order(lambda vertex: vertex.ancestry[1], form)
        self._pair_in_order(lambda vertex: (vertex.role, vertex.name), form)
        self._pair_in_order(_key(Likeness.NUMBERS), form)

    def _pair_in_order(self, key: Key, neighbours: Key) -> None:
        waiting: dict[Hashable, list[Vertex]] = {}
        for vertex in self.new.unpaired():
            waiting.setdefault(key(vertex), []).append(vertex)
        for vertex in reversed(list(self.old.unpaired())):
            # A used weight, or the end of a subgraph, follows its node.
            if vertex.mate or vertex.role == "input" or (vertex.users and vertex.role != "node"):
                continue
            candidates, start = waiting.get(key(vertex), []), len(self.pairs)
            while candidates and not self.join(vertex, candidates.pop()):
                pass
            self.grow(neighbours, [], start=start)


def _colours(side: Side) -> dict[Vertex, int]:
    """For each unpaired vertex, a hash of what surrounds it, as far as the nearest pairs."""
    colours = {vertex: vertex.ancestry[1] for vertex in side.unpaired()}

    def colour(vertex: Vertex) -> int:
        return colours[vertex] if vertex.mate is None else hash(frozenset((vertex, vertex.mate)))

    for _ in range(2):
        for vertex in reversed(colours):
            users = sorted((colour(user), place) for user, place in vertex.users)
            colours[vertex] = hash((colours[vertex], *users))
        for vertex in colours:
            sources = (colour(source[0]) for source in vertex.sources if source)
            colours[vertex] = hash((colours[vertex], *sources))
    return colours


def _unique(entries: Iterable[tuple[Hashable, Vertex]]) -> dict[Hashable, Vertex]:
    found: dict[Hashable, Vertex | None] = {}
    for key, vertex in entries:
        found[key] = None if key in found else vertex
    return {key: vertex for key, vertex in found.items() if vertex is not None}
