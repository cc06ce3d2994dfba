"""Loads a model in onnxruntime, in a process of its own, since a bad model can crash it."""

import time
from collections.abc import Iterator

from graphopt.ir import facts
from graphopt.ir.graph import Model
from graphopt.review.findings import Fault, node_named_in
from graphopt.runtimes import Mode, OrtSession, Refused
from graphopt.runtimes.child import Child, Died
from graphopt.runtimes.child_main import BrokeDown
from graphopt.sources import Source, as_deployed

_SECONDS = 300


def loads(source: Source, model: Model) -> Iterator[Fault]:
    for node in model.graph.walk():
        if node.domain == facts.TRAINING_DOMAIN:
            message = f"not loaded, as onnxruntime has no {node.op_type} (see optimize --as-step)"
            yield Fault("not-loaded", node.label, message)
            return
    try:
        with Child() as child:
            # Optimizing could take any time and memory.
            child.hold(OrtSession, as_deployed(source, model), Mode.PLAIN)
            child.call(time.monotonic() + _SECONDS, bool)
    except TimeoutError:
        yield Fault("not-loaded", "", f"onnxruntime did not load the model in {_SECONDS} s")
    except Refused as refusal:
        place = node_named_in(str(refusal), model)
        yield Fault("load-failure", place, f"onnxruntime can't load the model: {refusal}")
    except BrokeDown as error:
        yield Fault("not-loaded", "", f"onnxruntime could not be started: {error}")
    except Died as death:
        yield Fault("load-failure", "", f"onnxruntime crashed on the model ({death.code})")
