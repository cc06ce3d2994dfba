"""Patterns that `fuse` or a runtime turns into one kernel, and a change of layout would break."""

from itertools import islice

from graphopt.ir import facts
from graphopt.ir.facts import Trait
from graphopt.ir.graph import Node, Value
from graphopt.ir.target import Fusion, Target

_LAST_TWO_SWAPPED = ((0, 1, 3, 2), (0, 2, 1))  # the second has its heads joined to the batch
_NORM_OPSET = 17  # has LayerNormalization


def fuses(root: Value, user: Node, target: Target) -> bool:
    """Whether a conversion between `root` and `user` would keep apart what gets fused."""
    maker = root.producer
    if maker is None:
        return False
    dequantized, quantized = maker.op == "DequantizeLinear", user.op == "QuantizeLinear"
    if dequantized or quantized:
        # A conversion between the two is a quantized operator of its own.
        return dequantized != quantized and target.fuses(Fusion.QUANTIZED_OPERATOR)
    if maker.op not in ("Conv", "ConvTranspose") or user.op in ("Cast", "Identity"):
        return False
    computed = (value for value in user.inputs if value.name and value.tensor is None)
    is_activation = Trait.ELEMENTWISE in facts.traits(user.op) and len([*islice(computed, 2)]) == 1
    return is_activation and target.fuses(Fusion.LAYER_WITH_NEXT)


def transposes_keys(transpose: Node, perm: tuple[int, ...]) -> bool:
    """Attention's Q @ K.T: runtimes fold this one into the MatMul, and fusions look for it."""
    if perm not in _LAST_TWO_SWAPPED:
        return False
    keys = transpose.output
    user = keys.only_user
    if user is not None and user.op in ("Mul", "Div"):
        keys, user = user.output, user.output.only_user
    is_product = user is not None and user.op == "MatMul" and user.inputs[1] is keys
    return is_product and transpose.inputs[0].producer is not None


def is_core_of_norm(node: Node, opset: int) -> bool:
    """Whether it takes the variance of a spelled-out norm over the last axis, or divides by it."""
    if opset < _NORM_OPSET or node.op not in ("ReduceMean", "Div", "Mul"):
        return False
    if node.op == "ReduceMean":
        return _is_variance(node)
    return any(_is_deviation(value) for value in node.inputs)


def _is_deviation(value: Value) -> bool:
    for _ in range(4):  # an epsilon, a root, perhaps a reciprocal
        node = value.producer
        if node is None or not node.inputs:
            return False
        if node.op == "ReduceMean":
            return _is_variance(node)
        computed = [given for given in node.inputs if given.tensor is None]
        if Trait.ELEMENTWISE not in facts.traits(node.op) or len(computed) != 1:
            return False
        value = computed[0]
    return False


def _is_variance(mean: Node) -> bool:
    data = mean.inputs[0]
    square = data.made_by("Pow", "Mul")
    if square is None or facts.ints(mean, "axes") not in ((-1,), ((data.rank or 0) - 1,)):
        return False
    return square.op == "Pow" or square.inputs[0] is square.inputs[1]
