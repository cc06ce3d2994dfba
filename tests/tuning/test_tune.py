"""What `--tune` learns, what it times, and that either verdict gives a right model."""

from dataclasses import replace

import numpy as np
import onnx
import onnxruntime as ort
import pytest

from graphopt.analysis.sizes import typical_shape
from graphopt.ir.contest import Referee
from graphopt.ir.rewriter import Rewriter
from graphopt.ir.to_proto import model_to_proto
from graphopt.measure.worker import Worker
from graphopt.options import Options
from graphopt.pipeline.running import transform
from graphopt.runtimes import Mode, OrtSession
from graphopt.sources import read_model
from graphopt.targets import speeds_of, target_for
from graphopt.tuning.referee import TimingReferee
from graphopt.tuning.regions import both_regions
from graphopt.tuning.sample import take_sample
from tests.harness import assert_equivalent, assert_same_outputs, ops, parse, sketch

OPTIONS = Options(target="onnxruntime", tune=True)
WEIGHTS = {"w": (32, 32, 5), "v": (32, 32, 5)}
SIGNAL = np.ones((1, 32, 300), np.float32)
BRANCHED = """g (bool flag, float[1,32,L] x, bool[L] keep) => (float[1,32,?] y) {
    y = If(flag) <
        then_branch = yes () => (float[1,32,?] smooth) {
            kept = Compress<axis=2>(x, keep)
            smooth = Conv<pads=[2,2]>(kept, w)
        },
        else_branch = no () => (float[1,32,?] soft) { soft = Softmax(x) }
    >
}"""
BRANCHED_FEEDS = {"flag": np.array(True), "x": SIGNAL, "keep": np.arange(300) % 3 > 0}


def tuned(model, feeds):
    loaded = read_model(model)
    with Worker() as worker:
        referee = TimingReferee(target_for(OPTIONS), feeds, worker, lambda _message: None)
        transform(loaded, OPTIONS, referee=referee)
    return model_to_proto(loaded), referee


def test_the_sample_has_sizes_that_depend_on_data_in_the_branch_that_ran():
    model = read_model(parse(BRANCHED, w=WEIGHTS["w"]))
    Rewriter(model).refresh()
    with Worker() as worker:
        sample = take_sample(model, BRANCHED_FEEDS, worker)
    assert sample.shapes["kept"] == sample.shapes["y"] == (1, 32, 200)
    assert "soft" not in sample.shapes
    kept = next(node.output for node in model.walk() if node.op == "Compress")
    assert typical_shape(kept, sample.sizes(model)) == (1, 32, 200)


def test_a_region_in_a_branch_is_timed_and_the_verdict_is_followed():
    model = parse(BRANCHED, w=WEIGHTS["w"])
    result, referee = tuned(model, BRANCHED_FEEDS)
    (timing,) = referee.timings
    assert (timing["rule"], referee.notes) == ("convolve_as_image", [])
    assert ("Squeeze" in ops(result)) == timing["taken"]
    assert_equivalent(model, result, [BRANCHED_FEEDS, BRANCHED_FEEDS | {"flag": np.array(False)}])


def test_offers_are_made_for_the_blocks_of_this_processor(tmp_path):
    options = ort.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "laid.onnx"), 3
    lone = sketch("float[1,4,8,8] x", "y = Conv(x, w)", w=(1, 4, 1, 1))
    ort.InferenceSession(lone.SerializeToString(), options)
    block = onnx.load(options.optimized_model_filepath).graph.initializer[0].dims[0]
    if block == 1:
        pytest.skip("onnxruntime has no blocks of channels on this processor")
    _, referee = tuned(lone, None)
    speeds = speeds_of(replace(target_for(OPTIONS), channel_block=referee.channel_block))
    assert (speeds.channel_block, speeds.other_channel_blocks) == (block, ())


def test_layers_that_look_alike_are_timed_once():
    body = "a = Conv<pads=[2,2]>(x, w) b = Softmax(a) c = Conv<pads=[2,2]>(b, v) y = Softmax(c)"
    model = sketch("float[1,32,L] x", body, **WEIGHTS)
    result, referee = tuned(model, {"x": SIGNAL})
    assert [timing["rule"] for timing in referee.timings] == ["convolve_as_image"]
    assert_equivalent(model, result)


@pytest.mark.parametrize(
    ("feeds", "note"),
    [(None, "--inputs gives it real ones"), ({"x": SIGNAL[:, :3]}, "inputs did not run")],
)
def test_made_up_sizes_are_owned_up_to(feeds, note):
    model = sketch("float[1,32,L] x", "y = Pow(x, 8.0)")
    result, referee = tuned(model, feeds)
    assert note in referee.notes[0]
    assert ops(result) == ["Mul"] * 3


class Comparing(Referee):
    """Runs both sides of each contest, and takes none."""

    def look_at(self, model):
        self.model, self.compared = model, set()

    def prefers_new(self, contest):
        results = []
        for region in both_regions(self.model, contest):
            feeds = dict.fromkeys(region.inputs, SIGNAL)
            results.append(
                dict(enumerate(OrtSession(region.model, Mode.PLAIN).run(feeds).values()))
            )
        assert len(results[0]) == len(results[1]) > 0
        assert_same_outputs(*results)
        self.compared.add(contest.rule)
        return False


def test_both_regions_compute_the_same_with_their_neighbours():
    body = """s = Sigmoid(x) a = Conv<pads=[2,2]>(s, w) p = Pow(a, 4.0) b = Add(p, s)
        up = ConvTranspose<strides=[5]>(b, v) r = Relu(up) y = Conv(r, last)"""
    model, referee = sketch("float[1,32,L] x", body, last=(1, 32, 3), **WEIGHTS), Comparing()
    transform(read_model(model), Options(target="onnxruntime"), referee=referee)
    assert referee.compared >= {"convolve_as_image", "multiply_out_power", "split_kernel"}
