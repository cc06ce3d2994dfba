"""The large weights that a quantized model still holds in float, each with the reason."""

from collections.abc import Iterator, Mapping
from typing import Any

from graphopt.ir import dtypes
from graphopt.ir.graph import Model, Value
from graphopt.precision.half.sources import READERS_OF_SCALES

_LEAST_BYTES, _LEAST_SHARE = 16384, 0.005  # the second of all weights


def left_in_float(model: Model, told: Mapping[Value, str | None]) -> list[dict[str, Any]]:
    """The largest first. `told` has each layer's weights: None if narrowed, or else why not."""
    tensors = {v: tensor for v in model.values() if (tensor := v.tensor or v.default) is not None}
    least = max(_LEAST_BYTES, _LEAST_SHARE * sum(each.nbytes for each in tensors.values()))
    large = [v for v, t in tensors.items() if t.dtype in dtypes.FLOATS and t.nbytes >= least]
    return [
        {"name": weight.name, "bytes": tensors[weight].nbytes, "why": why}
        for weight in sorted(large, key=lambda weight: -tensors[weight].nbytes)
        if (why := told[weight] if weight in told else _why_in_no_layer(weight))
    ]


def _why_in_no_layer(weight: Value) -> str | None:
    """None for the scales of what is quantized already."""
    readers = sorted(set(_readers(weight)))
    if set(readers) <= set(READERS_OF_SCALES):
        return None
    if weight.default is not None:
        return "it is listed as an input; --constant-weights makes it a constant"
    if weight.protected:
        return "it is a distributed table"
    if weight.dtype != dtypes.FLOAT:
        return f"its type is {dtypes.name(weight.dtype)}"
    return f"no narrow form suits its use by {' and '.join(readers)}"


def _readers(weight: Value) -> Iterator[str]:
    for user in weight.uses:
        yield "the outputs" if user.is_sink else user.op
