"""One model's trip from its original to a written and verified result, not yet in its place.

What only some options need is imported on use, to keep the start quick.
"""

from __future__ import annotations

import tempfile
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from graphopt.data.given import given_sets
from graphopt.data.raw_inputs import raw_inputs
from graphopt.io import StagedModel
from graphopt.io.packing import openable
from graphopt.ir.contest import Referee
from graphopt.ir.graph import Model
from graphopt.ir.log import Log
from graphopt.job.blame import Blame
from graphopt.job.destinations import Task
from graphopt.job.option_checks import (
    doubts,
    doubts_about_shapes,
    require_fitting_state,
    require_inputs_for_keep,
)
from graphopt.job.padding import for_quantizing, notes_on_padding, require_mask, shares_of_padding
from graphopt.job.placement import Placement
from graphopt.job.report import Census, Report, detached
from graphopt.job.verifying import objection, subject_of, verifier_for
from graphopt.measure.worker import Worker
from graphopt.metadata.dtypes import has_dtype
from graphopt.options import NARROW_BITS, QUANTIZED_BITS, Options
from graphopt.passes import Remarks
from graphopt.pipeline.running import Progress, transform
from graphopt.pipeline.stages import PIPELINE, REHEARSAL, narrowing_stages
from graphopt.precision.half.retrying import Widening
from graphopt.sources import read_model, stored_size
from graphopt.targets import target_for
from graphopt.verification import Verification

if TYPE_CHECKING:
    from graphopt.job.answers import Answering
    from graphopt.job.genai import GenaiJob
    from graphopt.job.narrowing import Narrowing
    from graphopt.precision.layer import Offer
    from graphopt.precision.search import Search
    from graphopt.verification.generation import GenerationVerifier
    from graphopt.verification.speed import Speed
    from graphopt.verification.verifier import Verifier


@dataclass(frozen=True)
class Plan:
    """All that decides a candidate. The same plan gives the same model."""

    forms: Sequence[Offer] | None = None  # for each layer of the float result; None builds that
    kept_wide: frozenset[str] = frozenset()  # nodes that went wrong in float16
    banned: frozenset[tuple[str, str]] = frozenset()  # edits that verification has rolled back
    limit: int | None = None  # of the edits, while a faulty one is looked for


class Candidate(NamedTuple):
    model: Model
    log: Log
    remarks: Remarks


