"""Takes a rule's offer, and compares with the runtime's optimizations on, as they pick kernels."""

import numpy as np
import onnxruntime as ort

from graphopt.ir.contest import Referee
from graphopt.ir.to_proto import model_to_proto
from graphopt.options import Options
from graphopt.pipeline.running import transform
from graphopt.sources import read_model
from tests.harness import assert_same_outputs


class _Partial(Referee):
    def __init__(self, rule):
        super().__init__()
        self.rule, self.has_taken = rule, False

    def prefers_new(self, contest):
        takes = contest.rule == self.rule and not self.has_taken
        self.has_taken |= takes
        return takes


def with_offer_taken(model, rule):
    """With the first offer of this rule taken, whether or not it is faster."""
    loaded = read_model(model)
    transform(loaded, Options(target="onnxruntime"), referee=_Partial(rule))
    return model_to_proto(loaded)


def assert_same_as_deployed(before, after, length=None):
    """On an empty batch, on plain numbers, and on ones with a NaN and both infinities."""
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    sessions = [ort.InferenceSession(m.SerializeToString(), options) for m in (before, after)]
    sizes = [dim.dim_value or length for dim in before.graph.input[0].type.tensor_type.shape.dim]
    plain = np.random.default_rng(0).normal(size=[3, *sizes[1:]]).astype(np.float32)
    edgy = plain.copy()
    for row, number in zip(edgy, (np.nan, np.inf, -np.inf), strict=True):
        row[tuple(size // 2 for size in row.shape)] = number
    for x in (plain[:0], plain, edgy):
        want, got = ({"y": each.run(None, {"x": x})[0]} for each in sessions)
        assert_same_outputs(want, got)
