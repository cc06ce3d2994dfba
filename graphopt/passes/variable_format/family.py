"""A family is a tensor with all its copies in other layouts, and the nodes that read them."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from graphopt.ir import facts
from graphopt.ir.dims import Shape
from graphopt.ir.facts import Trait
from graphopt.ir.graph import Graph, Model, Node, Value
from graphopt.passes.variable_format.layouts import Layout, layout_of, order, route, shape_of

# An Identity changes no layout, and an output may need it for its name.
_CONVERTERS = frozenset({"Transpose", *facts.ops_with(Trait.VIEW)}) - {"Identity"}

# A subgraph, or None for the main graph and the training graphs, which run as one.
Scope = Graph | None


class Use(NamedTuple):
    value: Value
    node: Node
    place: int  # among the node's inputs
    home: Graph  # where a conversion for this use belongs


class Step(NamedTuple):
    home: Graph
    source: Layout
    target: Layout


class Family:
    def __init__(self, root: Value, scope: Scope) -> None:
        self.root, self.shape = root, shape_of(root)
        self.layouts: dict[Value, Layout] = {root: layout_of(self.shape)}
        self.converters: list[Node] = []
        self.uses: list[Use] = []
        self.shape_readers: list[Node] = []
        members = [root]
        for value in members:
            for user in value.uses:
                home = _home_of(user, scope)
                if home is None:
                    continue
                if user.graph is home and user.inputs[0] is value and converts(user):
                    self.layouts[user.output] = _layout_after(user, self.layouts[value])
                    self.converters.append(user)
                    members.append(user.output)
                elif user.op == "Shape" and user.graph is home and not user.output.pinned:
                    self.shape_readers.append(user)
                else:
                    places = (place for place, given in enumerate(user.inputs) if given is value)
                    self.uses += [Use(value, user, place, home) for place in places]


def scope_of(graph: Graph) -> Scope:
    return None if graph.owner is None else graph


def root_of(value: Value, scope: Scope) -> Value:
    """The value that `value` is a copy of, in whatever layout."""
    while (node := value.producer) and scope_of(node.graph) is scope and converts(node):
        value = node.inputs[0]
    return value


def roots(model: Model) -> Iterator[tuple[Value, Scope]]:
    """The families that have a converter, other than the small vectors of shape arithmetic."""
    found: dict[tuple[Value, Scope], None] = {}
    for node in model.walk():
        if node.op in _CONVERTERS and converts(node):
            data, scope = node.inputs[0], scope_of(node.graph)
            made = data.producer
            first = made is None or scope_of(made.graph) is not scope or not converts(made)
            if first and (node.op == "Transpose" or node.output.elements is None):
                found[data, scope] = None
    return iter(found)


def converts(node: Node) -> bool:
    """Whether the node does nothing but change the layout of its first input."""
    if node.op not in _CONVERTERS or node.suspect or node.output.pinned:
        return False
    before, after = node.inputs[0].shape, node.output.shape
    if before is None or after is None:
        return False
    if node.op != "Transpose":
        return [size for size in before if size != 1] == [size for size in after if size != 1]
    perm = facts.permutation(node) or ()
    units_agree = [before[axis] == 1 for axis in perm] == [size == 1 for size in after]
    return units_agree and not _transposes_keys(node, perm)


def plan(
    made: Layout, wanted: Iterable[tuple[Graph, Layout]], shape: Shape, main: Graph
) -> list[Step]:
    """The conversions that give each graph its layouts, with the data reordered least often."""

    def priority(demand: tuple[Graph, Layout]) -> tuple[bool, bool, list[int]]:
        home, layout = demand
        return home is not main, len(layout) != len(made), [-1 if a is None else a for a in layout]

    steps: list[Step] = []
    for home, layout in sorted(wanted, key=priority):
        at_hand = [made, *(step.target for step in steps if step.home in (home, main))]
        if layout not in at_hand:
            source = next((each for each in at_hand if order(each) == order(layout)), made)
            hops = route(source, layout, shape)
            steps += [Step(home, start, end) for start, end in hops if end not in at_hand]
    return steps


def shape_nodes(made: Layout, read: Layout) -> int:
    """How many nodes turn the shape of one layout into that of another."""
    return 0 if made == read else 1 + (None in read and None not in made)


def _home_of(user: Node, scope: Scope) -> Graph | None:
    """The graph of the scope that holds `user`, at any depth."""
    graph = user.graph
    while graph is not scope and graph.owner is not None:
        graph = graph.owner.graph
    return graph if scope_of(graph) is scope else None


def _layout_after(converter: Node, layout: Layout) -> Layout:
    if converter.op == "Transpose":
        return tuple(layout[axis] for axis in facts.permutation(converter) or ())
    axes = iter(order(layout))
    return tuple(None if size == 1 else next(axes) for size in shape_of(converter.output))


def _transposes_keys(transpose: Node, perm: tuple[int, ...]) -> bool:
    """Attention's Q @ K.T: runtimes fold this one into the MatMul, and fusions look for it."""
    if perm != (0, 1, 3, 2):
        return False
    keys = transpose.output
    user = keys.only_user
    if user is not None and user.op in ("Mul", "Div"):
        keys, user = user.output, user.output.only_user
    is_product = user is not None and user.op == "MatMul" and user.inputs[1] is keys
    return is_product and transpose.inputs[0].producer is not None
