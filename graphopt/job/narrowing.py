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
from graphopt.measure.quality.keep import parse_keep
from graphopt.measure.worker import Worker
from graphopt.options import QUANTIZED_BITS, TIME_LIMIT, Options
from graphopt.passes.lookup_tables import protect_marked
from graphopt.passes.save_work import TIMED_RULES
from graphopt.pipeline.running import Progress
from graphopt.precision.layer import Offer
from graphopt.precision.layers.convolutions import RULES_FOR_FLOAT_ONLY
from graphopt.precision.opsets import opset_for
from graphopt.precision.search import Goal, Request, Search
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
        seconds = TIME_LIMIT if options.time_limit is None else options.time_limit
        self.deadline = time.monotonic() + seconds
        self.float_options = _float_options(original, options)
        self.goal = _goal(original, options, sets) if options.has_floor else None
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
        request = Request(
            dtype=options.dtype or "",
            sets=self.sets,
            goal=self.goal,
            deadline=self.deadline,
            runtime=RUNTIMES[target.name] if ran_there else OrtSession,
            build=build,
            worker=self.worker,
            store=Store(folder),
            progress=self.progress,
        )
        self.search = Search(rewriter, request)
        return self.search

    def float_copy(self) -> Model:
        model = read_model(self._float.path)
        model.weight_files = self._float.model.weight_files
        return model


def _float_options(original: Model, options: Options) -> Options:
    """For the result in float that is then quantized: in an opset and a spelling that suit that."""
    if options.dtype not in QUANTIZED_BITS:
        return options
    if original.training or options.as_step:
        raise GraphoptError("a training model can't be quantized, as its weights change")
    float_only = RULES_FOR_FLOAT_ONLY if options.inputs else ()
    opset = options.opset or opset_for(original, QUANTIZED_BITS[options.dtype], target_for(options))
    skip = *options.skip, *names_of(TIMED_RULES), *float_only
    return replace(options, dtype=None, skip=skip, opset=opset)


def _goal(original: Model, options: Options, sets: Dataset) -> Goal:
    keep = None if options.keep is None else parse_keep(options.keep)
    names = options.outputs or [value.name for value in original.graph.outputs]
    output = options.keep_output or next(iter(names), "")
    if output not in names:
        raise unknown_name("output", output, names)
    for given in sets:
        for name, feed in given.feeds.items():
            if isinstance(feed, np.ndarray) and feed.dtype.kind == "f" and np.isnan(feed).any():
                raise GraphoptError(f"{given.label}: the input {name!r} holds NaN")
    return Goal(options.rename.get(output, output), keep)
