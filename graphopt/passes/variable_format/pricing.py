"""Keeps the cost of all conversions up to date while sites are rearranged on paper."""

from functools import cached_property
from typing import NamedTuple

from graphopt.analysis.sizes import elements
from graphopt.ir import facts
from graphopt.ir.facts import Trait
from graphopt.ir.graph import Graph, Model, Node, Value
from graphopt.ir.target import Target
from graphopt.ir.tensor import LARGE
from graphopt.passes.variable_format.copies import (
    Copies,
    Scope,
    Use,
    plan,
    root_of,
    shape_nodes,
)
from graphopt.passes.variable_format.costs import FREE, Cost, work
from graphopt.passes.variable_format.fusions import fuses
from graphopt.passes.variable_format.layouts import Layout, order, shape_of
from graphopt.passes.variable_format.operators import site_of
from graphopt.passes.variable_format.sites import Arrangement, NoiseSite, Operator, Site
from graphopt.passes.variable_format.state import State, states

Demand = tuple[Graph, Layout, bool]  # where and how a use reads, and whether it gets fused


class Variable(Site):
    """A variable, with the update that has to follow it."""

    keeps_rank = True

    def __init__(self, state: State) -> None:
        self.state = state
        axes = tuple(range(len(shape_of(state.value))))
        # `momentum-inputs` makes an optimizer follow its variable.
        updates = [v for v in state.updates if not _is_optimizer(root_of(v, None).producer)]
        ports = [NoiseSite(value, axes, 0) for value in updates if value.shape is not None]
        super().__init__(len(axes), [*ports, NoiseSite(state.value, axes)])


class Demands:
    """The layout that a tensor is made in, and the ones that it is wanted in."""

    def __init__(self, copies: Copies, main: Graph, is_variable: bool, target: Target) -> None:
        self.copies, self.main = copies, main
        self.made = copies.layouts[copies.root]
        self.uses = [u for u in copies.uses if not (is_variable and _is_optimizer(u.node))]
        self.wanted: dict[Demand, int] = {}  # how many uses have each demand
        self._read = {copies.layouts[node.inputs[0]]: node for node in copies.shape_readers}
        for use in self.uses:
            fused = fuses(copies.root, use.node, target)
            self.count((use.home, copies.layouts[use.value], fused), 1)
        self._untouched = self.made, dict(self.wanted)

    @cached_property
    def size(self) -> int:
        return elements(self.copies.root)

    def count(self, demand: Demand, change: int) -> None:
        self.wanted[demand] = self.wanted.get(demand, 0) + change
        if not self.wanted[demand]:
            del self.wanted[demand]

    def has(self, layout: Layout) -> bool:
        return layout == self.made or any(layout == demand[1] for demand in self.wanted)

    def price(self) -> Cost:
        unmet = [demand for demand in self.wanted if demand[1] != self.made]
        if not unmet and not self._read:
            return FREE
        steps = plan(self.made, [demand[:2] for demand in unmet], self.copies.shape, self.main)
        if (self.made, self.wanted) == self._untouched:
            # Where the graph does better than the plan, leaving it must not look expensive.
            steps = min(steps, self.copies.steps, key=len)
        cost = Cost(broken_fusions=sum(self.wanted[demand] for demand in unmet if demand[2]))
        for home, source, target in steps:
            moved = self.size if order(source) != order(target) else 0
            cost = cost.plus(work(moved, 1, _infers(home, self.main)))
        for layout, reader in self._read.items():
            if all(step.target != layout for step in steps):
                nodes = shape_nodes(self.made, layout)
                cost = cost.plus(work(0, nodes, _infers(reader.graph, self.main)))
        return cost


class PortChange(NamedTuple):
    """A port's change of layout."""

    demands: Demands
    old: Layout
    new: Layout
    user: Node | None  # None if the port makes the tensor


