"""Sets up the search for `--dtype fp16`, `int8` or `int4` from a user's options."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from graphopt.data.dataset import Dataset
from graphopt.errors import GraphoptError, unknown_name
from graphopt.io import StagedModel
from graphopt.ir.graph import Model
from graphopt.ir.rewriter import Rewriter
from graphopt.ir.rules import names_of
from graphopt.job.result_inputs import translated, with_starts
from graphopt.measure.quality.keep import Keep, parse_keeps
from graphopt.measure.worker import Worker
from graphopt.options import QUANTIZED_BITS, Options
from graphopt.passes.lookup_tables import protect_marked
from graphopt.passes.save_work import TIMED_RULES
from graphopt.pipeline.running import Progress, transform
from graphopt.pipeline.stages import WIDENING
from graphopt.precision.half.sources import has_half_weights, store_as_halves
from graphopt.precision.layer import Offer
from graphopt.precision.layers.convolutions import RULES_FOR_FLOAT_ONLY
from graphopt.precision.opsets import opset_for
from graphopt.precision.search import Request, Search
from graphopt.precision.store import Store
from graphopt.runtimes import RUNTIMES, OrtSession
from graphopt.sources import Source, read_model
from graphopt.targets import target_for
from graphopt.verification import Verification


class Narrowing:
    search: Search  # once it has started

    def __init__(
        self,
        source: Source,
        original: Model,
        options: Options,
        sets: Dataset,
        worker: Worker,
        progress: Progress,
    ) -> None:
        """Raises GraphoptError on bad options or inputs, before any long work."""
        self.options, self.worker, self.progress = options, worker, progress
        self._start, self._was_half = time.monotonic(), False
        self.float_options = _float_options(original, options)
        self.keeps = _keeps(original, options, sets) if options.has_floor else None
        self.sets = translated(with_starts(sets, source, options, worker), options)

    def start(
        self,
        in_float: StagedModel,
        verdict: Verification,
        folder: Path,
        build: Callable[[Sequence[Offer]], Model],
    ) -> Search:
        """Calibrates the float result, of which `verdict` tells where it runs."""
        self._float, options, target = in_float, self.options, target_for(self.options)
        rewriter = Rewriter(self.float_copy(), None, options.trust_dim_names, target)
        rewriter.keep_loadable_in([target])
        protect_marked(rewriter, options)
        rewriter.refresh()
        ran_there = verdict.status == "verified" and target.name in verdict.runtime
        renamed, limit = options.rename.get, options.time_limit
        request = Request(
            dtype=options.dtype or "",
            sets=self.sets,
            keeps=self.keeps,
            state={renamed(old, old): renamed(new, new) for old, new in options.state.items()},
            seconds=limit and limit - (time.monotonic() - self._start),
            runtime=RUNTIMES[target.name] if ran_there else OrtSession,
            build=build,
            worker=self.worker,
            store=Store(folder),
            progress=self.progress,
        )
        self.search = Search(rewriter, request)
        return self.search

    def float_copy(self) -> Model:
        return _copy_of(self._float)

    def widened(self, result: StagedModel) -> Model | None:
        """Layers are quantized from float32. None unless this result has weights in float16."""
        self._was_half = self.options.dtype in QUANTIZED_BITS and has_half_weights(result.model)
        if not self._was_half:
            return None
        model = _copy_of(result)
        transform(model, replace(self.float_options, dtype="fp32"), stages=WIDENING)
        return model

    def apply(self, rewriter: Rewriter, forms: Sequence[Offer], kept_wide: frozenset[str]) -> None:
        self.search.apply(rewriter, forms, kept_wide)
        if self._was_half:
            store_as_halves(rewriter)


def _copy_of(staged: StagedModel) -> Model:
    model = read_model(staged.path)
    model.weight_files = staged.model.weight_files
    return model


def _float_options(original: Model, options: Options) -> Options:
    """For the result in float that is then quantized: in an opset and a spelling that suit that."""
    if options.dtype not in QUANTIZED_BITS:
        return options
    if original.training or options.as_step:
        raise GraphoptError("a training model can't be quantized, as its weights change")
    float_only = RULES_FOR_FLOAT_ONLY if options.inputs else ()
    bits, target = QUANTIZED_BITS[options.dtype], target_for(options)
    opset = options.opset or opset_for(original, bits, target, bool(options.inputs))
    skip = *options.skip, *names_of(TIMED_RULES), *float_only
    return replace(options, dtype=None, skip=skip, opset=opset)


def _keeps(original: Model, options: Options, sets: Dataset) -> list[Keep]:
    """Each with the name that its output has in the result."""
    keeps = [] if options.keep is None else parse_keeps(options.keep)
    names = options.outputs or [value.name for value in original.graph.outputs]
    if options.keep_output is not None and (len(keeps) > 1 or any(k.output for k in keeps)):
        raise GraphoptError(
            "--keep-output goes with a single --keep; say --keep OUTPUT=MEASURE:FLOOR"
        )
    first = options.keep_output or next(iter(names), "")
    for name in (first, *(keep.output for keep in keeps if keep.output is not None)):
        if name not in names:
            raise unknown_name("output", name, names)
    for given in sets:
        for name, feed in given.feeds.items():
            if isinstance(feed, np.ndarray) and feed.dtype.kind == "f" and np.isnan(feed).any():
                raise GraphoptError(f"{given.label}: the input {name!r} holds NaN")
    outputs = (keep.output or first for keep in keeps)
    return [
        replace(k, output=options.rename.get(o, o)) for k, o in zip(keeps, outputs, strict=True)
    ]
