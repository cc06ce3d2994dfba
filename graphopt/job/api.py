"""`graphopt.optimize`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from graphopt.errors import GraphoptError
from graphopt.io import write_model
from graphopt.ir.proto import ModelProto
from graphopt.ir.to_proto import model_to_proto
from graphopt.job.bundle import Bundle, finished_trips
from graphopt.job.destinations import Task, file_uses_of
from graphopt.job.report import Report
from graphopt.options import Options, StrPath, from_keywords
from graphopt.pipeline.running import quiet
from graphopt.sources import Source, name_of, read_model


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
    chosen, name = from_keywords(Options, options), name_of(model)
    file_uses_of([] if isinstance(model, ModelProto) else [Path(name)], chosen).require_no_clash()
    bundle = Bundle.of(Task(model, None, is_in_memory=True), chosen)
    with finished_trips(bundle, chosen, quiet) as (trip,):
        report, staged = trip.report, trip.staged
        if report.objection:
            causes = filter(None, (name, report.objection, report.verification.reason))
            raise GraphoptError(": ".join(causes))
        if staged.weights is None:
            result = ModelProto.FromString(staged.path.read_bytes())
        else:
            result = model_to_proto(staged.model)  # too large to be serialized whole
    return Result(result, report, chosen.external_data)
