import json
import re
from pathlib import Path

import numpy as np
import onnx
import pytest

from graphopt.errors import GraphoptError
from graphopt.review import check
from graphopt.review.findings import CODES
from tests.harness import graphopt, optimized, parse

ADD = "g (float[N,3] x) => (float[N,3] y) { y = Add(x, w) }"
CLEAN = "g (float[N,3] x) => (float[N,3] y) <float[3] w = {1, 2, 3}> { y = Add(x, w) }"
NAN = CLEAN.replace("2, 3}", "nan, 3}")
SPARE = CLEAN.replace("x)", "x, float spare)", 1)


def found(model, **options):
    model = parse(model) if isinstance(model, str) else model
    return [(f.code, f.subject) for f in check(model, **{"runtime": False, **options})]


def test_a_clean_model_is_left_as_it_was():
    model = parse(ADD.replace("3", "300"), w=(300,))
    before = model.SerializeToString()
    assert check(model, optimized=True) == []
    assert model.SerializeToString() == before


def test_the_docs_list_every_code():
    page = (Path(__file__).parents[2] / "docs" / "checks.md").read_text()
    listed = re.findall(r"^\| `([a-z-]+)` \| (error|warning) \|", page, re.MULTILINE)
    assert dict(listed) == {code: severity for code, (severity, _) in CODES.items()}


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("a = Add(x, y) y = Relu(a)", "cycle"),
        ("y = Add(x, missing)", "missing"),
        ("y = Relu(x) y = Neg(x)", "twice"),
        ("y = Nonesuch(x)", "Nonesuch"),
        ("y = Relu<alpha = 1.0>(x)", "alpha"),
        ("y = MatMul(x, x)", "can't run"),
    ],
)
def test_an_invalid_graph_is_a_finding(body, cause, save, tmp_path):
    (finding,) = check(tmp_path / save(f"g (float[2,3] x) => (float[2,3] y) {{ {body} }}"))
    assert (finding.code, finding.severity) == ("invalid-graph", "error")
    assert cause in finding.message


def test_unsorted_nodes_hide_no_other_fault():
    text = "g (float[2] x) => (float[2] y) { y = Relu(a) a = Neg(x) }"
    assert found(text) == [("unsorted-nodes", "")]
    assert ("invalid-graph", "") in found(text.replace("Relu", "Nonesuch"))


@pytest.mark.parametrize("name", ["model.onnx", "model.textproto"])
def test_what_onnxruntime_refuses(name, save, tmp_path):
    model = parse("g (int16[2] x) => (int16[2] y) { y = Erf(x) }", opset=11)
    model.graph.node[0].name = "gauss"
    (finding,) = check(tmp_path / save(model, name))
    assert (finding.code, finding.subject) == ("load-failure", "gauss")
    assert "ONNXRuntimeError" not in finding.message
    assert found(model) == []


@pytest.mark.parametrize("dtype", ["FLOAT", "FLOAT16", "DOUBLE", "BFLOAT16", "FLOAT8E4M3FN"])
@pytest.mark.parametrize("size", [3, 3000])
def test_nan_in_any_type_and_place(dtype, size, save, tmp_path):
    weight = np.ones(size, onnx.helper.tensor_dtype_to_np_dtype(getattr(onnx.TensorProto, dtype)))
    weight[-1] = np.nan
    model = parse(f"g () => (float[{size}] y) {{ y = Cast<to = 1>(w) }}", opset=21, w=weight)
    (finding,) = check(tmp_path / save(model), runtime=False)
    assert (finding.code, finding.subject) == ("non-finite-weight", "w")
    assert f"1 NaN of {size:,}" in finding.message


def test_nan_in_a_branch_and_in_a_function():
    text = """<ir_version: 10, opset_import: ["" : 18, "local" : 1]>
    g (bool c) => (float y) { y = If(c) <
      then_branch = t () => (float p) { p = Constant<value = float {nan}>() },
      else_branch = e () => (float q) { q = local.F() }> }
    <domain: "local", opset_import: ["" : 18]>
    F () => (k) { k = Constant<value = float {inf}>() }"""
    assert found(text) == [("non-finite-weight", "p"), ("non-finite-weight", "k")]


def test_infinity_is_judged_by_its_use():
    scalar = "g (float[3] x) => (float[3] y) <float w = {inf}> { y = %s(x, w) }"
    assert found(scalar % "Min") == []
    assert found(scalar % "Mul") == [("non-finite-weight", "w")]
    assert found(CLEAN.replace("2, 3}", "-inf, 3}")) == [("non-finite-weight", "w")]
    assert found(CLEAN.replace("1, 2, 3}", "0, -inf, 0}")) == [("infinite-mask", "w")]


@pytest.mark.parametrize(
    ("location", "cause"), [("gone", "missing"), ("../secret", "outside"), ("short", "truncated")]
)
def test_bad_external_data_leaves_the_other_checks_running(location, cause, tmp_path):
    home = tmp_path / "home"
    home.mkdir()
    (home / "short").write_bytes(bytes(4))
    (tmp_path / "secret").write_bytes(np.full(3, np.nan, np.float32).tobytes())
    model = parse(ADD.replace("x)", "x, float spare)", 1))
    weight = model.graph.initializer.add(name="w", data_type=1, dims=[3], data_location=1)
    weight.external_data.add(key="location", value=location)
    (home / "m.onnx").write_bytes(model.SerializeToString())
    findings = check(home / "m.onnx", optimized=True)
    assert [(f.code, f.subject) for f in findings] == [
        ("external-data", "w"),
        ("unused-input", "spare"),
    ]
    assert cause in findings[0].message


