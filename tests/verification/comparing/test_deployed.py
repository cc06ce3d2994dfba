"""A verdict speaks of the files, as a runtime opens them. Each test plants a fault of our own."""

import json

import numpy as np
import onnx
import pytest

import graphopt
from graphopt.io import writing
from graphopt.ir import from_proto, to_proto
from graphopt.ir.tensor import Tensor
from graphopt.pipeline import running
from tests.harness import assert_text, make_feeds, ops, parse, run

SCALED = """g (float[N,4] x) => (float[N,4] y) <float k = {0.25}>
    { a = Identity(x) y = Mul(a, k) }"""
WRONG = Tensor.of(np.array(0.5, np.float32))  # it stands for each weight, of either model


@pytest.fixture
def faulty_reader(monkeypatch):
    monkeypatch.setattr(from_proto.Reader, "tensor", lambda reader, message: WRONG)


@pytest.fixture
def faulty_writer(monkeypatch):
    write = to_proto.write_tensor
    monkeypatch.setattr(to_proto, "write_tensor", lambda tensor, *rest: write(WRONG, *rest))


@pytest.mark.parametrize("fault", ["faulty_reader", "faulty_writer"])
def test_a_fault_that_both_graphs_share_fails(fault, request, command, save, tmp_path):
    name = save(SCALED)
    request.getfixturevalue(fault)
    told = command("optimize", name, "--require-verified", expect=1)
    assert "reads or writes the original wrongly" in " ".join((told.out + told.err).split())
    assert not (tmp_path / "model.opt.onnx").exists()


def test_a_difference_that_the_reader_hides_fails(faulty_reader, examine):
    assert examine(SCALED.replace("0.25", "0.5"), SCALED).status == "failed"


def wide_split(ways=128):
    """The sizes fill 1 KiB, from which other tensors move to the data file."""
    parts = ", ".join(f"p{n}" for n in range(ways))
    text = f"""g (float[N,4] x) => (float[N,1] y) {{ a = Identity(x) m = MatMul(a, w)
        {parts} = Split<axis = 1>(m, sizes) y = Max({parts.rpartition(",")[0]}) }}"""
    model = parse(text, w=(4, ways + 1), sizes=np.int64([1] * (ways - 1) + [2]))
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], "weights")
    return model


def test_the_sizes_of_a_wide_split_stay_in_the_model_file(command, save, tmp_path):
    feeds, path = make_feeds(wide_split()), tmp_path / save(wide_split())
    want = run(path, feeds)["y"]
    command("optimize", path, "--in-place", "--require-verified")
    weights = onnx.load(path, load_external_data=False).graph.initializer
    assert {each.name: bool(each.external_data) for each in weights} == {"w": True, "sizes": False}
    assert "Identity" not in ops(onnx.load(path))
    np.testing.assert_allclose(run(path, feeds)["y"], want, rtol=1e-6)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def test_a_file_that_does_not_load_never_replaces_the_only_copy(
    command, save, tmp_path, monkeypatch
):
    name = save(wide_split())
    before = contents(tmp_path)
    monkeypatch.setattr(to_proto, "_may_be_read_at_load", lambda tensor: False)
    told = command("optimize", name, "--in-place", expect=1)
    assert "can't load the result" in told.out + told.err
    assert contents(tmp_path) == before


def test_verify_opens_the_file_and_not_what_the_reader_makes_of_it(command, save):
    good = save(wide_split(), "good.onnx")
    bad = save(wide_split(), "bad.onnx", save_as_external_data=True, location="all")
    assert "can't load the result" in command("verify", good, bad, expect=1).out


# Two operators to put in the place of a Relu. onnxruntime's GRU aborts on an empty batch.
ORIGINAL = """g (float[1,B,2] x, int64[N] i) => (float[1,B,2] y, float[N,4] rows)
    { a = Identity(x) y = Relu(a) rows = Gather(w, i) }"""
