"""What `--keep` and `--inputs` ask of a result, checked before any long work."""

import time

from graphopt.errors import unknown_name
from graphopt.ir.graph import Model
from graphopt.job.real_inputs import RealInputs
from graphopt.measure.quality.keep import parse_keep
from graphopt.options import TIME_LIMIT, Options
from graphopt.pipeline.running import Progress
from graphopt.precision.examples import Examples
from graphopt.precision.floor import Floor
from graphopt.precision.store import Store
from graphopt.runtimes import OrtSession, Session


class Demand:
    def __init__(self, original: Model, options: Options, progress: Progress) -> None:
        seconds = TIME_LIMIT if options.time_limit is None else options.time_limit
        self.deadline, self.progress = time.monotonic() + seconds, progress
        self.keep = None if options.keep is None else parse_keep(options.keep)
        names = options.outputs or [value.name for value in original.graph.outputs]
        output = options.keep_output or next(iter(names), "")
        if output not in names:
            raise unknown_name("output", output, names)
        self.output = options.rename.get(output, output)
        self.inputs = RealInputs(original, options)
        self.inputs.require_no_nan()

    def examples(self, store: Store, runtime: type[Session] = OrtSession) -> Examples:
        return Examples(self.inputs, self.inputs.label, self.output, store, self.progress, runtime)

    def floor(self, examples: Examples, model: Model) -> Floor:
        """Once the examples have their answers."""
        output = next(value for value in model.graph.outputs if value.name == self.output)
        return Floor(self.keep, examples, output)
