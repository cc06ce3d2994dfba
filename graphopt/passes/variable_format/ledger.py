"""Keeps the cost of all conversions up to date while sites are rearranged on paper."""

from collections import Counter
from functools import cached_property

from graphopt.ir import facts
from graphopt.ir.facts import Trait
from graphopt.ir.graph import Graph, Model, Node, Value
from graphopt.ir.tensor import LARGE
from graphopt.passes.variable_format.costs import Cost, estimated_size, fuses, work
from graphopt.passes.variable_format.family import (
    Family,
    Scope,
    Use,
    plan,
    root_of,
    shape_nodes,
)
from graphopt.passes.variable_format.layouts import Layout, order, shape_of
from graphopt.passes.variable_format.operators import site_of
from graphopt.passes.variable_format.sites import Arrangement, Operator, Port, Site
from graphopt.passes.variable_format.state import State, states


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
        self.wanted: Counter[tuple[Graph, Layout]] = Counter()
        self.fused: Counter[Layout] = Counter()
        for use in self.uses:
            self.count(use.node, use.home, family.layouts[use.value], 1)
        self._read = {family.layouts[node.inputs[0]]: node for node in family.shape_readers}
        self.cost = self.price()

    @cached_property
    def size(self) -> int:
        return estimated_size(self.family.root)

    def count(self, user: Node, home: Graph, layout: Layout, change: int) -> None:
        self.wanted[home, layout] += change
        if fuses(self.family.root, user):
            self.fused[layout] += change

    def price(self) -> Cost:
        wanted = [demand for demand, n in self.wanted.items() if n and demand[1] != self.made]
        if not wanted and not self._read:
            return Cost()
        steps = plan(self.made, wanted, self.family.shape, self.main)
        cost = Cost(broken_fusions=self.fused.total() - self.fused[self.made])
        for home, source, target in steps:
            moved = self.size if order(source) != order(target) else 0
            cost = cost.plus(work(moved, 1, _infers(home, self.main)))
        for layout, reader in self._read.items():
            if all(step.target != layout for step in steps):
                nodes = shape_nodes(self.made, layout)
                cost = cost.plus(work(0, nodes, _infers(reader.graph, self.main)))
        return cost


class Ledger:
    def __init__(self, model: Model) -> None:
        self._main, self._opset = model.graph, model.opset
        self._states = states(model)
        self._accounts: dict[tuple[Value, Scope], Account] = {}
        self._members: dict[Account, list[tuple[Site, Port]]] = {}
        self._operators: dict[Node, Operator | None] = {}
        movable = [Variable(state) for state in self._states.values() if state.can_change_format]
        self._variables = {site.state.value: site for site in movable}
        self._updates = {port.value: (site, port) for site in movable for port in site.ports[:-1]}
        self.arrangements: dict[Site, Arrangement] = {}

    def account(self, value: Value, scope: Scope) -> Account:
        if (value, scope) not in self._accounts:
            family = Family(root_of(value, scope), scope)
            account = Account(family, self._main, family.root in self._states)
            self._accounts.update({(member, scope): account for member in family.layouts})
        return self._accounts[value, scope]

    def accounts(self, site: Site) -> list[tuple[Port, Account]]:
        """Constants that are stored anew cost nothing, so they have no account."""
        priced = (port for port in site.ports if not is_restorable(port.value))
        return [(port, self.account(port.value, site.scope)) for port in priced]

    def members(self, account: Account) -> list[tuple[Site, Port]]:
        """The sites that make or read a family."""
        if account not in self._members:
            root = account.family.root
            maker = self._variables.get(root) or self._operator(root.producer)
            found = [(maker, p) for p in maker.ports if p.value is root] if maker else []
            found += filter(None, map(self._reader, account.uses))
            self._members[account] = [
                (site, port) for site, port in found if self._is_priced_in(site, port, account)
            ]
        return self._members[account]

    def arrange(self, site: Site, arrangement: Arrangement | None) -> Cost:
        """Rearrange a site, or with None take that back. Returns the change of cost."""
        before = self.arrangements.pop(site, site.unchanged)
        after = site.unchanged if arrangement is None else arrangement
        if arrangement is not None:
            self.arrangements[site] = arrangement
        touched: dict[Account, None] = {}
        for port, account in self.accounts(site):
            layout = account.family.layouts[port.value]
            old, new = port.arranged(layout, before), port.arranged(layout, after)
            if old == new:
                continue
            touched[account] = None
            if port.place is None:
                account.made = new
            else:
                user = site.node if isinstance(site, Operator) else port.value.graph.sink
                account.count(user, user.graph, old, -1)
                account.count(user, user.graph, new, 1)
        change = Cost()
        if isinstance(site, Operator):
            hidden = site.hidden_transposes(after) - site.hidden_transposes(before)
            moved = hidden and hidden * estimated_size(site.ports[-1].value)
            nodes = site.extra_nodes() * (-1 if arrangement is None else 1)
            change = work(moved, nodes, _infers(site.node.graph, self._main))
        for account in touched:
            cost = account.price()
            change, account.cost = change.plus(cost.minus(account.cost)), cost
        return change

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
    return tensor is not None and (len(value.uses) == 1 or tensor.nbytes < LARGE)


def _is_optimizer(node: Node | None) -> bool:
    return node is not None and Trait.OPTIMIZER in facts.traits(node.op)


def _infers(graph: Graph, main: Graph) -> bool:
    while graph.owner is not None:
        graph = graph.owner.graph
    return graph is main