GATES = np.ones((1, 6, 2), np.float32)
FAULTS = pytest.mark.parametrize(
    ("op", "words"),
    [("NoSuchOperator", "can't load the result"), ("GRU", "crashed")],
    ids=["refused", "crashes"],
)


def original():
    return parse(ORIGINAL, w=(5, 4))


def spoiled(model, op):
    relu = next(node for node in model.graph.node if node.op_type == "Relu")
    relu.op_type = op
    relu.input.extend(["gates", "gates"])
    relu.output.insert(0, "")
    relu.attribute.append(onnx.helper.make_attribute("hidden_size", 2))
    model.graph.initializer.append(onnx.numpy_helper.from_array(GATES, "gates"))
    return model


@pytest.fixture
def faulty_rule(op, monkeypatch):
    @graphopt.rule("Relu")
    def spoil(node, build):
        gates = build.constant(GATES)
        return build.node(op, [*node.inputs, gates, gates], {"hidden_size": 2}, outputs=2).outputs[
            1
        ]

    planted = graphopt.Pass("planted", "", lambda rewriter, options: rewriter.apply([spoil]))
    select = running.selected_passes
    monkeypatch.setattr(running, "selected_passes", lambda options: [*select(options), planted])


@pytest.fixture
def faulty_file(op, monkeypatch):
    def encode(model):
        return [spoiled(to_proto.model_to_proto(model), op).SerializeToString()]

    monkeypatch.setattr(writing, "encode_whole", encode)


@FAULTS
def test_the_rule_is_blamed_and_the_other_edits_are_kept(
    words, faulty_rule, command, save, tmp_path
):
    command("optimize", save(original()), "--require-verified", "--report", "report.json")
    (undone,) = json.loads((tmp_path / "report.json").read_text())["rolled_back"]
    assert (undone["rule"], words in undone["mismatch"]) == ("spoil", True)
    assert_text(onnx.load(tmp_path / "model.opt.onnx"), "y = Relu(x)  rows = Gather(float[5,4], i)")


@FAULTS
def test_the_api_rolls_back_too(words, faulty_rule):
    result = graphopt.optimize(original(), require_verified=True)
    (undone,) = result.report.rolled_back
    assert (undone.rule, words in undone.mismatch) == ("spoil", True)
    assert sorted(ops(result.model)) == ["Gather", "Relu"]


@FAULTS
def test_the_api_raises_if_no_edit_is_to_blame(words, faulty_file):
    with pytest.raises(graphopt.GraphoptError, match=words):
        graphopt.optimize(original())


@FAULTS
def test_verify_fails(op, words):
    result = graphopt.verify(original(), spoiled(original(), op))
    assert (result.status, words in result.reason) == ("failed", True)


@FAULTS
def test_no_dense_model_is_written(words, faulty_file, command, save, tmp_path):
    told = command(
        "tables", "split", save(original()), "--store", "store", "--table", "w", expect=1
    )
    assert words in told.out
    assert not (tmp_path / "model.dense.onnx").exists()


def test_a_crash_of_the_original_is_not_laid_on_the_result():
    model, empty = spoiled(original(), "GRU"), make_feeds(original(), empty=True)
    result = graphopt.verify(model, model, inputs=[empty])
    assert (result.status, "onnxruntime crashed on" in result.reason) == ("unverified", True)


def test_what_the_runtimes_optimizations_do_to_the_original_is_no_fault(examine):
    """It removes the addition, which would turn -0.0 into 0.0. A Sum it leaves."""
    text = """g (float[4] x) => (float[4] y) <float zero = {0}>
        { n = Neg(x) a = Add(n, zero) y = Reciprocal(a) }"""
    result = examine(text, text.replace("Add", "Sum"))
    assert result.status == "verified"
    assert "the runtime's own optimizations change the original's 'y'" in result.notes
    result = examine(text.replace("Add", "Sum"), text)
    assert result.status == "failed"
    assert result.reason.startswith("as deployed, the output 'y'")
