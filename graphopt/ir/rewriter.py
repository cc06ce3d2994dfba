"""The one place where a graph is edited. Every edit leaves a correct model, and is logged."""

import heapq
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from itertools import count

from graphopt.ir.builder import Builder
from graphopt.ir.contest import Contest, Referee
from graphopt.ir.forms import Form
from graphopt.ir.graph import ABSENT, Graph, Model, Node, Value
from graphopt.ir.guessed_sizes import invites_guess
from graphopt.ir.log import Edit, Log, NodeRecord
from graphopt.ir.rules import Replacement, Rule
from graphopt.ir.shapes import Analysis, adopt
from graphopt.ir.size_budget import attribute_bytes, freed_by
from graphopt.ir.target import SPECIFICATION, Quirk, Target
from graphopt.ir.tensor import LARGE

_EDITS_PER_NODE = 16  # far more than rules need; this stops ones that undo each other
_LAST = 1 << 62  # a position behind all nodes
_CROWD = 8  # the users of a value are looked at again when it loses one, up to this many


class Rewriter:
    """Run rules with `apply`. For an edit that no rule can spell:

    if rewriter.allows("name", node):
        with rewriter.edit("name", node) as build:
            rewriter.replace(node.output, build.Relu(x))

    What an edit leaves unused is removed when it ends.
    """

    def __init__(
        self,
        model: Model,
        log: Log | None = None,
        trust_dim_names: bool = False,
        target: Target = SPECIFICATION,
        referee: Referee | None = None,
    ) -> None:
        self.referee = referee or Referee()
        self.model, self.target = model, target
        self.log = log or Log()
        self.pass_name = ""
        self.analysis = Analysis(model, trust_dim_names)
        self._build = Builder(model, model.graph, self.analysis, target)
        self.budget = self._build.budget
        self.protects = False
        self.must_load = False  # the target once took every node, so it must take the result
        self._replaced: list[tuple[Value, Value, bool]] = []  # old, new, old was an output
        self._loose: list[Value] = []
        self._rewired: list[Node] = []
        self._before: dict[Node, NodeRecord] = {}

    def refresh(self) -> None:
        """Sort the graphs, and prove all types and shapes anew."""
        self.model.sort()
        self._build.opset = self.model.opset
        self.analysis.run()
        self.budget.measure()

    def apply(self, rules: Sequence[Rule]) -> None:
        """Rewrite from the first node to the last, going back to each node that an edit touches."""
        usable = [rule for rule in rules if rule.since <= self._build.opset]
        by_op: dict[str, list[Rule]] = {}

        def rules_for(op: str) -> list[Rule]:
            if op not in by_op:
                by_op[op] = [rule for rule in usable if op in rule.ops or not rule.ops]
            return by_op[op]

        self._build.memo.clear()
        serial = count()
        work = [(n.position, next(serial), n) for n in self.model.walk() if rules_for(n.op)]
        heapq.heapify(work)
        waiting = {node for _, _, node in work}
        stale: set[Node] = set()
        last_edit = len(self.log.edits) + _EDITS_PER_NODE * (len(work) + 64)
        while work and len(self.log.edits) < last_edit:
            node = heapq.heappop(work)[2]
            waiting.discard(node)
            if not node.alive:
                continue
            touched: list[Node] = []
            if node in stale:
                stale.remove(node)
                if self.analysis.refine(node):
                    touched = [user for value in node.outputs for user in value.uses]
                    stale.update(touched)
            if any(self._attempt(rule, node) for rule in rules_for(node.op)):
                stale.update(self._rewired)
                touched += self._touched()
            for other in touched:
                if other not in waiting and not other.is_sink:
                    waiting.add(other)
                    # A wide node waits to the end, or each edit next to it would cost its width.
                    turn = _LAST if other.is_wide else other.position
                    heapq.heappush(work, (turn, next(serial), other))

    def keep_loadable_in(self, loaders: Sequence[Target]) -> None:
        self._build.loaders = loaders

    def may_make(self, form: Form) -> bool:
        return self._build.may_make(form)

    def obstacles(self, node: Node) -> list[Form]:
        build = self._build
        return [form for each in build.loaders for form in each.obstacles(node, build.opset)]

    def protect(self, weight: Value) -> None:
        weight.protected = self.protects = True

    def allows(self, rule: str, anchor: Node | Value) -> bool:
        """False for an edit that verification has rolled back, or that lies past a probe."""
        return self.log.allows(rule, _anchor_name(anchor))

    @contextmanager
    def edit(self, rule: str, anchor: Node | Value) -> Iterator[Builder]:
        """New nodes go to the anchor's graph, unless the builder's `graph` is changed."""
        entry = self._begin(rule, anchor)
        yield self._builder_at(anchor)
        self._finish(entry)

    def edit_header(self, rule: str, subject: str) -> AbstractContextManager[Builder]:
        """For a change to what is no node or value: opsets, functions, metadata."""
        return self.edit(rule, Value(subject, self.model.graph))

    def add_import(self, domain: str) -> None:
        if domain not in self.model.opsets:
            with self.edit_header("add_import", domain):
                self.model.header.opset_import.add(domain=domain, version=1)

    def drop_import(self, domain: str) -> None:
        imports = self.model.header.opset_import
        for entry in [entry for entry in imports if entry.domain == domain]:
            with self.edit_header("drop_import", domain):
                imports.remove(entry)

    def replace(self, old: Value, new: Value) -> None:
        """`new` holds what `old` did. An output keeps its name, and a new value inherits one."""
        is_output = old.is_output
        if is_output and not self._can_take_name(new, old):
            self._redirect(old, new, [user for user in old.uses if not user.is_sink])
            new = self._copy(new, old)
        adopt(new, old)
        self._redirect(old, new, list(old.uses))
        self._replaced.append((old, new, is_output))

    def set_inputs(self, node: Node, inputs: Iterable[Value]) -> None:
        """For a node that keeps its results, or for `graph.sink`, which holds the outputs."""
        self._remember(node)
        self._loose += node.inputs
        node.connect(inputs)
        self._rewired.append(node)

    def substitute(self, old: Value, new: Value, users: Iterable[Node] | None = None) -> None:
        """Have these users of `old`, or all, read `new`. This passes on no name or shape."""
        readers = list(old.uses if users is None else users)
        for user in readers:
            self._remember(user)
        self._redirect(old, new, readers)

    def move(self, item: Node | Value, graph: Graph) -> None:
        """Lift a node or an initializer out of a subgraph, under names that are its alone."""
        if isinstance(item, Node):
            del item.graph.nodes[item]
            graph.nodes[item] = None
            item.graph = graph
            for subgraph in item.subgraphs:
                subgraph.parent = graph
            self._rewired.append(item)
        else:
            del item.graph.initializers[item]
            graph.initializers[item] = None
        for value in item.outputs if isinstance(item, Node) else [item]:
            value.graph = graph
            if self.model.names[value.name] > 1:
                value.name = self.model.fresh_name(value.name)

    def release(self, *values: Value) -> None:
        """Remove these values with all that only they need, if nothing uses them."""
        self._loose += values

    def _attempt(self, rule: Rule, node: Node) -> bool:
        if node.suspect or node.is_unused or (rule.is_repair and not self.obstacles(node)):
            return False
        build = self._builder_at(node)
        result = rule.rewrite(node, build)
        pairs = None if result is None else self._changes(node, result)
        growth = self._price(rule, node, pairs) if pairs and self.allows(rule.name, node) else None
        if not pairs or growth is None:
            if build.nodes or build.constants:
                self._sweep([*build.constants, *(v for n in build.nodes for v in n.outputs)])
            return False
        self.budget.spend(growth, rule.if_faster)
        entry = self._begin(rule.name, node)
        for old, new in pairs.items():
            self.replace(old, new)
        self._finish(entry)
        return True

    def _changes(self, node: Node, result: Replacement) -> dict[Value, Value]:
        if not isinstance(result, Mapping):
            news = [result] if isinstance(result, Value) else result or ()
            result = dict(zip(node.outputs, news, strict=False))
        if any(value.pinned for value in (*node.inputs, *result, *result.values())):
            return {}
        if self.protects and self._consumes_protected(node, result):
            return {}
        return {old: new for old, new in result.items() if self._is_change(old, new)}

    def _consumes_protected(self, node: Node, result: Mapping[Value, Value]) -> bool:
        news = set(result.values())
        if any(value.protected for value in freed_by(result)[1] if value not in news):
            return True
        reads = any(value.protected for value in node.inputs)
        return reads and any(new.tensor is not None and not new.protected for new in news)

    def _price(self, rule: Rule, node: Node, pairs: Mapping[Value, Value]) -> int | None:
        """By how many bytes the edit grows the file; None if it is not to be made."""
        build, results = self._build, set(pairs.values())
        if rule.if_faster:
            build.drop_unneeded(results)
        if rule.is_repair:
            return 0
        if build.loaders and self._adds_obstacle(pairs):
            return None
        if self.target.has(Quirk.GUESSES_ONE_SIZE_OF_RESHAPE) and invites_guess(pairs):
            return None
        kept = [value for value in build.constants if value.uses or value in results]
        added = sum(value.tensor.nbytes for value in kept if value.tensor is not None)
        added += attribute_bytes(build.nodes)
        if not rule.if_faster:
            return self.budget.growth(added, pairs)
        growth = self.budget.growth_for_speed(added, build.nodes, pairs)
        old = freed_by(pairs, results, math.inf)[0]
        contest = Contest(rule.name, _anchor_name(node), old, build.nodes, pairs)
        return growth if growth is not None and self.referee.prefers_new(contest) else None

    def _adds_obstacle(self, pairs: Mapping[Value, Value]) -> bool:
        def kinds(nodes: Iterable[Node]) -> set[tuple[str, Form]]:
            found = ((node.op, form) for node in nodes for form in self.obstacles(node))
            return {("" if form.ops else op, form) for op, form in found if not form.is_wording}

        results = set(pairs.values())
        new = kinds(n for n in self._build.nodes if not n.is_unused or results & {*n.outputs})
        return bool(new) and not new <= kinds(freed_by(pairs, results)[0])

    def _is_change(self, old: Value, new: Value) -> bool:
        if old is new or not old.uses:
            return False
        copy = old.made_by("Identity")
        if copy is None or copy.inputs[0] is not new or not old.is_output or len(old.uses) > 1:
            return True
        return self._can_take_name(new, old) or self._fits_constant_node(new)

    def _can_take_name(self, new: Value, output: Value) -> bool:
        if new.graph is not output.graph or new.is_output or new.pinned:
            return False
        # Not every runtime takes an initializer as the output of a subgraph.
        return new.producer is not None or (new.tensor is not None and new.graph.owner is None)

    def _fits_constant_node(self, value: Value) -> bool:
        if value.tensor is None or self._build.opset < 9:
            return False
        return value.tensor.nbytes < LARGE or not value.uses

    def _copy(self, value: Value, output: Value) -> Value:
        with self._build.inside(output.graph):
            if self._fits_constant_node(value):
                return self._build.Constant(value=value.tensor)
            return self._build.Identity(value)

    def _redirect(self, old: Value, new: Value, users: Sequence[Node]) -> None:
        for user in users:
            user.substitute(old, new)
        self._rewired += users
        self._loose += (old, new)

    def _builder_at(self, anchor: Node | Value) -> Builder:
        build = self._build
        node = anchor if isinstance(anchor, Node) else anchor.producer
        build.graph, build.position = anchor.graph, node.position if node else 0
        if build.nodes or build.constants:
            build.nodes, build.constants, build.ancestors = [], [], {}
        return build

    def _begin(self, rule: str, anchor: Node | Value) -> Edit:
        self._replaced, self._loose, self._rewired, self._before = [], [], [], {}
        label = anchor.label if isinstance(anchor, Node) else anchor.name
        return Edit(self.pass_name, rule, _anchor_name(anchor), label)

    def _remember(self, node: Node) -> None:
        if self.log.detailed and not node.is_sink and node not in self._build.nodes:
            self._before.setdefault(node, NodeRecord.of(node))

    def _finish(self, entry: Edit) -> None:
        build = self._build
        made = {*build.constants, *(value for node in build.nodes for value in node.outputs)}
        self._loose += [*build.constants, *(v for node in build.nodes for v in node.outputs)]
        self._sweep(self._loose)
        built = set(build.nodes)
        for old, new, was_output in self._replaced:
            if was_output or (new in made and not new.is_output):
                made.discard(new)
                self._pass_name_on(old, new)
                if new.producer in built and old.producer is not None:
                    build.ancestors.setdefault(new.producer, old.producer)
        heirs: set[Node] = set()
        for node, ancestor in build.ancestors.items():
            if node.alive and node.source is None and not ancestor.alive and ancestor not in heirs:
                heirs.add(ancestor)
                node.name, node.notes = ancestor.name, ancestor.notes
        if self.log.detailed:
            before = sorted(self._before, key=lambda node: node.position)
            entry.removed = tuple(self._before[node] for node in before)
            entry.added = tuple(NodeRecord.of(n) for n in (*build.nodes, *before) if n.alive)
        self.log.edits.append(entry)

    def _pass_name_on(self, old: Value, new: Value) -> None:
        new.name, new.declared = old.name, old.declared
        new.annotations, old.annotations = old.annotations or new.annotations, ()
        if old in old.graph.initializers or (old.producer is not None and old.producer.alive):
            old.name, old.declared = self.model.fresh_name(old.name), None

    def _sweep(self, loose: list[Value]) -> None:
        """Remove what is unused among `loose`, which grows by all that loses a user."""
        for value in loose:
            if value.uses or value.pinned or value is ABSENT:
                continue
            node = value.producer
            if node is None:
                if value.tensor is not None:
                    value.graph.initializers.pop(value, None)
            elif node.alive and node.is_unused:
                self._remember(node)
                del node.graph.nodes[node]
                nested = {each: None for graph in node.subgraphs for each in graph.graphs()}
                for gone in (node, *(n for graph in nested for n in (*graph.nodes, graph.sink))):
                    loose += [given for given in gone.inputs if given.graph not in nested]
                    gone.connect(())
                    gone.alive = False

    def _touched(self) -> list[Node]:
        nodes = [*self._build.nodes, *self._rewired]
        for value in self._loose:
            if value.tensor is None and 0 < len(value.uses) <= _CROWD:
                nodes += value.uses
        return nodes


def _anchor_name(anchor: Node | Value) -> str:
    if isinstance(anchor, Value):
        return anchor.name
    return next((value.name for value in anchor.outputs if value.name), anchor.name)
