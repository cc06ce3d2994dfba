"""Takes a model in memory through the stages of the pipeline."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from graphopt.analysis.referee import EstimatingReferee
from graphopt.io import write_model
from graphopt.ir.contest import Referee
from graphopt.ir.graph import Model
from graphopt.ir.log import Log
from graphopt.ir.rewriter import Rewriter
from graphopt.metadata.dtypes import has_dtype, record_dtype
from graphopt.options import Options
from graphopt.passes import Pass, Remarks
from graphopt.pipeline.stages import PIPELINE, Once, Stage, narrowing_stages, selected_passes
from graphopt.precision.half.narrowing import narrow
from graphopt.targets import target_for

Progress = Callable[[str], None]

_MAX_ROUNDS = 16  # real models rest after three or four; this stops rules that undo each other


def quiet(_stage: str) -> None:
    """A Progress that shows nothing."""


def transform(
    model: Model,
    options: Options,
    log: Log | None = None,
    progress: Progress = quiet,
    referee: Referee | None = None,
    stages: Sequence[Stage] = PIPELINE,
    dumps: Iterator[int] | None = None,
) -> Remarks:
    """Optimize `model` itself. The edits go to `log`, and `dumps` numbers `--dump-passes`."""
    passes = selected_passes(options)
    target = target_for(options)
    referee = referee or EstimatingReferee(target)
    target = replace(target, channel_block=referee.channel_block)
    rewriter = Rewriter(model, log, options.trust_dim_names, target, referee)
    rewriter.log.banned |= {(name, "") for name in options.skip}
    run = _Run(rewriter, options, progress, dumps)
    for stage in stages:
        if isinstance(stage, Once):
            run.once(stage)
        else:
            run.rounds([each for each in passes if stage.with_late_passes or not each.is_late])
    remarks = Remarks([*referee.notes], [], {"tuning": referee.timings} if options.tune else {})
    asked = [stage.remarks for stage in stages if isinstance(stage, Once)]
    for source in (*asked, *(each.remarks for each in passes)):
        found = source(model, options)
        remarks.notes += found.notes
        remarks.warnings += found.warnings
        remarks.details |= found.details
    return remarks


def transform_unmeasured(model: Model, options: Options, log: Log | None = None) -> None:
    """All that needs no run of the model, which includes float16 but no search."""

    def to_half(rewriter: Rewriter) -> None:
        narrow(rewriter)
        record_dtype(rewriter, "fp16")

    transform(model, options, log)
    if options.dtype == "fp16" and not has_dtype(model, "fp16"):
        transform(model, options, log, stages=narrowing_stages("fp16", to_half))


def plain_conversion(model: Model) -> None:
    """Make an imported program standard ONNX, and no more: the reference for verification."""
    transform(model, Options(passes=()))


class _Run:
    def __init__(
        self, rewriter: Rewriter, options: Options, progress: Progress, dumps: Iterator[int] | None
    ) -> None:
        self.rewriter, self.options, self.progress = rewriter, options, progress
        self.dumps = dumps
        self.inferred_at = (-1, -1)
        self.rested_at: dict[str, tuple[int, int]] = {}  # when each pass last found nothing to do

    @property
    def state(self) -> tuple[int, int]:
        return len(self.rewriter.log.edits), self.rewriter.analysis.lessons

    def refresh(self) -> None:
        if self.inferred_at != self.state:
            self.inferred_at = self.state
            self.rewriter.refresh()

    def once(self, stage: Once) -> None:
        if stage.needs_shapes:
            self.refresh()
        self.step(stage.name, stage.run)

    def rounds(self, passes: Sequence[Pass]) -> None:
        """End when each pass has changed nothing on fresh shapes, as in a rerun."""
        for _ in range(_MAX_ROUNDS):
            start = self.state
            self.refresh()
            for each in passes:
                if self.rested_at.get(each.name) != self.state:
                    self.step(each.name, each.run)
                    self.rested_at[each.name] = start
            if self.state == start:
                return

    def step(self, name: str, run: Callable[[Rewriter, Options], None]) -> None:
        self.progress(name)
        self.rewriter.pass_name = name
        before = len(self.rewriter.log.edits)
        run(self.rewriter, self.options)
        folder = self.options.dump_passes
        if folder is not None and self.dumps and len(self.rewriter.log.edits) > before:
            _dump(self.rewriter.model, Path(folder, f"{next(self.dumps):02}-{name}.onnx"))


def _dump(model: Model, path: Path) -> None:
    """Writing sorts the nodes. That is undone, since the passes to come go by their order."""
    orders = {graph: graph.nodes for graph in model.graphs()}
    positions = {node: node.position for graph in orders for node in (*graph.nodes, graph.sink)}
    write_model(model, path)
    for graph, nodes in orders.items():
        graph.nodes = nodes
    for node, position in positions.items():
        node.position = position
