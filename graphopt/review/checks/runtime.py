"""Whether a runtime takes a model: by its facts, and by loading it in a process that may crash."""

from collections.abc import Iterator

from graphopt.ir import facts
from graphopt.ir.graph import Model
from graphopt.ir.target import Target
from graphopt.measure.worker import Died, TimedOut, Worker
from graphopt.measure.worker_main import BrokeDown
from graphopt.passes.fit_target.obstacles import obstacles
from graphopt.review.findings import Fault, node_named_in
from graphopt.runtimes import RUNTIMES, Mode, OrtSession, Refused
from graphopt.sources import Source, as_deployed

_SECONDS = 300


def unsupported(model: Model, target: Target) -> Iterator[Fault]:
    for found in obstacles(model, target):
        yield Fault("open-size" if found.is_of_sizes else "unsupported", found.node, found.message)


def loads(source: Source, model: Model, target: Target | None) -> Iterator[Fault]:
    runtime = OrtSession if target is None else RUNTIMES[target.name]
    name = runtime.name
    if not runtime.is_installed():
        yield Fault("not-loaded", "", f"not loaded, as {runtime.absence()}")
        return
    for node in model.graph.walk():
        if node.domain == facts.TRAINING_DOMAIN:
            message = f"not loaded, as {name} has no {node.op_type} (see optimize --as-step)"
            yield Fault("not-loaded", node.label, message)
            return
    try:
        with Worker() as worker:
            # Optimizing could take any time and memory.
            worker.hold(runtime, as_deployed(source, model), Mode.PLAIN).call(
                bool, seconds=_SECONDS
            )
    except TimedOut:
        yield Fault("not-loaded", "", f"{name} did not load the model in {_SECONDS} s")
    except Refused as refusal:
        place = node_named_in(str(refusal), model)
        yield Fault("load-failure", place, f"{name} can't load the model: {refusal}")
    except BrokeDown as error:
        yield Fault("not-loaded", "", f"{name} could not be started: {error}")
    except Died as death:
        yield Fault("load-failure", "", f"{name} crashed on the model ({death.code})")
