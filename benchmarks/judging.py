"""What a result is worth: whether it is right, how large it is, and how fast it runs."""

import statistics
import time

import numpy as np
import onnx
import onnxruntime

TIMING_SECONDS, LEAST_TURNS = 1.0, 5

onnxruntime.set_default_logger_severity(4)


def count_nodes(path):
    """Subgraphs and functions count. Constant nodes don't, as they only hold data."""

    def count(nodes):
        graphs = [g for node in nodes for each in node.attribute for g in (each.g, *each.graphs)]
        own = sum(node.op_type != "Constant" for node in nodes)
        return own + sum(count(graph.node) for graph in graphs)

    model = onnx.load(path, load_external_data=False)
    return sum(count(part.node) for part in (model.graph, *model.functions))


def load(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


class Judge:
    def __init__(self, model, path):
        self.tolerance, self.input_sets = model.tolerance, model.input_sets()
        self.original = load(path)
        self.names = [output.name for output in self.original.get_outputs()]
        self.expected = [self.original.run(self.names, feeds) for feeds in self.input_sets]

    def verdict(self, path):
        """A `fault`, or else the `nodes` and the inference `time` as a share of the original's."""
        try:
            result = load(path)
            answers = [result.run(self.names, feeds) for feeds in self.input_sets]
        except Exception:  # onnxruntime's errors have no other common base
            return {"fault": "result doesn't run"}
        for wanted, got in zip(self.expected, answers, strict=True):
            if not all(map(self._agree, wanted, got)):
                return {"fault": "wrong result"}
        return {"nodes": count_nodes(path), "time": self._relative_time(result)}

    def _agree(self, wanted, got):
        if (wanted.shape, wanted.dtype) != (got.shape, got.dtype):
            return False
        return np.allclose(got, wanted, rtol=0, atol=self.tolerance * np.abs(wanted).max())

    def _relative_time(self, result):
        shares, end = [], time.monotonic() + TIMING_SECONDS
        while len(shares) < LEAST_TURNS or time.monotonic() < end:
            order = [self.original, result] if len(shares) % 2 else [result, self.original]
            seconds = {session: self._seconds(session) for session in order}
            shares.append(seconds[result] / seconds[self.original])
        return statistics.median(shares)

    def _seconds(self, session):
        start = time.process_time()
        session.run(None, self.input_sets[0])
        return time.process_time() - start
