"""`--dtype fp16`: float16 weights and arithmetic behind the same interface."""

from graphopt.errors import GraphoptError
from graphopt.ir.graph import Model
from graphopt.ir.rewriter import Rewriter
from graphopt.ir.versioned import dumps, reading
from graphopt.options import Options
from graphopt.passes.half_precision.narrowing import narrow

# Says that what is still float32 was left so on purpose.
_MARK, _MARK_VERSION = "graphopt.dtype", 1


def convert(rewriter: Rewriter, options: Options) -> None:
    if options.dtype is None:
        return
    if options.dtype != "fp16":
        raise GraphoptError(f"can't convert to the type {options.dtype!r}; the only choice is fp16")
    if _is_marked(rewriter.model):
        return
    edits = len(rewriter.log.edits)
    narrow(rewriter)
    if len(rewriter.log.edits) > edits:
        with rewriter.edit_header("mark_dtype", _MARK):
            rewriter.model.set_metadata(_MARK, dumps(_MARK_VERSION, dtype="fp16"))


def _is_marked(model: Model) -> bool:
    text = model.metadata(_MARK)
    if text is None:
        return False
    with reading(text, _MARK_VERSION, f"the metadata {_MARK}"):
        return True
