"""Where a change in the last bit could change an answer.

A step, such as Ceil or a comparison, turns the last bit into a whole unit. That matters for
numbers that land on its edge by design, as 50 * 3 / 10 does. A number that learned weights went
into is blurred: it lands there only by chance, and each runtime rounds it in its own way.
So a value is fragile if it reaches a step, and neither it nor a value on the way is blurred.
"""

import numpy as np

from graphopt.analysis.learned import is_learned
from graphopt.ir import dtypes, facts
from graphopt.ir.builder import Builder
from graphopt.ir.facts import Trait
from graphopt.ir.graph import Model, Node, Value

_JUMPS = frozenset(
    {"Floor", "Ceil", "Round", "Sign", "Mod", "Range", "Hardmax", "Shrink", "ThresholdedRelu"}
    | {"OneHot", "Unique"}
)
_END_AT_ONE = frozenset({"Acos", "Asin", "Acosh", "Atanh"})  # and give NaN beyond it
# All inputs but the first say which pixels to take.
_SAMPLERS = frozenset({"Resize", "Upsample", "GridSample", "RoiAlign", "MaxRoiPool"})
# No edge of these lies on a round number.
_NO_ROUND_EDGE = frozenset({"IsNaN", "IsInf", "DynamicQuantizeLinear"})
_QUANTIZED_LAYERS = frozenset({"MatMulInteger", "ConvInteger", "QLinearMatMul", "QLinearConv"})
_CHOOSERS = frozenset({"Where", "Min", "Max", "Concat"})  # they pass one operand on as it is
_SATURATING = frozenset({"Clip", "HardSigmoid"})  # they give their bounds exactly
_TABULAR = frozenset(facts.ops_with(Trait.TABULAR))  # most of them compare or look up
_ON_COLUMNS = (*facts.MOVES, *_TABULAR, "Add", "Sub", "Mul", "Div", "Cast", "Concat")


def rounding_matters(value: Value, build: Builder) -> bool:
    """Whether a rule must keep every bit of this value. Ask once the pattern has matched."""
    if _Fragility not in build.memo:
        build.memo[_Fragility] = _Fragility(build.model)
    fragility: _Fragility = build.memo[_Fragility]
    return fragility.of(value)


class _Fragility:
    """One sweep forward finds what is blurred, and one backward from the steps what is fragile."""

    def __init__(self, model: Model) -> None:
        nodes = sorted(model.walk(), key=lambda node: node.position)
        self.known = {value for node in nodes for value in node.outputs}
        self.blurred: set[Value] = set()
        self.fragile: set[Value] = set()
        reached = [node.output for node in nodes if _rounds_by_adding(node)]
        for node in nodes:
            floats = (value for value in node.inputs if value.tensor is None and _may_round(value))
            reached += [value for value in floats if _is_step(node, value)]
        for node in nodes if reached else ():
            self._blur(node)
        self._sharpen([each for node in nodes if node.op in facts.FORESTS for each in node.inputs])
        opened: set[Node] = set()
        for value in reached:
            if value in self.fragile or value in self.blurred or not _may_round(value):
                continue
            self.fragile.add(value)
            maker = value.producer or (value.graph.owner if value.tensor is None else None)
            if maker is not None and maker not in opened:
                opened.add(maker)
                reached += _operands(maker)

    def of(self, value: Value) -> bool:
        """Edits since the sweeps have made new values, and given old ones other users."""
        reached, seen = [value], {value}
        for each in reached:
            if each in self.fragile:
                return True
            if each in self.blurred or (each in self.known and each is not value):
                continue
            for user in each.uses:
                if _is_step(user, each):
                    return True
                owner = user.graph.owner if user.is_sink else user
                later = owner.outputs if owner and _reads(owner, each) else []
                reached += [result for result in later if _may_round(result) and result not in seen]
                seen.update(later)
        return False

    def _sharpen(self, columns: list[Value]) -> None:
        """A tree's thresholds lie on its training data, so a scaler blurs nothing."""
        for value in columns:
            node = value.made_by(*_ON_COLUMNS)
            if node is not None and value in self.blurred:
                self.blurred.remove(value)
                if node.op == "Concat" or sum(each.tensor is None for each in node.inputs) == 1:
                    columns += node.inputs

    def _blur(self, node: Node) -> None:
        if node.op == "If":
            for result, *sides in zip(
                node.outputs, *(side.outputs for side in node.subgraphs), strict=False
            ):
                if self.blurred.issuperset(sides):
                    self.blurred.add(result)
        elif node.op in _QUANTIZED_LAYERS or self._passes_blur_on(node):
            quantized = node.op in _QUANTIZED_LAYERS or facts.has(node, Trait.QUANTIZES)
            self.blurred.update(each for each in node.outputs if quantized or _may_round(each))

    def _passes_blur_on(self, node: Node) -> bool:
        if node.op in _JUMPS or node.op in _SATURATING or node.subgraphs or _rounds_by_adding(node):
            return False
        operands = _operands(node)
        if node.op in _CHOOSERS:
            return all(each in self.blurred for each in operands if _may_round(each))
        if facts.has(node, Trait.DEQUANTIZES) and any(each.tensor for each in operands[:1]):
            return operands[0].scalar is None
        return not self.blurred.isdisjoint(operands) or any(is_learned(v.tensor) for v in operands)


def _may_round(value: Value) -> bool:
    return bool(value.name) and (value.dtype in dtypes.FLOATS or value.dtype == dtypes.UNKNOWN)


def _operands(node: Node) -> list[Value]:
    """The values whose numbers go into the node's results."""
    given = [value for value in node.inputs if _reads(node, value)]
    return given + [value for graph in node.subgraphs for value in graph.outputs]


def _reads(node: Node, operand: Value) -> bool:
    """False if it takes only the operand's shape or type."""
    return node.op not in facts.NO_NEED_BUFFER or (
        node.op == "CastLike" and operand is node.inputs[0]
    )


def _is_step(node: Node, operand: Value) -> bool:
    """Whether its results may jump with this operand. Those of an unknown operator may."""
    if node.is_sink or node.subgraphs or node.op in _NO_ROUND_EDGE or node.op in facts.RANDOM:
        return False
    if node.op in _SAMPLERS:
        return operand in node.inputs[1:]
    if (
        node.op in _JUMPS
        or node.op in _END_AT_ONE
        or node.op in _TABULAR
        or not facts.traits(node.op)
    ):
        return True
    counts = any(value.uses and not _may_round(value) for value in node.outputs)
    return counts and _reads(node, operand)


def _rounds_by_adding(node: Node) -> bool:
    """x + 2**23 has no room for a fraction, so (x + 2**23) - 2**23 is a way to spell Round."""
    if node.op not in ("Add", "Sub") or node.output.dtype not in dtypes.FLOATS:
        return False
    digits = np.finfo(dtypes.NATIVE[node.output.dtype]).nmant
    numbers = [value.scalar for value in node.inputs]
    return any(isinstance(each, float) and abs(each) >= 2 ** (digits - 2) for each in numbers)