def test_good_external_data_counts_in_the_size(save, tmp_path):
    path = tmp_path / save(parse(ADD.replace("3", "900"), w=(900,)), save_as_external_data=True)
    assert check(path, max_size="4 KiB") == []
    assert found(path, max_size="3.5kB") == [("max-size", "")]


@pytest.mark.parametrize(
    ("declared", "stale"),
    [("N,3", False), ("other,?", False), ("N,4", True), ("N", True), ("1,3", True)],
)
def test_stale_shapes(declared, stale):
    text = "g (float[N,3] x) => (float[%s] y) <float[%s] a> { a = Neg(x) y = Relu(a) }"
    assert found(text % ("N,3", declared)) == [("stale-shape", "a")] * stale
    assert found(text % (declared, "N,3")) == [("stale-shape", "y")] * stale


def test_unused_and_duplicate_weights():
    text = "g (float[3] x) => (float[3] y) { y = Sum(x, a, b, c) }"
    zeros = np.zeros(3, np.float32)
    model = parse(text, a=zeros, b=zeros, c=-zeros, idle=(3,))
    assert found(model) == [("unused-weight", "idle"), ("duplicate-weight", "b")]
    assert found(optimized(model)) == []


def test_weights_that_only_start_alike_are_no_duplicates():
    a = np.zeros(2000, np.float32)
    b = np.append(a[1:], np.float32(1))
    assert found(parse("g () => (float[2000] y) { y = Add(a, b) }", a=a, b=b)) == []


@pytest.mark.parametrize(
    ("text", "is_path"),
    [
        ('File "/home/ada/net.py", line 3', True),
        ("/Users/ada/Desktop/run 1", True),
        (r"C:\Users\ada\net.py(12): forward", True),
        ('{"weights": "D:\\\\runs\\\\best.pt"}', True),
        (r"\\lab\share\net", True),
        ("weights=/data/ada/best.pt", True),
        ("file:///home/ada/x", True),
        ("~/runs/7", True),
        ("/encoder/layer.0/attention/MatMul", False),
        ("https://example.org/home/page.json", False),
        ("models/home/net.py, and/or n:/a", False),
    ],
)
def test_local_paths(text, is_path):
    model = parse(CLEAN)
    model.graph.node[0].doc_string = text
    model.metadata_props.add(key="origin", value=text)
    assert found(model) == [("local-path", ""), ("local-path", "y")] * is_path


def test_budgets():
    assert found(CLEAN, max_opset=18, forbid_ops=["Mul"], max_size=1000) == []
    assert found(CLEAN, max_opset=17, forbid_ops=["add"], max_size=10) == [
        ("max-size", ""),
        ("max-opset", ""),
        ("forbidden-op", "y"),
    ]
    for options in ({"max_size": "big"}, {"max_size": -1}, {"ignore": ["nonesuch"]}):
        with pytest.raises(GraphoptError):
            check(parse(CLEAN), **options)


def test_optimized():
    model = parse(CLEAN.replace("y = Add(x,", "a = Identity(x) y = Add(a,"))
    assert [code for code, _ in found(model, optimized=True)] == ["not-optimized"]
    assert found(model) == found(optimized(model), optimized=True) == []


def test_a_distributed_table_that_is_also_read_locally():
    text = """g (int64[N] ids) => (float[N,4] y, float[1,1] z) {
      y = Gather(table, ids)
      z = ReduceSum(table)
    }"""
    model = parse(text, table=(100, 4))
    assert found(model) == []
    marked = optimized(model, distributed=["table"], passes=["lookup-tables"])
    assert found(marked) == [("distributed-table", "table")]


def test_an_accumulator_of_the_wrong_shape():
    text = """<ir_version: 10, opset_import: ["" : 18, "ai.onnx.preview.training" : 1]>
    g (float rate, int64 step, float[2,3] w, float[2,3] grad, float[%s] v)
        => (float[2,3] w2, float[?,?] v2) {
      w2, v2 = ai.onnx.preview.training.Momentum<
        alpha = 0.9, beta = 1.0, mode = "standard", norm_coefficient = 0.0>(rate, step, w, grad, v)
    }"""
    assert found(text % "2,3", runtime=True) == [("not-loaded", "w2")]
    assert ("optimizer-format", "v") in found(text % "4,5")


def test_exit_codes(command, save, tmp_path):
    spare, nan = save(SPARE, "spare.onnx"), save(NAN, "nan.onnx")
    assert "warning unused-input" in command("check", spare, "--no-runtime").out
    command("check", spare, "--no-runtime", "--strict", expect=1)
    command("check", spare, "--no-runtime", "--strict", "--ignore", "unused-input")
    (tmp_path / "empty.onnx").touch()
    told = command("check", "empty.onnx", nan, "--no-runtime", "--format", "json", expect=2)
    assert "empty.onnx: the file is empty" in told.err
    (finding,) = json.loads(told.out)
    assert (finding["file"], finding["code"]) == (nan, "non-finite-weight")


def test_github_gets_one_command_for_one_finding(command, save):
    model = parse(NAN)
    model.graph.initializer[0].name = model.graph.node[0].input[1] = "w\n::stop-commands::x%0A"
    name = save(model, "a,b::c.onnx")
    (line,) = command("check", name, "--no-runtime", "--format", "github", expect=1).lines
    assert line.startswith("::error file=a%2Cb%3A%3Ac.onnx,title=non-finite-weight::the weight")
    assert "x%250A" in line


def test_onnx_can_still_be_imported_after_its_checker_ran(save, tmp_path):
    """Reading the second file, which is text, imports all of onnx."""
    graphopt("check", save(CLEAN), save(CLEAN, "text.onnxtxt"), "--no-runtime", cwd=tmp_path)
