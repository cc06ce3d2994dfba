"""One model's trip: read, passes, write to a temporary file, verify that file, rename."""

import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from graphopt.errors import GraphoptError, guarded
from graphopt.io import StagedModel, stage_model, write_model
from graphopt.io.exclusion import Watch
from graphopt.io.places import place
from graphopt.ir.contest import Referee
from graphopt.ir.graph import Model
from graphopt.ir.log import Log
from graphopt.ir.proto import ModelProto
from graphopt.ir.raw_inputs import raw_inputs
from graphopt.ir.to_proto import model_to_proto
from graphopt.options import QUANTIZED_BITS, Options, StrPath, from_keywords
from graphopt.pipeline import slips
from graphopt.pipeline.blame import Blame
from graphopt.pipeline.custom_ops import using_custom_ops
from graphopt.pipeline.destinations import claims_for
from graphopt.pipeline.draft import Draft
from graphopt.pipeline.real_inputs import RealInputs
from graphopt.pipeline.report import Census, Report, Rollback, detached
from graphopt.pipeline.running import Progress, quiet, transform
from graphopt.pipeline.stages import REHEARSAL
from graphopt.pipeline.verifying import accepts, subject_of, verifier_for
from graphopt.precision.half.retrying import Widening
from graphopt.sources import Source, diagnose, name_of, read_model, stored_size
from graphopt.targets import target_for
from graphopt.verification import Verification, Verifier
from graphopt.verification.timing import Speed

if TYPE_CHECKING:
    from graphopt.pipeline.half_floor import HalfFloor
    from graphopt.pipeline.quantizing import Quantizing


@dataclass(frozen=True)
class Result:
    model: ModelProto
    report: Report
    external_data: bool | None = None

    def save(self, path: StrPath) -> None:
        """Write the model, with its weights beside it if `external_data` or its size says so."""
        write_model(read_model(self.model), path, self.external_data)


def optimize(model: Source, **options: Any) -> Result:
    """Optimize a path or a ModelProto, which is left as it was. No file is written.

    The options are the command's flags; docs/python.md lists them. Raises GraphoptError on bad
    input, and on a result that failed verification or lacks a required one.
    """
    job = _JobInMemory(model, None, from_keywords(Options, options))
    claims_for([job.path] if job.path else [], job.options).require_no_clash()
    report = job.run()
    if not accepts(job.options, report.verification):
        verdict = "is unverified" if report.verification.status != "failed" else "differs"
        raise GraphoptError(f"{job.name}: the result {verdict}: {report.verification.reason}")
    return Result(job.result, report, job.options.external_data)


