"""Transforms, writes and verifies a model, again and again until a draft stands."""

from __future__ import annotations

import tempfile
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from graphopt.io import StagedModel
from graphopt.ir.contest import Referee
from graphopt.ir.graph import Model
from graphopt.ir.log import Log
from graphopt.job.blame import Blame
from graphopt.job.draft import Draft, Stager
from graphopt.job.report import Rollback
from graphopt.job.verifying import objection, subject_of, verifier_for
from graphopt.options import QUANTIZED_BITS, Options
from graphopt.pipeline.running import Progress, transform
from graphopt.precision.half.retrying import Widening
from graphopt.sources import Source, read_model
from graphopt.targets import target_for
from graphopt.verification import Verification
from graphopt.verification.speed import Speed

if TYPE_CHECKING:
    from graphopt.job.half_floor import HalfFloor
    from graphopt.job.quantizing import Quantizing
    from graphopt.job.real_inputs import RealInputs
    from graphopt.verification.verifier import Verifier


class Drafter:
    """What only some options need is imported on use, to keep the start quick."""

    def __init__(self, source: Source, options: Options, stage: Stager, progress: Progress) -> None:
        self.source, self.options, self.stage, self.progress = source, options, stage, progress

    def best_draft(
        self, model: Model, runtimes: ExitStack, files: ExitStack
    ) -> tuple[Draft, list[Rollback], Speed | None]:
        quantizing, verifier = self._quantizing(), None
        options = self.options if quantizing is None else quantizing.float_options
        if options.verify:
            verifier = runtimes.enter_context(
                verifier_for(self.source, options, True, self.progress)
            )
        self.referee = runtimes.enter_context(self._referee())
        widening, floor = Widening(), self._half_floor(files)

        def widened(log: Log) -> Log:
            return widening.applied_to(floor.applied_to(log) if floor else log)

        blame = Blame(lambda log: self._probe(widened(log), options, verifier))
        while True:
            with ExitStack() as attempt:
                log = widened(Log(options.diff, banned=blame.banned))
                draft = self._attempt(model, log, options, verifier, attempt)
                if not (
                    widening.widen_first_fault(draft.verification)
                    or blame.undo_first_fault(log, draft.verification)
                    or (floor and floor.widen_if_missed(draft))
                ):
                    files.enter_context(attempt.pop_all())
                    break
            model = read_model(self.source, self.options.outputs)
        draft.remarks.notes += widening.notes
        draft = floor.judged(draft) if floor else draft
        if quantizing is not None and not objection(options, draft.verification):
            draft = quantizing.narrowed(draft, verifier, self.stage, files)
        return draft, blame.undone, self._speed(verifier, draft.verification, draft.log)

    def _quantizing(self) -> Quantizing | None:
        if self.options.dtype not in QUANTIZED_BITS:
            return None
        from graphopt.job.quantizing import Quantizing

        return Quantizing(self.source, self.options, self.progress)

    def _half_floor(self, files: ExitStack) -> HalfFloor | None:
        if self.options.dtype != "fp16" or self.options.keep is None:
            return None
        from graphopt.job.half_floor import HalfFloor

        folder = Path(files.enter_context(tempfile.TemporaryDirectory()))
        return HalfFloor(self.source, self.options, self.referee, folder, self.progress)

    def _referee(self) -> AbstractContextManager[Referee | None]:
        if not self.options.tune:
            return nullcontext()
        from graphopt.tuning.referee import TimingReferee

        feeds = self._real_inputs(renamed=False).first()
        return TimingReferee(target_for(self.options), feeds, self.progress)

    def _attempt(
        self, model: Model, log: Log, options: Options, verifier: Verifier | None, files: ExitStack
    ) -> Draft:
        if options.dtype == "fp16" and options.inputs:
            options = replace(options, inputs=self._real_inputs())
        remarks = transform(model, options, log, self.progress, self.referee)
        self.progress("write")
        staged = files.enter_context(self.stage(model))
        return Draft(staged, log, remarks, self._verify(staged, verifier))

    def _verify(self, staged: StagedModel, verifier: Verifier | None) -> Verification:
        if verifier is None:
            return Verification("skipped")
        self.progress("verify")
        return verifier.check(subject_of(staged.path))

    def _speed(self, verifier: Verifier | None, verdict: Verification, log: Log) -> Speed | None:
        if verifier is None or verdict.status != "verified" or not log.edits:
            return None
        self.progress("time")
        return verifier.speed()

    def _probe(self, log: Log, options: Options, verifier: Verifier | None) -> Verification:
        options, model = (
            replace(options, dump_passes=None),
            read_model(self.source, self.options.outputs),
        )
        with ExitStack() as files:
            return self._attempt(model, log, options, verifier, files).verification

    def _real_inputs(self, renamed: bool = True) -> RealInputs:
        from graphopt.job.real_inputs import RealInputs

        return RealInputs(read_model(self.source, self.options.outputs), self.options, renamed)
