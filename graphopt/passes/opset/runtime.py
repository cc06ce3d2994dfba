"""The opsets that onnxruntime (1.32) can run."""

from collections.abc import Iterable

NEWEST_LOADED = 28

# From these opsets on it has no kernel for these operators, and so refuses the whole model.
KERNELS_END = {
    **dict.fromkeys(("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"), 22),
    **dict.fromkeys(("Bernoulli", "Multinomial", "GlobalLpPool", "MaxRoiPool", "RoiAlign"), 22),
    "Swish": 25,
    **dict.fromkeys(("Optional", "OptionalGetElement", "OptionalHasElement"), 28),
    **dict.fromkeys(("QuantizeLinear", "DequantizeLinear"), 28),
}


def obstacles(ops: Iterable[str], source: int, target: int) -> dict[str, int]:
    """The operators that onnxruntime runs at `source` but not at `target`, and their last opset."""
    if target > NEWEST_LOADED:
        return {}
    return {op: KERNELS_END[op] - 1 for op in ops if source < KERNELS_END.get(op, 0) <= target}
