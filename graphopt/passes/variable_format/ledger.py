"""Keeps the cost of all conversions up to date while sites are rearranged on paper."""

from functools import cached_property
from typing import NamedTuple

from graphopt.ir import facts
from graphopt.ir.facts import Trait
from graphopt.ir.graph import Graph, Model, Node, Value
from graphopt.ir.tensor import LARGE
from graphopt.passes.variable_format.costs import FREE, Cost, estimated_size, work
from graphopt.passes.variable_format.family import (
    Family,
    Scope,
    Use,
    plan,
    root_of,
    shape_nodes,
)
from graphopt.passes.variable_format.fusions import fuses
from graphopt.passes.variable_format.layouts import Layout, order, shape_of
from graphopt.passes.variable_format.operators import site_of
from graphopt.passes.variable_format.sites import Arrangement, Operator, Port, Site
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
        ports = [Port(value, axes, 0) for value in updates if value.shape is not None]
        super().__init__(len(axes), [*ports, Port(state.value, axes)])


class Account:
    """The layout that a family is made in, and the ones that it is wanted in."""

    def __init__(self, family: Family, main: Graph, is_variable: bool) -> None:
        self.family, self.main = family, main
        self.made = family.layouts[family.root]
        self.uses = [u for u in family.uses if not (is_variable and _is_optimizer(u.node))]
        self.wanted: dict[Demand, int] = {}  # how many uses have each demand
        self._read = {family.layouts[node.inputs[0]]: node for node in family.shape_readers}
        for use in self.uses:
            self.count((use.home, family.layouts[use.value], fuses(family.root, use.node)), 1)
        self._untouched = self.made, dict(self.wanted)

    @cached_property
    def size(self) -> int:
        return estimated_size(self.family.root)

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
        steps = plan(self.made, [demand[:2] for demand in unmet], self.family.shape, self.main)
        if (self.made, self.wanted) == self._untouched:
            # Where the graph does better than the plan, leaving it must not look expensive.
            steps = min(steps, self.family.steps, key=len)
        cost = Cost(broken_fusions=sum(self.wanted[demand] for demand in unmet if demand[2]))
        for home, source, target in steps:
            moved = self.size if order(source) != order(target) else 0
            cost = cost.plus(work(moved, 1, _infers(home, self.main)))
        for layout, reader in self._read.items():
            if all(step.target != layout for step in steps):
                nodes = shape_nodes(self.made, layout)
                cost = cost.plus(work(0, nodes, _infers(reader.graph, self.main)))
        return cost


class Entry(NamedTuple):
    """A port's change of layout."""

    account: Account
    old: Layout
    new: Layout
    user: Node | None  # None if the port makes the family


class Ledger:
    def __init__(self, model: Model) -> None:
        self._main, self._opset = model.graph, model.opset
        self._states = states(model)
        self._accounts: dict[tuple[Value, Scope], Account] = {}
        self._members: dict[Account, list[tuple[Site, Port]]] = {}
        self._operators: dict[Node, Operator | None] = {}
        free = (state for state in self._states.values() if state.can_change_format)
        movable = [Variable(state) for state in free if not _is_accumulator(state.value)]
        self._variables = {site.state.value: site for site in movable}
        self._updates = {port.value: (site, port) for site in movable for port in site.ports[:-1]}
        self._costs: dict[Account, Cost] = {}

    def account(self, value: Value, scope: Scope) -> Account:
        if (value, scope) not in self._accounts:
            family = Family(root_of(value, scope), scope)
            account = Account(family, self._main, family.root in self._states)
            self._accounts.update({(member, scope): account for member in family.layouts})
        return self._accounts[value, scope]

    def cost(self, account: Account) -> Cost:
        if account not in self._costs:
            self._costs[account] = account.price()
        return self._costs[account]

    def entries(self, site: Site, arrangement: Arrangement) -> list[Entry]:
        """Constants that are stored anew cost nothing, so they have no entry."""
        found = []
        for port in site.ports:
            if not is_restorable(port.value):
                account = self.account(port.value, site.scope)
                old = account.family.layouts[port.value]
                user = site.node if isinstance(site, Operator) else port.value.graph.sink
                new = port.arranged(old, arrangement)
                if new != old:
                    found.append(Entry(account, old, new, None if port.place is None else user))
        return found

    def members(self, account: Account) -> list[tuple[Site, Port]]:
        """The sites that make or read a family."""
        if account not in self._members:
            root = account.family.root
            maker = self._variables.get(root) or self._operator(root.producer)
            found: list[tuple[Site, Port]] = []
            if maker is not None:
                found += [(maker, port) for port in maker.ports if port.value is root]
            found += filter(None, map(self._reader, account.uses))
            self._members[account] = [
                (site, port) for site, port in found if self._is_priced_in(site, port, account)
            ]
        return self._members[account]

    def post(self, site: Site, arrangement: Arrangement, entries: list[Entry]) -> Cost:
        """Rearrange a site. Returns the change of cost."""
        before = {entry.account: self.cost(entry.account) for entry in entries}
        self._enter(entries)
        change = FREE
        if isinstance(site, Operator):
            hidden = site.hidden_transposes(arrangement) - site.hidden_transposes(site.unchanged)
            moved = hidden and hidden * estimated_size(site.ports[-1].value)
            change = work(moved, site.extra_nodes(), _infers(site.node.graph, self._main))
        for account, cost in before.items():
            change = change.plus(self.cost(account)).minus(cost)
        return change

    def take_back(self, entries: list[Entry]) -> None:
        self._enter([Entry(account, new, old, user) for account, old, new, user in entries])

    def _enter(self, entries: list[Entry]) -> None:
        for account, old, new, user in entries:
            self._costs.pop(account, None)
            if user is None:
                account.made = new
            else:
                fused = fuses(account.family.root, user)
                account.count((user.graph, old, fused), -1)
                account.count((user.graph, new, fused), 1)

    def _operator(self, node: Node | None) -> Operator | None:
        if node is not None and node not in self._operators:
            self._operators[node] = site_of(node, self._opset)
        return None if node is None else self._operators[node]

    def _reader(self, use: Use) -> tuple[Site, Port] | None:
        if use.node.is_sink:
            return self._updates.get(use.value)
        site = self._operator(use.node)
        if site is None or use.place not in site.port_at:
            return None
        return site, site.port_at[use.place]

    def _is_priced_in(self, site: Site, port: Port, account: Account) -> bool:
        """False for a site in another scope, to which the family is a given."""
        in_scope = self._accounts.get((port.value, site.scope)) is account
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
    for _, node, place, _ in Family(variable, None).uses:
        tensors = len(node.inputs) - 2 - len(node.outputs)
        if _is_optimizer(node) and place >= 2 + 2 * tensors:
            return True
    return False


def _infers(graph: Graph, main: Graph) -> bool:
    while graph.owner is not None:
        graph = graph.owner.graph
    return graph is main
