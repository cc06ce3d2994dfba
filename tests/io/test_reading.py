"""Files as they arrive, whole or not."""

import codecs
import gzip

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from graphopt import GraphoptError
from graphopt.io import write_model
from graphopt.ir.to_proto import model_to_proto
from graphopt.sources import read_model
from tests.harness import parse, sketch

MODEL = sketch("float[N,3] x", "a = MatMul(x, w) y = Relu(a)", w=(3, 8192))
BYTES = MODEL.SerializeToString()
LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n"


def everything():
    """A model with each part that an optimizer could lose."""
    model = parse("""<ir_version: 10, opset_import: ["" : 18, "vendor" : 3], producer_name: "me",
            doc_string: "notes", metadata_props: ["licence" : "MIT"]>
        g (float[N,3] x, seq(float[2]) list, bool c) => (float[N,3] y) <float[N,3] a> {
            [first] a = vendor.Op<k = [1, 2], s = "text", t = string[2] {"a", "b"}>(x, , list)
            y = If(c) <then_branch = t () => (float[N,3] x2) { x2 = Neg(a) },
                       else_branch = e () => (float[N,3] x2) { x2 = vendor.F(x) }>
        }
        <domain: "vendor", opset_import: ["" : 18]> F (a) => (b) { b = Exp(a) }""")
    graph = model.graph
    graph.doc_string = graph.node[0].doc_string = graph.input[0].doc_string = "more notes"
    graph.node[0].metadata_props.add(key="line", value="7")
    for name, kind in TensorProto.DataType.items():
        if name not in ("UNDEFINED", "STRING"):
            zeros = np.zeros((5, 1001), helper.tensor_dtype_to_np_dtype(kind))
            graph.initializer.append(numpy_helper.from_array(zeros, name))
    values, places = (numpy_helper.from_array(np.array([2]), name) for name in ("sparse", ""))
    graph.sparse_initializer.append(helper.make_sparse_tensor(values, places, [9]))
    step = onnx.parser.parse_graph("step () => (float[5,1001] next) { next = Neg(FLOAT) }")
    model.training_info.append(helper.make_training_info(step, [("FLOAT", "next")], None, None))
    return model


@pytest.mark.parametrize("name", ["m.onnx", "M.ONNX", "m.pb", "m", "m.textproto", "m.json"])
def test_nothing_is_lost_on_the_way_through_a_file(tmp_path, name):
    write_model(read_model(everything()), tmp_path / name)
    assert model_to_proto(read_model(tmp_path / name)) == everything()


def test_onnx_text_is_refused_as_a_target_where_it_would_lose_something(tmp_path):
    with pytest.raises(GraphoptError, match="ONNX text can't hold"):
        write_model(read_model(everything()), tmp_path / "m.onnxtxt")


def test_text_as_windows_saves_it(tmp_path):
    model = parse("g (float x) => (float y) { y = Neg(x) }")
    text = onnx.printer.to_text(model).replace("\n", "\r\n")
    (tmp_path / "m.onnxtxt").write_bytes(codecs.BOM_UTF8 + text.encode())
    assert [node.op for node in read_model(tmp_path / "m.onnxtxt").walk()] == ["Neg"]


def test_weights_stay_in_the_file(tmp_path):
    (tmp_path / "m.onnx").write_bytes(BYTES)
    (weight,) = read_model(tmp_path / "m.onnx").graph.initializers
    assert weight.tensor.span.path == tmp_path / "m.onnx"
    np.testing.assert_array_equal(weight.array, numpy_helper.to_array(MODEL.graph.initializer[0]))


def broken(body):
    return parse(f"g (float x) => (float y) {{ {body} }}").SerializeToString()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (BYTES[: len(BYTES) // 2], "truncated"),
        (BYTES[:-4], "truncated"),
        (LFS, "LFS"),
        (b"<!DOCTYPE html><html>", "HTML"),
        (gzip.compress(BYTES, mtime=0), "gzip"),
        (broken("a = Neg(y) y = Neg(a)"), "cycle"),
        (broken("y = Add(x, ghost)"), "ghost"),
    ],
    ids=lambda given: given if isinstance(given, str) else "",
)
def test_bad_input_is_named_and_the_output_is_left_alone(command, tmp_path, content, cause):
    (tmp_path / "bad.onnx").write_bytes(content)
    (tmp_path / "out.onnx").write_bytes(b"old")
    (message,) = command("optimize", "bad.onnx", "-o", "out.onnx", expect=2).err.splitlines()
    assert "bad.onnx" in message and cause in message
    assert (tmp_path / "out.onnx").read_bytes() == b"old"


def test_nodes_out_of_order_are_sorted():
    model = read_model(parse("g (float x) => (float y) { y = Exp(a) a = Neg(x) }"))
    assert [node.op for node in model.walk()] == ["Neg", "Exp"]


@pytest.fixture
def apart(tmp_path):
    """Saves the model with its weights at a location, and gives the path."""

    def save(location="m.data"):
        path, model = tmp_path / "models" / "m.onnx", onnx.load_from_string(BYTES)
        path.parent.mkdir()
        onnx.save(model, path, save_as_external_data=True, location="m.data")
        model.graph.initializer[0].external_data[0].value = location
        path.write_bytes(model.SerializeToString())
        return path

    return save


@pytest.mark.parametrize(
    ("content", "cause"), [(None, "missing"), (b"abc", "truncated"), (LFS, "LFS")]
)
def test_a_bad_weights_file_is_named(apart, content, cause):
    weights = apart().with_name("m.data")
    weights.unlink() if content is None else weights.write_bytes(content)
    with pytest.raises(GraphoptError, match=f"m.data is .*{cause}"):
        read_model(weights.with_name("m.onnx"))


@pytest.mark.parametrize("way", ["relative", "absolute", "link"])
def test_weights_outside_the_folder_are_refused(apart, tmp_path, way):
    outside = tmp_path / "m.data"
    path = apart({"relative": "../m.data", "absolute": str(outside), "link": "m.data"}[way])
    path.with_name("m.data").rename(outside)
    path.with_name("m.data").symlink_to(outside)
    with pytest.raises(GraphoptError, match="outside"):
        read_model(path)


def test_links_into_a_folder_of_blobs(apart, tmp_path):
    path, blobs = apart(), tmp_path / "blobs"
    blobs.mkdir()
    for index, file in enumerate(list(path.parent.iterdir())):
        file.symlink_to(file.rename(blobs / f"hash{index}"))
    assert model_to_proto(read_model(path)).graph.initializer == MODEL.graph.initializer
