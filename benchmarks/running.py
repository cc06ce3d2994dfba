"""Runs and times models as they are deployed, on one thread. It uses no code of graphopt."""

import statistics
import sys
import time

import onnx
import onnxruntime

TIMING_SECONDS, LEAST_TURNS, LEAST_TURN_SECONDS = 3.0, 9, 0.005

onnxruntime.disable_telemetry_events()
onnxruntime.set_default_logger_severity(4)


def in_onnxruntime(path):
    """A function from an input set to the outputs by name."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda feeds: dict(zip(names, session.run(names, feeds), strict=True))


def in_openvino(path, is_exact=True):
    """Unless it must be exact, OpenVINO computes in bfloat16 where the processor can."""
    sys.modules["openvino.tools.ovc"] = None  # its converter sends a telemetry event on import
    import openvino

    settings = {"INFERENCE_NUM_THREADS": 1, "ENABLE_CPU_PINNING": False}
    settings |= {"INFERENCE_PRECISION_HINT": "f32"} if is_exact else {}
    model = openvino.Core().compile_model(path, "CPU", settings)
    request = model.create_infer_request()
    # An output of OpenVINO also has the names of the interior values that it has merged with.
    names = [output.name for output in onnx.load(path, load_external_data=False).graph.output]

    def run(feeds):
        outputs = request.infer(feeds)
        return dict(zip(names, outputs.to_tuple(), strict=True))

    return run


RUNTIMES = {"onnxruntime": in_onnxruntime, "openvino": in_openvino}


def race(original, results, feeds, least_seconds=TIMING_SECONDS, least_turns=LEAST_TURNS):
    """The original's seconds, and each result's speed-up: its median over turns that all take."""

    def seconds(run, repeats):
        start = time.process_time()
        for _ in range(repeats):
            run(feeds)
        return (time.process_time() - start) / repeats

    times = {run: [] for run in (original, *results.values())}
    for run in times:
        run(feeds)  # the first run on a shape allocates, and may compile
    repeats = 1 + int(LEAST_TURN_SECONDS / seconds(original, 2))
    order, end = list(times), time.monotonic() + least_seconds
    while len(times[original]) < least_turns or time.monotonic() < end:
        for run in order:
            times[run].append(seconds(run, repeats))
        order.append(order.pop(0))
    return statistics.median(times[original]), {
        name: statistics.median(a / b for a, b in zip(times[original], times[run], strict=True))
        for name, run in results.items()
    }


def count_nodes(path):
    """Subgraphs and functions count. Constant nodes don't, as they only hold data."""

    def count(nodes):
        graphs = [g for node in nodes for each in node.attribute for g in (each.g, *each.graphs)]
        own = sum(node.op_type != "Constant" for node in nodes)
        return own + sum(count(graph.node) for graph in graphs)

    model = onnx.load(path, load_external_data=False)
    return sum(count(part.node) for part in (model.graph, *model.functions))
