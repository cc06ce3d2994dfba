"""`--dtype fp16` and `fp32`: other weights and arithmetic behind the same interface."""

from collections.abc import Mapping

from graphopt.ir.graph import Model
from graphopt.ir.rewriter import Rewriter
from graphopt.metadata.versioned import dumps, reading
from graphopt.options import Options
from graphopt.precision.half.narrowing import narrow
from graphopt.precision.half.peaks import measure_peaks
from graphopt.precision.half.widening import widen

# Says that what is still float32 was left so on purpose.
_MARK, _MARK_VERSION = "graphopt.dtype", 1


def convert(rewriter: Rewriter, options: Options) -> None:
    """`options.inputs` must be arrays, as the model takes them now."""
    if options.dtype == "fp16":
        _to_half(rewriter, options)
    elif options.dtype == "fp32":
        _to_float(rewriter)


def _to_half(rewriter: Rewriter, options: Options) -> None:
    model, edits = rewriter.model, len(rewriter.log.edits)
    if _is_marked(model):
        return
    samples = (feeds for feeds in options.inputs if isinstance(feeds, Mapping))
    narrow(rewriter, measure_peaks(model, samples) if options.inputs else {})
    if len(rewriter.log.edits) > edits:
        with rewriter.edit_header("mark_dtype", _MARK):
            model.set_metadata(_MARK, dumps(_MARK_VERSION, dtype="fp16"))


def _to_float(rewriter: Rewriter) -> None:
    widen(rewriter)
    if _is_marked(rewriter.model):
        entries = rewriter.model.header.metadata_props
        with rewriter.edit_header("mark_dtype", _MARK):
            entries.remove(next(entry for entry in entries if entry.key == _MARK))


def _is_marked(model: Model) -> bool:
    text = model.metadata(_MARK)
    if text is None:
        return False
    with reading(text, _MARK_VERSION, f"the metadata {_MARK}"):
        return True
