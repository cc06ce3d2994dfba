"""One model's trip: read, passes, write to a temporary file, verify that file, rename."""

import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from graphopt.errors import GraphoptError, guarded
from graphopt.io import StagedModel, stage_model
from graphopt.io.exclusion import Watch
from graphopt.io.places import place
from graphopt.ir.contest import Referee
from graphopt.ir.graph import Model
from graphopt.ir.log import Log
from graphopt.ir.proto import ModelProto
from graphopt.ir.to_proto import model_to_proto
from graphopt.options import Options, StrPath, from_keywords
from graphopt.passes import Remarks
from graphopt.pipeline import slips
from graphopt.pipeline.blame import Blame
from graphopt.pipeline.destinations import claims_for
from graphopt.pipeline.real_inputs import real_inputs
from graphopt.pipeline.report import Census, Report, detached
from graphopt.pipeline.running import Progress, quiet, transform
from graphopt.pipeline.verifying import accepts, subject_of, verifier_for
from graphopt.sources import Source, diagnose, name_of, read_model, stored_size
from graphopt.targets import target_for
from graphopt.verification import Verification, Verifier
from graphopt.verification.timing import Speed


@dataclass(frozen=True)
class Result:
    model: ModelProto
    report: Report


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
    return Result(job.result, report)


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
        with guarded(self.name, lambda: diagnose(self.source)), ExitStack() as stack:
            self.progress("read")
            model = read_model(self.source)
            self.read_files.add(model.weight_files)
            doubts = [*slips.doubts(self.options), *slips.doubts_about_shapes(self.options, model)]
            before = Census.of(model, stored_size(self.source, model))
            verifier = None
            if self.options.verify:
                verifier = stack.enter_context(verifier_for(self.source, self.options))
            self.referee = stack.enter_context(self._referee(model))
            blame = Blame(lambda log: self._probe(log, verifier))
            while True:
                log = Log(self.options.diff, banned=blame.banned)
                with self._attempt(model, log, self.options) as (staged, remarks):
                    verification = self._verify(staged, verifier)
                    if not blame.undo_first_fault(log, verification):
                        speed = self._speed(verifier, verification, log)
                        stack.close()  # Windows renames no file that the runtime has open
                        after = Census.of(model, staged.size)
                        edits = [detached(edit) for edit in log.edits]
                        output = self._commit(staged, verification, log)
                        break
                model = read_model(self.source)
        source = None if self.path is None else str(self.path)
        said = remarks.notes, [*doubts, *remarks.warnings], remarks.details
        return Report(
            source, output, before, after, verification, blame.undone, *said, edits, speed
        )

    def _referee(self, model: Model) -> AbstractContextManager[Referee | None]:
        if not self.options.tune:
            return nullcontext()
        from graphopt.tuning.referee import TimingReferee

        feeds = next(real_inputs(model, self.options), None)
        return TimingReferee(target_for(self.options), feeds, self.progress)

    @contextmanager
    def _attempt(
        self, model: Model, log: Log, options: Options
    ) -> Iterator[tuple[StagedModel, Remarks]]:
        remarks = transform(model, options, log, self.progress, self.referee)
        self.progress("write")
        with ExitStack() as stack:
            target = self.target
            if target is None:
                target = Path(stack.enter_context(tempfile.TemporaryDirectory()), "model.onnx")
            yield stack.enter_context(self._staged(model, target)), remarks

    def _staged(self, model: Model, target: Path) -> AbstractContextManager[StagedModel]:
        return stage_model(model, target, self._in_place, self.spared)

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

    def _probe(self, log: Log, verifier: Verifier | None) -> Verification:
        options = replace(self.options, dump_passes=None)
        with self._attempt(read_model(self.source), log, options) as (staged, _):
            return self._verify(staged, verifier)

    @property
    def _in_place(self) -> bool:
        return bool(self.path and self.target and place(self.path) == place(self.target))

    def _commit(self, staged: StagedModel, verification: Verification, log: Log) -> str | None:
        # A file that is already optimal keeps its bytes, whoever serialized them.
        unchanged = self._in_place and not log.edits
        if self.target is None or unchanged or not accepts(self.options, verification):
            return None
        staged.commit(self.read_files)
        return str(self.target)


class _JobInMemory(Job):
    result: ModelProto  # once `run` has returned

    def _staged(self, model: Model, target: Path) -> AbstractContextManager[StagedModel]:
        model.weight_files = frozenset()  # the caller gets one message, so that is what is verified
        return super()._staged(model, target)

    def _commit(self, staged: StagedModel, verification: Verification, log: Log) -> None:
        if staged.weights is None:
            self.result = ModelProto.FromString(staged.path.read_bytes())
        else:
            self.result = model_to_proto(staged.model)  # too large to be serialized whole