class Trip:
    """The drafts stay on disk for as long as `files` is open."""

    staged: StagedModel  # the best result so far
    search: Search | None = None
    verifier: Verifier | GenerationVerifier | None = None

    def __init__(
        self, task: Task, options: Options, progress: Progress, worker: Worker, files: ExitStack
    ) -> None:
        """Raises GraphoptError on bad options or inputs, before any long work."""
        self.source, self.options, self.progress = task.source, options, progress
        self.worker, self.files, self.placement = worker, files, Placement(task, options)
        progress("read")
        original = self._read()
        self._unedited: Model | None = original
        self.placement.read_files.add(original.weight_files)
        self.genai: GenaiJob | None = None
        if target_for(options).generates:
            from graphopt.job.genai import GenaiJob

            self.genai = GenaiJob(original, options, task.folder)
        self._rehearse()
        require_fitting_state(options, original)
        require_mask(options, original)
        self.answering = self._answering(original)
        if self.answering is None:
            require_inputs_for_keep(options)
            self.sets = given_sets(original, options, self.placement.source)
        else:
            self.sets = self.answering.sets(original, options.inputs)
            self.options = options = replace(options, inputs=[each.feeds for each in self.sets])
        before = Census.of(original, stored_size(self.source, original))
        path = None if self.placement.source is None else str(self.placement.source)
        self.report = Report(path, None, before, before, Verification("skipped"))
        self.report.warnings += [*doubts(options), *doubts_about_shapes(options, original)]
        self.narrowing: Narrowing | None = None
        if options.dtype in NARROW_BITS:
            from graphopt.job.narrowing import Narrowing

            self.narrowing = Narrowing(self.source, original, options, self.sets, worker, progress)
        self.float_options = self.narrowing.float_options if self.narrowing else options
        self._padding = shares_of_padding(original, self.sets) if options.target else {}
        if options.dtype in QUANTIZED_BITS:
            self.float_options = for_quantizing(self.float_options, self._padding)
        self.referee, self._dumps = self._referee(), count(1)

    def start(self, processes: ExitStack) -> None:
        """Makes and verifies the float result, and prepares a `search` if it is to be narrowed."""
        if self.options.verify:
            self.verifier = self._verifier()
            processes.push(self.verifier)
        self._accept(*self._verified(Plan()))
        report, dtype = self.report, self.options.dtype or ""
        report.notes += notes_on_padding(self.staged.path, self.options, self._padding)
        if self.narrowing is None or objection(self.options, report.verification):
            return
        if has_dtype(self.staged.model, dtype):
            did = "quantized this model" if dtype in QUANTIZED_BITS else "made this model float16"
            report.notes.append(f"graphopt has {did} before, so it stays as it is")
            return
        in_float = self.staged
        if (widened := self.narrowing.widened(in_float)) is not None:
            in_float = self.files.enter_context(self.placement.staged(widened))
        # Beside the float file, since a runtime reads a candidate's weights from one folder.
        folder = Path(tempfile.mkdtemp(dir=in_float.path.parent))
        self.search = self.narrowing.start(
            in_float, report.verification, folder, lambda forms: self.build(Plan(forms)).model
        )

    def finish(self, choices: Iterable[Sequence[Offer]] | None = None) -> None:
        """Leaves the result in `staged`, and tells of it in `report`. A judge brings `choices`."""
        report = self.report
        if self.search is not None:
            self._narrow(self.search, self.search.choices() if choices is None else choices)
        if self.verifier and report.verification.status == "verified" and report.edits:
            self.progress("time")
            report.speed = self._speed(self.verifier)
        if self.genai is not None:
            name = Path(str(self.source)).relative_to(self.placement.task.folder or "").as_posix()
            report.details["genai_config"] = self.genai.config(self.staged.model, name)
        report.after = Census.of(self.staged.model, self.staged.size)
        report.objection = report.objection or objection(self.options, report.verification)

    def build(self, plan: Plan, is_draft: bool = False) -> Candidate:
        """The only way to a candidate. Only a draft is dumped and shows its edits."""
        log = Log(self.options.diff and is_draft, plan.limit, plan.banned)
        if plan.forms is None:
            model, self._unedited = self._unedited or self._read(), None
            stages, self._dumps = self.genai.stages if self.genai else PIPELINE, count(1)
        else:
            assert self.narrowing is not None
            model, apply, forms = self.narrowing.float_copy(), self.narrowing.apply, plan.forms
            stages = narrowing_stages(
                self.options.dtype, lambda rewriter: apply(rewriter, forms, plan.kept_wide)
            )
        options, dumps = self.float_options, self._dumps if is_draft else None
        remarks = transform(model, options, log, self.progress, self.referee, stages, dumps)
        return Candidate(model, log, remarks)

    def _verified(self, plan: Plan) -> tuple[Candidate, StagedModel, Verification]:
        """Mends the plan until its draft stands, or nothing is left to mend."""

        def verdict_on(part: Log) -> Verification:
            with ExitStack() as files:
                return self._draft(replace(plan, banned=part.banned, limit=part.limit), files)[2]

        blame, widening = Blame(verdict_on), Widening()
        while True:
            with ExitStack() as files:
                candidate, staged, verdict = self._draft(plan, files)
                is_widened = widening.widen_first_fault(verdict)
                if not is_widened and not blame.undo_first_fault(candidate.log, verdict):
                    self.files.enter_context(files.pop_all())
                    self.report.rolled_back += blame.undone
                    candidate.remarks.notes += widening.notes
                    return candidate, staged, verdict
            plan = replace(plan, banned=blame.banned, kept_wide=frozenset(widening.kept))

    def _draft(self, plan: Plan, files: ExitStack) -> tuple[Candidate, StagedModel, Verification]:
        candidate = self.build(plan, is_draft=plan.limit is None)
        self.progress("write")
        staged = files.enter_context(self.placement.staged(candidate.model))
        in_float = self.report.verification
        if self.verifier is None or (plan.forms is not None and in_float.status != "verified"):
            return candidate, staged, in_float
        self.progress("verify")
        result = subject_of(staged.path)
        if plan.forms is not None and self.options.dtype in QUANTIZED_BITS:
            float_file = openable(self.staged.path)
            return candidate, staged, self.verifier.check_quantized(result, float_file, in_float)
        return candidate, staged, self.verifier.check(result, in_half=plan.forms is not None)

    def _accept(self, candidate: Candidate, staged: StagedModel, verdict: Verification) -> None:
        self.staged, self.report.verification = staged, verdict
        self.report.edits += map(detached, candidate.log.edits)
        self.report.add(candidate.remarks)

    def _narrow(self, search: Search, choices: Iterable[Sequence[Offer]]) -> None:
        from graphopt.precision.reporting import failure_of, remarks_on

        report = self.report
        for forms in choices:
            candidate, staged, verdict = self._verified(Plan(forms))
            if verdict.status == "failed" or search.holds(staged.path, staged.model):
                self._accept(candidate, staged, verdict)
                break
        else:
            report.objection = failure_of(search)
        if report.verification.status != "failed":
            report.add(remarks_on(search))

    def _read(self) -> Model:
        return read_model(self.source, self.options.outputs)

    def _answering(self, original: Model) -> Answering | None:
        if self.options.dtype not in QUANTIZED_BITS or self.placement.source is None:
            return None
        from graphopt.job.answers import answering_for

        return answering_for(original, self.placement.source, self.options, self.progress)

    def _speed(self, verifier: Verifier | GenerationVerifier) -> Speed | None:
        if self.answering is None or self.search is None or self.genai is not None:
            return verifier.speed()
        from graphopt.verification.generation import timed_generation

        files = subject_of(self.source).file, subject_of(self.staged.path).file
        decoder, prompt = self.answering.decoder, self.answering.typical_prompt
        return timed_generation(files, decoder, prompt, self.search.request.runtime, self.worker)

    def _rehearse(self) -> None:
        """Mistakes in these options would show late, or as faults of the original."""
        options = self.options
        if options.start_at or options.rename or raw_inputs(options):
            # A step's inputs and outputs are not there yet.
            options = replace(options, passes=(), rename={} if options.as_step else options.rename)
            transform(self._read(), options, stages=REHEARSAL)

    def _verifier(self) -> Verifier | GenerationVerifier:
        """Under a floor, the search runs every set, so the first few will do here."""
        from graphopt.verification.verifier import KEPT_SETS

        sets, options = self.sets, self.options
        if self.genai is not None:
            return self.genai.verifier(self.source, options, sets)
        if options.dtype in QUANTIZED_BITS:
            sets = sets.part(slice(max(KEPT_SETS, len(options.expect))))
        return verifier_for(self.source, self.float_options, True, self.progress, sets)

    def _referee(self) -> Referee | None:
        if not self.options.tune:
            return None
        from graphopt.job.result_inputs import translated, with_starts
        from graphopt.tuning.referee import TimingReferee

        sets = with_starts(self.sets, self.source, self.options, self.worker)
        feeds = translated(sets, self.options, renamed=False).first_feeds()
        return TimingReferee(target_for(self.options), feeds, self.worker, self.progress)
