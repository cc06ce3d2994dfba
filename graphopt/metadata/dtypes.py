"""Says that a model's numbers were narrowed, so that a second run loses no more quality."""

from graphopt.ir.graph import Model
from graphopt.ir.rewriter import Rewriter
from graphopt.metadata.versioned import dumps, reading
from graphopt.options import QUANTIZED_BITS

_VERSION = 1


def _key(dtype: str) -> str:
    return "graphopt.quantized" if dtype in QUANTIZED_BITS else "graphopt.dtype"


def record_dtype(rewriter: Rewriter, dtype: str) -> None:
    """If the stage at hand has changed anything."""
    if any(edit.pass_name == rewriter.pass_name for edit in rewriter.log.edits[-1:]):
        with rewriter.edit_header("mark_dtype", _key(dtype)):
            rewriter.model.set_metadata(_key(dtype), dumps(_VERSION, dtype=dtype))


def has_dtype(model: Model, dtype: str) -> bool:
    """int8 and int4 count as one."""
    text = model.metadata(_key(dtype))
    if text is None:
        return False
    with reading(text, _VERSION, f"the metadata {_key(dtype)}"):
        return True


def forget_dtype(rewriter: Rewriter, dtype: str) -> None:
    if has_dtype(rewriter.model, dtype):
        entries = rewriter.model.header.metadata_props
        with rewriter.edit_header("mark_dtype", _key(dtype)):
            entries.remove(next(entry for entry in entries if entry.key == _key(dtype)))
