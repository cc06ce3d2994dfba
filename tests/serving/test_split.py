"""Which tables move, and that a session then answers as the whole model did."""

import numpy as np
import onnx
import pytest

from graphopt import GraphoptError, TableSession, optimize
from graphopt.serving import split
from graphopt.serving.folder_store import FolderStore
from tests.harness import graphopt, parse, run
from tests.serving.models import (
    IDS,
    TABLE,
    assert_answers_alike,
    check_split,
    dense_of,
    lookup,
    saved,
)

BYTES = (TABLE * 40).astype(np.int8)
LARGE = np.random.default_rng(1).normal(size=(70_000, 4)).astype(np.float32)
SUCCESSORS = np.arange(50)[::-1].copy()


@pytest.mark.parametrize(
    ("body", "weights"),
    [
        ("y = Gather(w, i)", {}),
        ("y = Gather(w, i)", {"w": TABLE.reshape(50, 2, 2)}),
        ("y = Gather<axis = -1>(w, i)", {"w": TABLE.T}),
        ("y = Gather<axis = 1>(w, i)", {"w": TABLE.reshape(2, 50, 2)}),
        ("t = Transpose(w) y = Gather(t, i)", {"w": TABLE.T}),
        ("t = Reshape(w, s) y = Gather(t, i)", {"w": TABLE.ravel(), "s": np.int64([-1, 4])}),
        ("t = Cast<to = 1>(w) y = Gather(t, i)", {"w": TABLE.astype(np.float16)}),
        ("t = CastLike(w, s) y = Gather(t, i)", {"w": BYTES, "s": ()}),
        ("r = Gather(w, i) y = DequantizeLinear(r, s)", {"w": BYTES, "s": ()}),
        ("t = DequantizeLinear(w, s) y = Gather(t, i)", {"w": BYTES, "s": ()}),
        ("t = DequantizeLinear(w, s) y = Gather(t, i)", {"w": BYTES, "s": (4,)}),
        (
            "t = DequantizeLinear<axis = 0>(w, s, z) y = Gather(t, i)",
            {"w": BYTES, "s": (50,), "z": BYTES[:, 0]},
        ),
        (
            "t = DequantizeLinear<block_size = 2>(w, s) y = Gather(t, i)",
            {"w": BYTES, "s": (50, 2)},
        ),
        ("a = Gather(w, i) t = Cast<to = 11>(w) b = Gather(t, i) y = CastLike(b, a)", {}),
        ("a = Gather(w, i) s = Shape(w) f = Cast<to = 1>(s) y = Mul(a, f)", {"w": TABLE[:, :2]}),
        ("a = Gather(w, i) b = Gather<axis = 1>(w, i) y = MatMul(a, b)", {"w": (50, 50)}),
        ("k = Mod(i, n) j = Cast<to = 6>(k) y = Gather(w, j)", {"n": np.int64(11)}),
        ("a = Gather(w, i) j = ArgMax<axis = 1>(a) y = Gather(w, j)", {}),
        ("j = Gather(w, i) y = Gather(w, j)", {"w": SUCCESSORS}),
        ("a = Gather(w, i) b = Gather(w, k) y = Add(a, b)", {"k": np.int64(5)}),
        ("a = Gather(w, i) b = Gather(w, k) y = Add(a, b)", {"k": np.int64([[5]])}),
    ],
)
def test_a_session_answers_as_the_whole_model(body, weights, tmp_path):
    check_split(lookup(body, opset=21, **weights), tmp_path)


@pytest.mark.parametrize(
    ("inputs", "ids"),
    [("int32[B,N] i", np.int32([[1, 2], [2, 9]])), ("int64 i", np.array(4)), ("int64[N] i", [4])],
)
def test_ids_of_any_type_and_rank(inputs, ids, tmp_path):
    check_split(lookup(inputs=inputs), tmp_path, [{"i": ids}])


def test_ids_that_callers_may_leave_out(tmp_path):
    check_split(lookup(i=np.int64([4, 2])), tmp_path, [{}, *IDS])


def test_old_files_list_their_weights_as_inputs(tmp_path):
    model = lookup(
        "a = Gather(w, i) y = Add(a, b)", "int64[N] i, float[50,4] w, float[4] b", 8, b=(4,)
    )
    model.ir_version = 3
    check_split(model, tmp_path)


