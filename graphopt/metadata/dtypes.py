"""The metadata that says that a model is quantized, so that a second run loses no more quality."""

from graphopt.ir.graph import Model
from graphopt.ir.rewriter import Rewriter
from graphopt.metadata.versioned import dumps, reading

_KEY, _VERSION = "graphopt.quantized", 1


def mark_quantized(rewriter: Rewriter, dtype: str) -> None:
    with rewriter.edit_header("mark_quantized", _KEY):
        rewriter.model.set_metadata(_KEY, dumps(_VERSION, dtype=dtype))


def is_quantized(model: Model) -> bool:
    text = model.metadata(_KEY)
    if text is None:
        return False
    with reading(text, _VERSION, f"the metadata {_KEY}"):
        return True
