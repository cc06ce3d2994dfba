"""Says why an If stays, and which pin would remove it."""

from dataclasses import dataclass

from graphopt.ir import dims, dtypes, facts
from graphopt.ir.dims import Dim, Symbol
from graphopt.ir.facts import Trait
from graphopt.ir.graph import ABSENT, Model, Node, Value
from graphopt.ir.shapes import items
from graphopt.ir.target import Target
from graphopt.passes.lower_cond.branches import is_if
from graphopt.passes.lower_cond.conditions import known_outcome
from graphopt.passes.lower_cond.selection import why_not_where
from graphopt.targets import ONNXRUNTIME

_MAX_PINNED = 8  # elements of an input that someone would type out
_MAX_TRACED = 2000  # values, so that a model of many Ifs takes linear time


@dataclass(frozen=True)
class Conditional:
    node: str
    reason: str
    pin: str | None  # flags of `optimize` that decide the condition


def conditionals(model: Model, target: Target = ONNXRUNTIME) -> list[Conditional]:
    """Each conditional of a model whose shapes are inferred, in node order."""
    return [_explain(node, model, target) for node in model.nodes_of("If", facts.ROWWISE_IF)]


def _explain(node: Node, model: Model, target: Target) -> Conditional:
    if node.op == facts.ROWWISE_IF:
        return Conditional(node.label, "it is row-wise, so optimize lowers it", None)
    if not is_if(node):
        return Conditional(node.label, "it is malformed", None)
    if known_outcome(node) is not None:
        return Conditional(node.label, "its condition is known, so lower-cond inlines it", None)
    obstacle = why_not_where(node, model.opset, target)
    if obstacle is None:
        return Conditional(node.label, "it is cheap, so lower-cond makes it a Where", None)
    sources = _Sources(model, node.inputs[0])
    return Conditional(node.label, f"its condition {sources}, and {obstacle}", sources.pin())


class _Sources:
    """The inputs whose values or shapes a condition follows from."""

    def __init__(self, model: Model, condition: Value) -> None:
        self.inputs = model.graph.inputs
        self.values: set[Value] = set()
        self.shapes: set[Value] = set()
        self.hints: dict[Value, object] = {}  # an input -> the constant that it is compared with
        self.beyond_pins: str | None = None
        self.homes = {s: value for value in self.inputs for s in _symbols(value.shape or ())}
        work, seen = [(condition, True)], set()
        while work and self.beyond_pins is None:
            step = work.pop()
            if step not in seen:
                seen.add(step)
                work += self._trace(*step)
            if len(seen) > _MAX_TRACED:
                self.beyond_pins = "is computed at run time"

    def __str__(self) -> str:
        parts = [f"the value of {v.name!r}" for v in self.inputs if v in self.values]
        parts += [f"the shape of {v.name!r}" for v in self.inputs if v in self.shapes]
        return self.beyond_pins or f"depends on {' and '.join(parts) or 'constants alone'}"

    def pin(self) -> str | None:
        flags = []
        for value in self.inputs:
            if value in self.values:
                example = "true" if value.dtype == dtypes.BOOL else self.hints.get(value, "VALUE")
                flags.append(f"--input-value {value.name}={example}")
            elif value in self.shapes:
                sizes = ["N" if size == "?" else size for size in map(str, value.shape or "?")]
                flags.append(f"--input-shape {value.name}:{','.join(sizes)}")
        return " ".join(flags) if flags and self.beyond_pins is None else None

    def _trace(self, value: Value, needs_data: bool) -> list[tuple[Value, bool]]:
        """Note what the data, or else the shape, of `value` rests on; return what to trace next."""
        if value is ABSENT or value.tensor is not None:
            return []
        known = items(value) if needs_data else value.shape
        if known is not None and all(symbol in self.homes for symbol in _symbols(known)):
            self.shapes.update(self.homes[symbol] for symbol in _symbols(known))
            return []
        node = value.producer
        if node is None:
            self._reach_input(value, needs_data)
            return []
        if node.op in facts.RANDOM and needs_data:
            self.beyond_pins = "is random"
        elif not facts.traits(node.op) and node.op not in facts.RANDOM:
            self.beyond_pins = f"comes from the operator {node.op}"
        elif node.op == "Equal":
            for one, other in (node.inputs, node.inputs[::-1]):
                if other.scalar is not None:
                    self.hints[one] = other.scalar
        return [(given, _reads_data(node, given, needs_data)) for given in node.reads()]

    def _reach_input(self, value: Value, needs_data: bool) -> None:
        size = dims.volume(value.shape or ())
        if value not in self.inputs:
            self.beyond_pins = f"depends on {value.name!r}, which changes as the model runs"
        elif not needs_data:
            self.shapes.add(value)
        elif isinstance(size, int) and size <= _MAX_PINNED:
            self.values.add(value)
        else:
            self.beyond_pins = f"depends on the data in {value.name!r}"


def _reads_data(node: Node, given: Value, for_data: bool) -> bool:
    """Whether the data, or else the shape, of the node's results needs the data of `given`."""
    if node.op in facts.NO_NEED_BUFFER:
        return given is not node.inputs[facts.NO_NEED_BUFFER[node.op]]
    if for_data or node.op == "Loop" or facts.has(node, Trait.SIZED_BY_DATA):
        return True
    if facts.traits(node.op) & (Trait.ELEMENTWISE | Trait.READS_ROWS):
        return False
    return given.elements is not None  # a small integer argument, such as a target shape


def _symbols(sizes: tuple[Dim, ...] | list[Dim]) -> list[Symbol]:
    atoms = [atom for size in sizes for monomial in dims.terms(size) for atom in monomial]
    return [s for a in atoms for s in ([a] if isinstance(a, Symbol) else _symbols(a.args))]