def test_a_table_in_a_constant_node(tmp_path):
    model = parse("g (int64[N] i) => (y) { w = Constant<value = float {0}>() y = Gather(w, i) }")
    model.graph.node[0].attribute[0].t.CopyFrom(onnx.numpy_helper.from_array(LARGE))
    assert check_split(model, tmp_path).stat().st_size < 2000


def test_weights_in_a_file_of_their_own(tmp_path):
    model = lookup("a = Gather(w, i) y = MatMul(a, m)", w=LARGE, m=(4, 500))
    copy = onnx.load_from_string(model.SerializeToString())
    onnx.save(copy, tmp_path / "whole.onnx", save_as_external_data=True, location="weights")
    dense = split(tmp_path / "whole.onnx", tmp_path / "store", tmp_path / "out" / "d.onnx").output
    (tmp_path / "weights").unlink()
    assert_answers_alike(model, TableSession(dense, tmp_path / "store"), IDS)


def test_outputs_of_every_stage_come_in_the_order_asked(tmp_path):
    text = "g (int64[N] i) => (j, y, i, b) { j = Neg(i) y = Gather(w, j) }"
    model = parse(text, w=TABLE, b=(2,))
    feeds = {"i": np.int64([3, 4])}
    session = TableSession(check_split(model, tmp_path, [feeds]), tmp_path / "store")
    assert (session.input_names, session.output_names) == (["i"], ["j", "y", "i", "b"])
    rows, ids = session.run(["y", "j"], feeds)
    assert (rows.shape, ids.tolist()) == ((2, 4), [-3, -4])


def test_each_table_is_fetched_once_also_for_ids_from_another_table(tmp_path, monkeypatch):
    body = "a = Gather(w, i) j = Gather(next, i) b = Gather(w, j) y = Add(a, b)"
    dense = check_split(lookup(body, next=SUCCESSORS), tmp_path, names=["w", "next"])
    session, fetch, fetched = TableSession(dense, tmp_path / "store"), FolderStore.fetch, []

    def watched(store, table, ids):
        fetched.append((table.name, ids.tolist()))
        return fetch(store, table, ids)

    monkeypatch.setattr(FolderStore, "fetch", watched)
    session.run(None, {"i": np.int64([1, 1, -1, 49])})
    assert fetched == [("next", [1, 49]), ("w", [0, 1, 48, 49])]


def branching(then):
    body = f"""y = If(c) <then_branch = t () => (float[?,?] p) {{ {then} }},
        else_branch = e () => (float[?,?] q) {{ q = Identity(other) }}>"""
    return lookup(body, "int64[N] i, bool c", other=(1, 4), one=np.int64(1))


@pytest.mark.parametrize("then", ["p = Gather(w, i)", "j = Div(i, one) p = Gather(w, j)"])
def test_a_lookup_in_a_branch_checks_its_ids_only_if_it_is_taken(then, tmp_path):
    feeds = [ids | {"c": np.array(flag)} for ids in IDS for flag in (True, False)]
    far = {"i": np.int64([1, 99])}
    dense = check_split(branching(then), tmp_path, [*feeds, far | {"c": np.array(False)}])
    with pytest.raises(GraphoptError, match="id 99 is out of range"):
        TableSession(dense, tmp_path / "store").run(None, far | {"c": np.array(True)})


def looping(step):
    body = f"""n = Size(i) y = Loop(n, "") <body = b (int64 t, bool go) => (bool on, float[4] r) {{
        on = Identity(go) {step} r = Gather(w, j) }}>"""
    return lookup(body, two=np.int64(2))


@pytest.mark.parametrize(
    "model",
    [
        looping("j = Gather(i, t)"),
        looping("k = Gather(i, t) j = Div(k, two)"),
        lookup(
            """y = Scan(i) <num_scan_inputs = 1, body = b (int64 j) => (float[4] r) {
            r = Gather(w, j) }>"""
        ),
    ],
)
def test_a_lookup_in_a_loop_is_fetched_before_it(model, tmp_path):
    check_split(model, tmp_path, IDS[:2])


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (looping("j = Add(t, two)"), "step by step inside a loop"),
        (lookup("a = Gather(w, i) y = Gemm<transB = 1>(a, w)"), "read locally, by the Gemm"),
        (lookup(w=np.array([["a"], ["b"]])), "can't hold the type string"),
        (lookup("t = Reshape(w, i) y = Gather(t, i)"), "reshaped at run time"),
    ],
)
def test_a_table_that_cannot_move_is_an_error_and_nothing_is_written(model, cause, tmp_path):
    with pytest.raises(GraphoptError, match=f"the table 'w' can't be moved: .*{cause}"):
        dense_of(model, tmp_path, tmp_path / "store")
    assert [path.name for path in tmp_path.iterdir()] == ["whole.onnx"]