class Prices:
    def __init__(self, model: Model, target: Target) -> None:
        self._main, self._opset, self._target = model.graph, model.opset, target
        self._states = states(model)
        self._demands: dict[tuple[Value, Scope], Demands] = {}
        self._members: dict[Demands, list[tuple[Site, NoiseSite]]] = {}
        self._operators: dict[Node, Operator | None] = {}
        free = (state for state in self._states.values() if state.can_change_format)
        movable = [Variable(state) for state in free if not _is_accumulator(state.value)]
        self._variables = {site.state.value: site for site in movable}
        self._updates = {port.value: (site, port) for site in movable for port in site.ports[:-1]}
        self._costs: dict[Demands, Cost] = {}

    def demands(self, value: Value, scope: Scope) -> Demands:
        if (value, scope) not in self._demands:
            copies = Copies(root_of(value, scope), scope)
            demands = Demands(copies, self._main, copies.root in self._states, self._target)
            self._demands.update({(member, scope): demands for member in copies.layouts})
        return self._demands[value, scope]

    def cost(self, demands: Demands) -> Cost:
        if demands not in self._costs:
            self._costs[demands] = demands.price()
        return self._costs[demands]

    def changes(self, site: Site, arrangement: Arrangement) -> list[PortChange]:
        """Constants that are stored anew cost nothing, so they are left out."""
        found = []
        for port in site.ports:
            if not is_restorable(port.value):
                demands = self.demands(port.value, site.scope)
                old = demands.copies.layouts[port.value]
                user = site.node if isinstance(site, Operator) else port.value.graph.sink
                new = port.arranged(old, arrangement)
                if new != old:
                    found.append(
                        PortChange(demands, old, new, None if port.place is None else user)
                    )
        return found

    def members(self, demands: Demands) -> list[tuple[Site, NoiseSite]]:
        """The sites that make or read a tensor, in any layout."""
        if demands not in self._members:
            root = demands.copies.root
            maker = self._variables.get(root) or self._operator(root.producer)
            found: list[tuple[Site, NoiseSite]] = []
            if maker is not None:
                found += [(maker, port) for port in maker.ports if port.value is root]
            found += filter(None, map(self._reader, demands.uses))
            self._members[demands] = [
                (site, port) for site, port in found if self._is_priced_in(site, port, demands)
            ]
        return self._members[demands]

    def rearrange(self, site: Site, arrangement: Arrangement, changes: list[PortChange]) -> Cost:
        """Rearrange a site. Returns the change of cost."""
        before = {each.demands: self.cost(each.demands) for each in changes}
        self._apply(changes)
        change = FREE
        if isinstance(site, Operator):
            hidden = site.hidden_transposes(arrangement) - site.hidden_transposes(site.unchanged)
            moved = hidden and hidden * elements(site.ports[-1].value)
            change = work(moved, int(site.is_dynamic), _infers(site.node.graph, self._main))
        for demands, cost in before.items():
            change = change.plus(self.cost(demands)).minus(cost)
        return change

    def take_back(self, changes: list[PortChange]) -> None:
        self._apply([PortChange(demands, new, old, user) for demands, old, new, user in changes])

    def _apply(self, changes: list[PortChange]) -> None:
        for demands, old, new, user in changes:
            self._costs.pop(demands, None)
            if user is None:
                demands.made = new
            else:
                fused = fuses(demands.copies.root, user, self._target)
                demands.count((user.graph, old, fused), -1)
                demands.count((user.graph, new, fused), 1)

    def _operator(self, node: Node | None) -> Operator | None:
        if node is not None and node not in self._operators:
            self._operators[node] = site_of(node, self._opset, self._target)
        return None if node is None else self._operators[node]

    def _reader(self, use: Use) -> tuple[Site, NoiseSite] | None:
        if use.node.is_sink:
            return self._updates.get(use.value)
        site = self._operator(use.node)
        if site is None or use.place not in site.port_at:
            return None
        return site, site.port_at[use.place]

    def _is_priced_in(self, site: Site, port: NoiseSite, demands: Demands) -> bool:
        """False for a site in another scope, to which the tensor is a given."""
        in_scope = self._demands.get((port.value, site.scope)) is demands
        return in_scope and not is_restorable(port.value)


def is_restorable(value: Value) -> bool:
    """Whether a constant can be stored in another layout without making the file larger."""
    tensor = value.tensor
    if tensor is None or value.protected or value.pinned:
        return False
    return len(value.uses) == 1 or tensor.nbytes < LARGE


def _is_optimizer(node: Node | None) -> bool:
    return node is not None and Trait.OPTIMIZER in facts.traits(node.op)


def _is_accumulator(variable: Value) -> bool:
    """Accumulators follow their variable, in `momentum-inputs`."""
    for _, node, place, _ in Copies(variable, None).uses:
        tensors = len(node.inputs) - 2 - len(node.outputs)
        if _is_optimizer(node) and place >= 2 + 2 * tensors:
            return True
    return False


def _infers(graph: Graph, main: Graph) -> bool:
    while graph.owner is not None:
        graph = graph.owner.graph
    return graph is main
