"""A tensor with all its copies in other layouts, and the nodes that read them."""

from typing import NamedTuple

from graphopt.ir import facts
from graphopt.ir.dims import Shape
from graphopt.ir.graph import Graph, Model, Node, Value
from graphopt.passes.variable_format.fusions import transposes_keys
from graphopt.passes.variable_format.layouts import (
    Layout,
    is_view,
    layout_of,
    order,
    route,
    shape_of,
)

# An Identity changes no layout, and an output may need it for its name.
_CONVERTERS = frozenset({"Transpose", *facts.VIEWS}) - {"Identity"}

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


class Copies:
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
                    self.uses += [Use(value, user, place, home) for place in user.places(value)]

    @property
    def steps(self) -> list[Step]:
        """The conversions as they are now."""
        layouts = self.layouts
        return [Step(n.graph, layouts[n.inputs[0]], layouts[n.output]) for n in self.converters]


def scope_of(graph: Graph) -> Scope:
    return None if graph.owner is None else graph


def root_of(value: Value, scope: Scope) -> Value:
    """The value that `value` is a copy of, in whatever layout."""
    while (node := value.producer) and scope_of(node.graph) is scope and converts(node):
        value = node.inputs[0]
    return value


def before_conversion(value: Value, target: Layout) -> Value | None:
    """The value that `value` is converted from, if that has the layout `target` of `value`."""
    node = value.producer
    if node is None or not converts(node):
        return None
    source = layout_of(shape_of(node.inputs[0]))
    layout = _layout_after(node, source)
    wanted = tuple(None if axis is None else layout[axis] for axis in target)
    return node.inputs[0] if wanted == source else None


def roots(model: Model) -> list[tuple[Value, Scope]]:
    """The tensors that have a copy in another layout."""
    converters = {node: None for node in model.walk() if converts(node)}
    found: dict[tuple[Value, Scope], None] = {}
    for node in converters:
        data, scope = node.inputs[0], scope_of(node.graph)
        if data.producer not in converters or scope_of(data.graph) is not scope:
            found[data, scope] = None
    return list(found)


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
    return units_agree and not transposes_keys(node, perm)


def plan(
    made: Layout, demands: list[tuple[Graph, Layout]], shape: Shape, main: Graph
) -> list[Step]:
    """The conversions that give each graph its layouts, with the data reordered least often."""

    def priority(demand: tuple[Graph, Layout]) -> tuple[bool, int, list[int]]:
        home, layout = demand
        spelled = [-1 if axis is None else axis for axis in layout]
        return home is not main, len(route(made, layout, shape)), spelled

    steps: list[Step] = []
    for home, layout in sorted(demands, key=priority) if len(demands) > 1 else demands:
        at_hand = [made, *(step.target for step in steps if step.home in (home, main))]
        if layout not in at_hand:
            # No Transpose reads another: `simplify` would merge the two.
            sources = [each for each in at_hand if is_view(each, layout, shape)]
            sources = sources or [each for each in at_hand if order(each) == order(made)]
            hops = min((route(source, layout, shape) for source in sources), key=len)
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
