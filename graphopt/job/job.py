"""One model's trip: read, passes, write to a temporary file, verify that file, rename."""

import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from graphopt.data.raw_inputs import raw_inputs
from graphopt.errors import GraphoptError, guarded
from graphopt.io import StagedModel, stage_model, write_model
from graphopt.io.exclusion import Watch
from graphopt.io.places import place, places_behind
from graphopt.ir.graph import Model
from graphopt.ir.proto import ModelProto
from graphopt.ir.to_proto import model_to_proto
from graphopt.job import option_checks
from graphopt.job.custom_ops import using_custom_ops
from graphopt.job.destinations import file_uses_of
from graphopt.job.draft import Draft
from graphopt.job.drafting import Drafter
from graphopt.job.originals import difference, is_converted
from graphopt.job.report import Census, Report, detached
from graphopt.job.verifying import objection
from graphopt.options import Options, StrPath, from_keywords
from graphopt.pipeline.running import Progress, quiet, transform
from graphopt.pipeline.stages import REHEARSAL
from graphopt.sources import Source, diagnose, name_of, read_model, stored_size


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
    file_uses_of([job.path] if job.path else [], job.options).require_no_clash()
    report = job.run()
    if report.objection:
        raise GraphoptError(f"{job.name}: {report.objection}: {report.verification.reason}")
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
        self.source, self.options, self.progress = source, option_checks.as_meant(options), progress
        self.name = name_of(source)
        self.path = None if isinstance(source, ModelProto) else Path(source)
        self.target = None if target is None else Path(target)
        self.spared = spared
        self.read_files = Watch(*([self.path] if self.path else []))

    def run(self) -> Report:
        with guarded(self.name, lambda: diagnose(self.source)), ExitStack() as files:
            self.progress("read")
            model = read_model(self.source, self.options.outputs)
            self.read_files.add(model.weight_files)
            self._rehearse()
            files.enter_context(using_custom_ops(self.options.custom_ops))
            doubts = [
                *option_checks.doubts(self.options),
                *option_checks.doubts_about_shapes(self.options, model),
            ]
            before = Census.of(model, stored_size(self.source, model))
            # The runtimes end first, as Windows renames no file that one has open.
            with ExitStack() as runtimes:
                drafter = Drafter(self.source, self.options, self._written, self.progress)
                draft, undone, speed = drafter.best_draft(model, runtimes, files)
            after = Census.of(draft.staged.model, draft.staged.size)
            edits = [detached(edit) for edit in draft.log.edits]
            is_measured = draft.remarks.details.get("quantization", {}).get("quality") is not None
            is_lossy = is_converted(draft.log) and self.options.dtype != "fp32"
            refusal = objection(self.options, draft.verification, is_lossy and not is_measured)
            output, backup = (None, None) if refusal else self._commit(draft)
        source, remarks = None if self.path is None else str(self.path), draft.remarks
        said = remarks.notes, [*doubts, *remarks.warnings], remarks.details
        return Report(
            source,
            output,
            before,
            after,
            draft.verification,
            undone,
            *said,
            edits,
            speed,
            backup,
            refusal,
        )

    def _rehearse(self) -> None:
        """Slips in these options would show late, or as faults of the original."""
        options = replace(self.options, dump_passes=None, tune=False, passes=())
        if options.start_at or options.rename or raw_inputs(options):
            # A step's inputs and outputs are not there yet.
            options = replace(options, rename={}) if options.as_step else options
            transform(read_model(self.source, self.options.outputs), options, stages=REHEARSAL)

    @contextmanager
    def _written(self, model: Model) -> Iterator[StagedModel]:
        with ExitStack() as stack:
            target = self.target
            if target is None:
                target = Path(stack.enter_context(tempfile.TemporaryDirectory()), "model.onnx")
            yield stack.enter_context(self._staged(model, target))

    def _staged(self, model: Model, target: Path) -> AbstractContextManager[StagedModel]:
        return stage_model(model, target, self._in_place, self.spared, self.options.external_data)

    @property
    def _in_place(self) -> bool:
        return bool(self.path and self.target and place(self.path) == place(self.target))

    def _commit(self, draft: Draft) -> tuple[str | None, str | None]:
        """Returns where the result went, and where the original did if it had to move."""
        # A file that is already optimal keeps its bytes, whoever serialized them.
        staged = draft.staged
        has_moved = bool(staged.weights) != bool(staged.model.weight_files)
        moves_weights = has_moved and self.options.external_data is not None
        unchanged = self._in_place and not draft.log.edits and not moves_weights
        if self.target is None or unchanged:
            return None, None
        why = None
        if self.path is not None and place(self.target) in places_behind(self.path):
            why = difference(self.options, draft.log, draft.verification)
            why = "is no Paddle program" if staged.model.from_paddle else why
        backup = staged.commit(self.read_files, keeps_old=why is not None)
        if backup is not None:
            draft.remarks.notes.append(f"the original stays as {backup}, since the result {why}")
        return str(self.target), None if backup is None else str(backup)


class _JobInMemory(Job):
    result: ModelProto  # once `run` has returned

    def _staged(self, model: Model, target: Path) -> AbstractContextManager[StagedModel]:
        model.weight_files = frozenset()  # the caller gets one message, so that is what is verified
        return stage_model(model, target)

    def _commit(self, draft: Draft) -> tuple[None, None]:
        staged = draft.staged
        if staged.weights is None:
            self.result = ModelProto.FromString(staged.path.read_bytes())
        else:
            self.result = model_to_proto(staged.model)  # too large to be serialized whole
        return None, None
