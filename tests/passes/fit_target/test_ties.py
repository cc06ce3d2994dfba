import numpy as np
import pytest

from graphopt.ir.to_proto import model_to_proto
from graphopt.options import Options
from graphopt.passes.fit_target.ties import settle_ties
from graphopt.runtimes import Mode, Openable, OpenVinoSession
from graphopt.targets import target_named
from tests.harness import loaded, ops, run, sketch


def settled(model, target="openvino", from_paddle=True):
    rewriter, _ = loaded(model, target=target_named(target))
    rewriter.model.from_paddle = from_paddle
    settle_ties(rewriter, Options())
    rewriter.refresh()
    return model_to_proto(rewriter.model)


def top_k(attributes="axis=0"):
    return sketch("float[M,N] x, int64[1] k", f"v, y = TopK<{attributes}>(x, k)", "v, y")


@pytest.mark.parametrize(("axis", "largest"), [(0, 1), (-1, 0)])
def test_the_earlier_of_equal_numbers_comes_first(axis, largest):
    model = top_k(f"axis={axis}, largest={largest}")
    result = settled(model)
    session = OpenVinoSession(Openable(result.SerializeToString()), Mode.PLAIN)
    for size, k in [(8, 3), (8, 8), (100, 1), (9000, 200), (9000, 9000)]:
        x = np.random.default_rng(0).integers(0, size // 2, (size, 3)).astype(np.float32)
        feeds = {"x": np.ascontiguousarray(x.T if axis else x), "k": np.array([k])}
        for got in (run(result, feeds), session.run(feeds)):
            for name, want in run(model, feeds).items():
                np.testing.assert_array_equal(got[name], want)


@pytest.mark.parametrize("keywords", [{"target": "onnxruntime"}, {"from_paddle": False}])
def test_other_runtimes_and_onnx_models_keep_their_top_k(keywords):
    assert ops(settled(top_k(), **keywords)) == ["TopK"]