def three_tables(**options):
    body = "a = Gather(w, i) b = Gather(v, i) c = Gather(large, i) y = Sum(a, b, c)"
    return optimize(lookup(body, v=TABLE + 1, large=LARGE), verify=False, **options).model


@pytest.mark.parametrize(
    ("marked", "named", "moved"),
    [([], [], ["large"]), ([], ["v"], ["v"]), (["w"], [], ["w"]), (["w"], ["v"], ["w", "v"])],
)
def test_marks_and_names_come_before_size(marked, named, moved, tmp_path):
    done = split(saved(three_tables(distributed=marked), tmp_path), tmp_path / "s", names=named)
    assert [table.name for table in done.tables] == moved


def test_a_large_table_that_must_stay_is_a_warning(tmp_path):
    body = "a = Gather(w, i) b = Gather(tied, i) h = Add(a, b) y = Gemm<transB = 1>(h, tied)"
    done = split(saved(lookup(body, w=LARGE, tied=LARGE + 1), tmp_path), tmp_path / "store")
    assert [table.name for table in done.tables] == ["w"]
    assert ["'tied' can't be moved" in warning for warning in done.warnings] == [True]


def test_a_dense_model_can_be_optimized(tmp_path):
    model = lookup("j = Identity(i) k = Abs(j) t = Cast<to = 1>(w) y = Gather(t, k)", w=BYTES)
    dense = dense_of(model, tmp_path, tmp_path / "store")
    onnx.save(optimize(dense, verify=False).model, dense)
    assert_answers_alike(model, TableSession(dense, tmp_path / "store"), IDS[1:])


def test_what_cannot_be_split_is_an_error(tmp_path):
    store = tmp_path / "store"
    whole, dense = tmp_path / "whole.onnx", dense_of(lookup(), tmp_path, store)
    for arguments, cause in [
        ((whole, store), "no lookup table is distributed or over 1 MiB"),
        ((whole, store, None, ["x"]), "no lookup table 'x'; the tables are 'w'"),
        ((whole, store, whole, ["w"]), "must not replace"),
        ((whole, dense, None, ["w"]), "dense.onnx: "),
        ((whole, "", None, ["w"]), "a store is a folder"),
        ((dense, store), "split off already"),
        (("sample_models/training.onnx", store), "training model"),
    ]:
        with pytest.raises(GraphoptError, match=cause):
            split(*arguments)


def test_the_command_splits_the_sample(tmp_path):
    sample, store, dense = "sample_models/recommender.onnx", tmp_path / "store", tmp_path / "d.onnx"
    done = graphopt("tables", "split", sample, "--store", store, "--table", "users", "-o", dense)
    assert "users [300, 8]" in done.stdout
    feeds = {"user": np.int32([7]), "last_item": np.int64([8]), "weekday": np.int64([2])}
    (scores,) = TableSession(dense, store=store).run(["scores"], feeds)
    np.testing.assert_allclose(scores, run(sample, feeds)["scores"], rtol=1e-4, atol=1e-5)


def test_a_second_split_leaves_the_file_that_a_session_has_mapped(tmp_path):
    check_split(lookup(), tmp_path)
    (rows,) = (tmp_path / "store").glob("*.npy")
    first = rows.stat().st_ino
    check_split(lookup(), tmp_path)
    assert rows.stat().st_ino == first
    rows.write_bytes(rows.read_bytes()[:-4] + bytes(4))
    check_split(lookup(), tmp_path)


def test_slips_in_the_paths_of_a_split(command, save, tmp_path):
    flags = "--table", "w", "--no-verify", "--store", "cache:6379", "-o", "new/"
    assert "redis://cache:6379" in command("tables", "split", save(lookup()), *flags).err
    assert (tmp_path / "new" / "model.dense.onnx").is_file()
