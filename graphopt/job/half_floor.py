"""`--keep` for `--dtype fp16`: keeps more of the model in float32 until the floor holds."""

import time
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from graphopt.io import write_model
from graphopt.io.packing import openable, pack
from graphopt.ir.contest import Referee
from graphopt.ir.log import Log
from graphopt.ir.rewriter import Rewriter
from graphopt.job.demand import Demand
from graphopt.job.draft import Draft
from graphopt.measure.true_half import truly_rounded
from graphopt.options import Options
from graphopt.pipeline.running import Progress, transform
from graphopt.precision.half.narrowing import bans_for
from graphopt.precision.half.stretches import Stretches
from graphopt.precision.store import Store
from graphopt.runtimes import Mode
from graphopt.sources import Source, read_model
from graphopt.verification import Verification

_FIRST_SHARE = 1 / 16  # of the stretches; each further try keeps twice as many


class HalfFloor:
    def __init__(
        self,
        source: Source,
        options: Options,
        referee: Referee | None,
        folder: Path,
        progress: Progress,
    ) -> None:
        """Makes the float result in `folder`, and runs it for the reference."""
        self.demand, model = (
            Demand(read_model(source, options.outputs), options, progress),
            read_model(source, options.outputs),
        )
        transform(model, replace(options, dtype=None, dump_passes=None), None, progress, referee)
        write_model(model, folder / "float.onnx")
        self.model = read_model(folder / "float.onnx")
        Rewriter(self.model).refresh()
        self.stretches, examples = Stretches(self.model), self.demand.examples(Store(folder))
        examples.run_reference(pack(self.model), self.stretches.watches)
        self.floor = self.demand.floor(examples, self.model)
        self.old_names = {new: old for old, new in options.rename.items()}
        self.widened, self.quality = 0, 0.0

    @cached_property
    def ranked(self) -> list[set[str]]:
        return self.stretches.worst_first(self.floor, self.demand.deadline)

    def applied_to(self, log: Log) -> Log:
        names = (
            name for each in (self.ranked[: self.widened] if self.widened else ()) for name in each
        )
        return replace(log, banned=log.banned | bans_for(self.old_names.get(n, n) for n in names))

    def widen_if_missed(self, draft: Draft) -> bool:
        """Whether to convert again. The floor must hold on a CPU, and in true float16."""
        if draft.verification.status == "failed":
            return False
        rounded = truly_rounded(read_model(draft.staged.path)).openable
        self.quality = self.floor.measure(rounded, Mode.PLAIN)
        if self.quality >= self.floor.keep.floor:
            self.quality = min(self.quality, self.floor.measure(openable(draft.staged.path)))
        if self.quality >= self.floor.keep.floor or self.widened >= len(self.ranked):
            return False
        is_late = time.monotonic() > self.demand.deadline
        more = max(2 * self.widened, int(len(self.ranked) * _FIRST_SHARE), 1)
        self.widened = len(self.ranked) if is_late else min(more, len(self.ranked))
        return True

    def judged(self, draft: Draft) -> Draft:
        if draft.verification.status == "failed":
            return draft
        if self.quality < self.floor.keep.floor:
            reason = f"even in float, the quality is {self.quality:g}, below the floor"
            return draft._replace(verification=Verification("failed", reason))
        draft.remarks.details["quantization"] = {
            "dtype": "fp16",
            **self.floor.to_json(self.quality),
            "layers": [],
        }
        if self.widened:
            parts = f"{self.widened} of {len(self.ranked)} parts of the model stay"
            draft.remarks.notes.append(f"{parts} float32, to keep the floor")
        return draft
