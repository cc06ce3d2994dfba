"""Writes a result beside its target, and moves it there. An original yields only to its equal."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from graphopt.data.raw_inputs import raw_inputs
from graphopt.io import StagedModel, stage_model
from graphopt.io.exclusion import Watch
from graphopt.io.places import place, places_behind
from graphopt.ir.graph import Model
from graphopt.job.destinations import Task
from graphopt.job.report import Report
from graphopt.options import Options
from graphopt.sources import path_of


class Placement:
    def __init__(self, task: Task, options: Options) -> None:
        self.task, self.options = task, options
        self.source = path_of(task.source)
        self.read_files = Watch(*([self.source] if self.source else []))
        target = task.target
        self._in_place = bool(self.source and target and place(self.source) == place(target))

    @contextmanager
    def staged(self, model: Model) -> Iterator[StagedModel]:
        task, apart = self.task, self.options.external_data
        if task.is_in_memory:  # the caller gets one message, so that is what is verified
            model.weight_files, apart = frozenset(), None
        with ExitStack() as stack:
            target = task.target
            if target is None:
                target = Path(stack.enter_context(tempfile.TemporaryDirectory()), "model.onnx")
            staging = stage_model(model, target, self._in_place, task.spared, apart)
            yield stack.enter_context(staging)

    def commit(self, staged: StagedModel, report: Report) -> None:
        """Notes in the report where the result went, and where the original did."""
        # A file that is already optimal keeps its bytes, whoever serialized them.
        has_moved = bool(staged.weights) != bool(staged.model.weight_files)
        moves_weights = has_moved and self.options.external_data is not None
        target = self.task.target
        if target is None or (self._in_place and not report.edits and not moves_weights):
            return
        why = None
        if self.source is not None and place(target) in places_behind(self.source):
            why = "is no Paddle program" if staged.model.from_paddle else self._difference(report)
        if self.task.weights_name is not None:
            staged.name_weights(self.task.weights_name)
        report.output = str(target)
        if backup := staged.commit(self.read_files, keeps_old=why is not None):
            report.backup = str(backup)
            report.notes.append(f"the original stays as {backup}, since the result {why}")

    def _difference(self, report: Report) -> str | None:
        """Why the result may not stand in for its original; None if it may."""
        options = self.options
        if "dtype" in report.passes:
            return f"is converted to {options.dtype}"
        cuts = options.outputs or options.start_at or options.as_step
        pins = options.input_shapes or options.input_values or options.trust_dim_names
        layouts = options.input_layouts or options.output_layouts
        pins = pins or options.constant_weights
        if cuts or pins or layouts or options.rename or raw_inputs(options):
            return "has other inputs or outputs"
        if options.ignore_padding is not None:
            return "may give other numbers for the padding"
        return None if report.verification.status == "verified" else "is not verified"
