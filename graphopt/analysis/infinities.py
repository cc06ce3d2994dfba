"""Which values hold no infinity, whatever the model is given. They may still hold a NaN."""

import math

import numpy as np

from graphopt.ir import dtypes, facts
from graphopt.ir.facts import Trait
from graphopt.ir.graph import Node, Value

_SATURATING = ("Sigmoid", "HardSigmoid", "Tanh", "Erf", "Sin", "Cos", "Softmax")
# An infinity makes their statistics NaN. Those of a BatchNormalization are stored.
_BY_OWN_STATISTICS = set(facts.ops_with(Trait.NORMALIZES)) - {"BatchNormalization"}
_MAKING_NONE = {
    *facts.ops_with(Trait.KEEPS_FINITE),
    *facts.ops_with(Trait.PRODUCT),
    *("Relu", "LeakyRelu", "Gelu", "HardSwish", "Clip", "Sum", "Resize", "GlobalAveragePool"),
}


def is_never_infinite(value: Value, proved: set[Value]) -> bool:
    """Short of an overflow. `proved` holds the values that earlier calls have cleared."""
    reached, seen = [value], {value}
    for each in reached:
        if each in proved or not each.name or each.dtype in (*dtypes.INTEGERS, dtypes.BOOL):
            continue
        sources = _sources_of_infinity(each)
        if sources is None:
            return False
        reached += [source for source in dict.fromkeys(sources) if source not in seen]
        seen.update(sources)
    proved |= seen
    return True


def _sources_of_infinity(value: Value) -> list[Value] | None:
    """The values that alone could make this one infinite. None if there is no telling."""
    if value.tensor is not None:
        is_clear = value.dtype in dtypes.FLOATS and not np.isinf(value.tensor.numpy()).any()
        return [] if is_clear else None
    node = value.producer
    if node is None or node.suspect or value is not node.output:
        return None
    if node.op in _SATURATING or (node.op == "Clip" and _has_both_bounds(node)):
        return []
    if node.op in _BY_OWN_STATISTICS:
        return node.inputs[1:] if node.attrs.get("epsilon", 1e-5) > 0 else None
    if node.op == "Add":
        for x, term in (node.inputs, node.inputs[::-1]):
            if _is_multiple_of_sine(term, x):  # the sine of an infinity is NaN
                return [term]
    if node.op == "Div":
        divisor = node.inputs[1].array
        return node.inputs[:1] if divisor is not None and divisor.all() else None
    return node.inputs if node.op in _MAKING_NONE or _is_square(node) else None


def _has_both_bounds(clip: Node) -> bool:
    bounds = (facts.number(clip, name, math.inf) for name in ("min", "max"))
    return all(bound is not None and math.isfinite(bound) for bound in bounds)


def _is_square(node: Node) -> bool:
    return node.op == "Pow" and node.inputs[1].scalar == 2


def _is_multiple_of_sine(term: Value, x: Value) -> bool:
    """As the second term of the Snake activation, x + sin(a * x)^2 / a."""
    sines = (factor.made_by("Sin") for factor in _factors(term))
    return any(x in _factors(sine.inputs[0]) for sine in sines if sine is not None)


def _factors(value: Value, reach: int = 3) -> list[Value]:
    """The value itself, and those that it is a product of."""
    node = value.made_by("Mul", "Div", "Pow") if reach else None
    if node is None or (node.op == "Pow" and not _is_square(node)):
        return [value]
    operands = node.inputs if node.op == "Mul" else node.inputs[:1]
    return [value, *(factor for each in operands for factor in _factors(each, reach - 1))]
