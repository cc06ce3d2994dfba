"""Makes nodes and constants, in the spelling of the model's opset."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from graphopt.ir import dtypes, facts
from graphopt.ir.forms import Form
from graphopt.ir.graph import ABSENT, Graph, Model, Node, Value
from graphopt.ir.shapes import Analysis
from graphopt.ir.size_budget import Budget, freed_by
from graphopt.ir.target import SPECIFICATION, Target
from graphopt.ir.tensor import Tensor

_DATA_ARGUMENTS = ("min", "max", "value")  # these have the type of the first input
_FLOAT_ARGUMENTS = ("ratio", "scales")
_PROBE = ABSENT.graph.sink


class Builder:
    """`build.Squeeze(x, axes=[1])` adds a node to `graph`, infers it, and returns its output.

    An input may be a Value, None (omitted), or an array (a new constant). A mutable argument is
    given by name, and becomes an attribute or an input as the opset wants.
    """

    def __init__(
        self,
        model: Model,
        graph: Graph,
        analysis: Analysis | None = None,
        target: Target = SPECIFICATION,
    ) -> None:
        self.model, self.graph, self.target = model, graph, target
        self.analysis = analysis or Analysis(model)
        self.budget = Budget(model, target.is_chosen, not target.computes_constants)
        self.loaders: Sequence[Target] = ()  # no rule may make a node that one would not take
        self.opset = model.opset
        self.position = 0
        self.nodes: list[Node] = []
        self.constants: list[Value] = []
        self.ancestors: dict[Node, Node] = {}  # a new node -> the one whose name it may inherit
        self.memo: dict[Hashable, Any] = {}  # what rules work out once in a sweep over the model

    def __getattr__(self, op_type: str) -> Callable[..., Value]:
        if not op_type[0].isupper():
            raise AttributeError(op_type)
        return lambda *inputs, **attrs: self.node(op_type, inputs, attrs).output

    def node(
        self,
        op_type: str,
        inputs: Sequence[Any],
        attrs: dict[str, Any] | None = None,
        *,
        outputs: int = 1,
        domain: str = "",
    ) -> Node:
        values = [self._operand(given) for given in inputs]
        attrs = {name: given for name, given in (attrs or {}).items() if given is not None}
        since, places = facts.MUTABLE.get(op_type, (0, {})) if not domain else (0, {})
        for name in [name for name in places if name in attrs]:
            if self.opset >= since:
                values += [ABSENT] * (places[name] + 1 - len(values))
                values[places[name]] = self._argument(name, attrs.pop(name), values[0])
            elif name in _DATA_ARGUMENTS:
                attrs[name] = float(attrs[name])
        while values and values[-1] is ABSENT:
            values.pop()
        frozen = {name: _frozen(given) for name, given in attrs.items()}
        node = Node(self.graph, op_type, frozen, domain)
        node.position = self.position
        node.connect(values)
        for _ in range(outputs):
            node.add_output(self.model.fresh_name(op_type.lower()))
        if node.op == "Constant" and "value" in frozen:
            node.output.hold(frozen["value"])
        self.graph.nodes[node] = None
        self.nodes.append(node)
        self.analysis.infer(node)
        return node

    def like(self, node: Node, inputs: Sequence[Any] | None = None, **changes: Any) -> Node:
        """`node` with other inputs or arguments (None removes one). It inherits name and notes."""
        operands = list(node.inputs if inputs is None else inputs)
        for name, place in facts.MUTABLE.get(node.op, (0, {}))[1].items():
            if name in changes and place < len(operands):
                operands[place] = None
        count = len(node.outputs)
        attrs = node.attrs | changes
        made = self.node(node.op_type, operands, attrs, outputs=count, domain=node.domain)
        for old, new in zip(node.outputs, made.outputs, strict=True):
            new.name = old.name and new.name
        # Other users of `node` may move over to it, so it comes as early as it can.
        makers = [value.producer for value in made.inputs if value.producer is not None]
        made.position = max([node.position, *(maker.position for maker in makers)])
        self.ancestors[made] = node
        return made

    def constant(self, data: Any, dtype: int | None = None, name: str = "const") -> Value:
        """`data` is a Tensor or anything that numpy takes; `name` is made unique."""
        if not isinstance(data, Tensor):
            data = Tensor.of(np.asarray(data, None if dtype is None else dtypes.to_numpy(dtype)))
        value = Value(self.model.fresh_name(name), self.graph)
        value.hold(data)
        self.graph.initializers[value] = None
        self.constants.append(value)
        return value

    def may_make(self, form: Form) -> bool:
        """For a rule that has another spelling at hand. The rewriter asks for all the others."""
        return not any(form in each.missing_forms for each in self.loaders)

    def ints(self, numbers: Any) -> Value:
        return self.constant(numbers, dtypes.INT64)

    def cast(self, value: Value, dtype: int) -> Value:
        return value if value.dtype == dtype else self.Cast(value, to=dtype)

    @contextmanager
    def inside(self, graph: Graph) -> Iterator[Graph]:
        """New nodes go to this graph meanwhile."""
        outer, self.graph = self.graph, graph
        try:
            yield graph
        finally:
            self.graph = outer

    def if_fewer(self, old: Value, new: Value | None, or_equal: bool = False) -> Value | None:
        """`new`, if putting it in the place of `old` leaves fewer nodes."""
        if new is None:
            return None
        # Count `new` as used, or it would seem to go along with `old`.
        new.uses[_PROBE] = 1
        try:
            saved = len(freed_by([old])[0]) - sum(not node.is_unused for node in self.nodes)
        finally:
            del new.uses[_PROBE]
        return new if saved > 0 or (or_equal and saved == 0) else None

    def drop_unneeded(self, results: Iterable[Value]) -> None:
        """Take back the new nodes that lead to none of these values."""
        wanted = set(results)
        for node in reversed(self.nodes):
            if node.is_unused and wanted.isdisjoint(node.outputs):
                node.connect(())
                node.alive = False
                del node.graph.nodes[node]
        self.nodes = [node for node in self.nodes if node.alive]

    def _operand(self, given: Any) -> Value:
        if isinstance(given, Value):
            return given
        return ABSENT if given is None else self.constant(given)

    def _argument(self, name: str, given: Any, data: Value) -> Value:
        if isinstance(given, Value):
            return given
        if name in _DATA_ARGUMENTS:
            return self.constant(given, data.dtype)
        if name in _FLOAT_ARGUMENTS:
            return self.constant(given, dtypes.FLOAT)
        return self.ints([given] if name == "k" else given)


def _frozen(attribute: Any) -> Any:
    if isinstance(attribute, np.ndarray):
        return Tensor.of(attribute)
    return tuple(attribute) if isinstance(attribute, list | range) else attribute