class Job:
    def __init__(
        self,
        source: Source,
        target: StrPath | None,
        options: Options,
        progress: Progress = quiet,
        spared: frozenset[Path] = frozenset(),
    ) -> None:
        self.source, self.options, self.progress = source, slips.as_meant(options), progress
        self.name = name_of(source)
        self.path = None if isinstance(source, ModelProto) else Path(source)
        self.target = None if target is None else Path(target)
        self.spared = spared
        self.read_files = Watch(*([self.path] if self.path else []))

    def run(self) -> Report:
        with guarded(self.name, lambda: diagnose(self.source)), ExitStack() as files:
            self.progress("read")
            model = self._read()
            self.read_files.add(model.weight_files)
            self._rehearse()
            files.enter_context(using_custom_ops(self.options.custom_ops))
            doubts = [*slips.doubts(self.options), *slips.doubts_about_shapes(self.options, model)]
            before = Census.of(model, stored_size(self.source, model))
            # The runtimes end first, as Windows renames no file that one has open.
            with ExitStack() as runtimes:
                draft, undone, speed = self._best_draft(model, runtimes, files)
            after = Census.of(draft.staged.model, draft.staged.size)
            edits = [detached(edit) for edit in draft.log.edits]
            output = self._commit(draft.staged, draft.verification, draft.log)
        source, remarks = None if self.path is None else str(self.path), draft.remarks
        said = remarks.notes, [*doubts, *remarks.warnings], remarks.details
        return Report(
            source, output, before, after, draft.verification, undone, *said, edits, speed
        )

    def _read(self) -> Model:
        return read_model(self.source, self.options.outputs)

    def _rehearse(self) -> None:
        """Slips in these options would show late, or as faults of the original."""
        options = replace(self.options, dump_passes=None, tune=False, passes=())
        if options.start_at or options.rename or raw_inputs(options):
            # A step's inputs and outputs are not there yet.
            options = replace(options, rename={}) if options.as_step else options
            transform(self._read(), options, stages=REHEARSAL)

    def _best_draft(
        self, model: Model, runtimes: ExitStack, files: ExitStack
    ) -> tuple[Draft, list[Rollback], Speed | None]:
        quantizing, verifier = self._quantizing(), None
        options = self.options if quantizing is None else quantizing.float_options
        if options.verify:
            verifier = runtimes.enter_context(verifier_for(self.source, options))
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
            model = self._read()
        draft.remarks.notes += widening.notes
        draft = floor.judged(draft) if floor else draft
        if quantizing is not None and accepts(options, draft.verification):
            draft = quantizing.narrowed(draft, verifier, self._written, files)
        return draft, blame.undone, self._speed(verifier, draft.verification, draft.log)

    def _quantizing(self) -> "Quantizing | None":
        if self.options.dtype not in QUANTIZED_BITS:
            return None
        from graphopt.pipeline.quantizing import Quantizing

        return Quantizing(self.source, self.options, self.progress)

    def _half_floor(self, files: ExitStack) -> "HalfFloor | None":
        if self.options.dtype != "fp16" or self.options.keep is None:
            return None
        from graphopt.pipeline.half_floor import HalfFloor

        folder = Path(files.enter_context(tempfile.TemporaryDirectory()))
        return HalfFloor(self.source, self.options, self.referee, folder, self.progress)

    def _referee(self) -> AbstractContextManager[Referee | None]:
        if not self.options.tune:
            return nullcontext()
        from graphopt.tuning.referee import TimingReferee

        feeds = RealInputs(self._read(), self.options, renamed=False).first()
        return TimingReferee(target_for(self.options), feeds, self.progress)

    def _attempt(
        self, model: Model, log: Log, options: Options, verifier: Verifier | None, files: ExitStack
    ) -> Draft:
        if options.dtype == "fp16" and options.inputs:
            options = replace(options, inputs=RealInputs(self._read(), options))
        remarks = transform(model, options, log, self.progress, self.referee)
        self.progress("write")
        staged = files.enter_context(self._written(model))
        return Draft(staged, log, remarks, self._verify(staged, verifier))

    @contextmanager
    def _written(self, model: Model) -> Iterator[StagedModel]:
        with ExitStack() as stack:
            target = self.target
            if target is None:
                target = Path(stack.enter_context(tempfile.TemporaryDirectory()), "model.onnx")
            yield stack.enter_context(self._staged(model, target))

    def _staged(self, model: Model, target: Path) -> AbstractContextManager[StagedModel]:
        return stage_model(model, target, self._in_place, self.spared, self.options.external_data)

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
        options, model = replace(options, dump_passes=None), self._read()
        with ExitStack() as files:
            return self._attempt(model, log, options, verifier, files).verification

    @property
    def _in_place(self) -> bool:
        return bool(self.path and self.target and place(self.path) == place(self.target))

    def _commit(self, staged: StagedModel, verification: Verification, log: Log) -> str | None:
        # A file that is already optimal keeps its bytes, whoever serialized them.
        has_moved = bool(staged.weights) != bool(staged.model.weight_files)
        moves_weights = has_moved and self.options.external_data is not None
        unchanged = self._in_place and not log.edits and not moves_weights
        if self.target is None or unchanged or not accepts(self.options, verification):
            return None
        staged.commit(self.read_files)
        return str(self.target)


class _JobInMemory(Job):
    result: ModelProto  # once `run` has returned

    def _staged(self, model: Model, target: Path) -> AbstractContextManager[StagedModel]:
        model.weight_files = frozenset()  # the caller gets one message, so that is what is verified
        return stage_model(model, target)

    def _commit(self, staged: StagedModel, verification: Verification, log: Log) -> None:
        if staged.weights is None:
            self.result = ModelProto.FromString(staged.path.read_bytes())
        else:
            self.result = model_to_proto(staged.model)  # too large to be serialized whole
