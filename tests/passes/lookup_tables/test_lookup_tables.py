"""Finding tables, marking them, and the three rewrites."""

import json

import numpy as np
import onnx
import pytest

from graphopt import GraphoptError, optimize
from graphopt.ir.rewriter import Rewriter
from graphopt.passes.lookup_tables import faults, find_tables, tying
from graphopt.sources import read_model
from tests.harness import check_rewrite, check_unchanged, ops, parse

ALONE = {"passes": ["lookup-tables"]}
TABLE = np.random.default_rng(0).normal(size=(20, 6)).astype(np.float32)


def inferred(model, **marks):
    if marks:
        onnx.helper.set_model_props(model, {"graphopt.tables": json.dumps({"version": 1} | marks)})
    loaded = read_model(model)
    Rewriter(loaded).refresh()
    return loaded


def listed(model, **marks):
    return [(t.name, t.ids, t.outputs) for t in find_tables(inferred(model, **marks))]


def test_tables_are_found_through_conversions_and_in_subgraphs_in_node_order():
    model = parse(
        """g (int64[N] i, int32[N,1] j, bool c) => (float[N,6] a, float[N,6] b, float[N,6] d)
        <float scale = {0.5}, int64[1] flat = {-1}, int64[2] rows = {20, 6}> {
            k = Reshape(j, flat) m = Cast<to = 7>(k)
            a = If(c) <then_branch = t () => (r) { w = Cast<to = 1>(half) r = Gather(w, m) },
                       else_branch = e () => (s) { s = Gather(plain, i) }>
            q = DequantizeLinear(bytes, scale) p = Reshape(q, rows) b = Gather(p, i)
            d = Gather(plain, m)
        }""",
        plain=TABLE,
        half=TABLE.astype(np.float16),
        bytes=np.ones(120, np.int8),
    )
    assert listed(model) == [
        ("half", ["j"], ["r"]),
        ("plain", ["i", "j"], ["s", "d"]),
        ("bytes", ["i"], ["b"]),
    ]


def test_picking_sizes_slices_or_activations_is_no_lookup():
    model = parse(
        """g (int64 i, float[N,6] x) => (int64 a, float[6] b, float[6] c)
        <int64[3] sizes = {1, 2, 3}, int64 one = {1}>
        { a = Gather(sizes, i) b = Gather(w, one) c = Gather(x, i) }""",
        w=TABLE,
    )
    assert listed(model) == []


def test_a_range_guard_and_a_padding_row_belong_to_the_lookup():
    model = parse(
        """g (int64[N,1] ids) => (float[N,6] y)
        <int64[1] last = {1}, int64 zero = {0}, int64 far = {20}, float blank = {0}> {
            flat = Squeeze(ids, last) negative = Less(flat, zero) safe = Where(negative, far, flat)
            rows = Gather(w, safe) padding = Equal(ids, zero) y = Where(padding, blank, rows)
        }""",
        w=TABLE,
    )
    assert listed(model) == [("w", ["ids"], ["y"])]


def two_lookups(second="Gather(w, j)", **weights):
    text = f"g (int64[N] i, int64[N] j) => (a, b) {{ a = Gather(w, i) b = {second} }}"
    return parse(text, **{"w": TABLE} | weights)


def test_a_mark_is_stored_and_outlasts_the_merging_of_equal_weights():
    model = two_lookups("Gather(other, j)", other=TABLE)
    result = optimize(model, distributed=["other"], verify=False)
    tables = find_tables(inferred(result.model))
    assert [(table.name, table.distributed) for table in tables] == [("w", False), ("other", True)]
    assert result.report.warnings == []


def test_a_mark_outlasts_folding():
    text = "g (int64[N] i) => (float[N,6] y) { t = Transpose(w) y = Gather(t, i) }"
    result = optimize(parse(text, w=TABLE.T), distributed=["w"], verify=False)
    assert [table.distributed for table in find_tables(inferred(result.model))] == [True]


def test_marking_an_unknown_table_is_an_error():
    with pytest.raises(GraphoptError, match="no lookup table 'x'; the tables are 'w'"):
        optimize(two_lookups(), distributed=["x"], verify=False)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"version": 2}', "version 2"),
        ("{", "damaged"),
        ('{"version": 1, "local": [3]}', "damaged"),
    ],
)
def test_marks_that_cannot_be_read_are_an_error(text, cause):
    model = two_lookups()
    onnx.helper.set_model_props(model, {"graphopt.tables": text})
    with pytest.raises(GraphoptError, match=cause):
        optimize(model, verify=False)


def test_two_distributed_tables_are_a_fault():
    model = two_lookups("Gather(other, j)", other=TABLE + 1)
    (warning,) = optimize(model, distributed=["w", "other"], verify=False).report.warnings
    assert "'w' and 'other' are both distributed" in warning


@pytest.mark.parametrize("local_first", [True, False])
def test_a_local_read_is_a_fault_whichever_use_comes_first(local_first):
    uses = ["t = Transpose(w) a = MatMul(x, t)", "b = Gather(w, i)"]
    body = " ".join(uses if local_first else uses[::-1])
    model = parse(f"g (int64[N] i, float[N,6] x) => (a, b) {{ {body} }}", w=TABLE)
    (fault,) = faults(inferred(model, distributed=["w"]))
    assert fault.name == "w"
    assert "distributed table 'w' is also read locally, by the MatMul node 'a'" in fault.message
    assert optimize(model, verify=False).report.warnings


def test_a_lookup_marked_local_is_a_fault_and_is_not_listed():
    marks = {"distributed": ["w"], "local": [{"table": "w", "output": "a"}]}
    assert listed(two_lookups(), **marks) == [("w", ["j"], ["b"])]
    (fault,) = faults(inferred(two_lookups(), **marks))
    assert "the lookup 'a'" in fault.message


def test_reading_the_shape_is_no_fault():
    assert faults(inferred(two_lookups("Shape(w)"), distributed=["w"])) == []


def language_model(head, table=TABLE):
    text = "g (int64[B,N] i) => (float[B,N,20] y) { h = Gather(w, i) y = MatMul(h, head) }"
    return parse(text, w=table, head=np.ascontiguousarray(head))


@pytest.mark.parametrize("options", [ALONE, {}])
def test_a_transposed_copy_is_stored_once(options):
    result = check_rewrite(
        language_model(TABLE.T),
        "t1 = float[20,6]  y = MatMul(Gather(t1, i), Transpose<perm=[1,0]>(t1))",
        **options,
    )
    assert [weight.name for weight in result.graph.initializer] == ["w"]


def test_a_distributed_table_gains_no_local_reader():
    check_unchanged(language_model(TABLE.T), distributed=["w"], **ALONE)


@pytest.mark.parametrize("changed", [None, (0, 0), (13, 7), (59, 19)])
def test_copies_in_a_file_are_compared_bit_for_bit_in_every_block(changed, tmp_path, monkeypatch):
    monkeypatch.setattr(tying, "_BLOCK_BYTES", 700)
    table = np.random.default_rng(0).normal(size=(20, 60)).astype(np.float32)
    table[5, 5] = np.nan
    head = table.T.copy()
    if changed:
        table.T[changed], head[changed] = 0.0, -0.0
    onnx.save(language_model(head, table), tmp_path / "model.onnx")
    result = optimize(tmp_path / "model.onnx", verify=False, **ALONE).model
    assert ("Transpose" in ops(result)) == (changed is None)


def one_hot(product="MatMul(h, w)", values="0, 1", axis=-1, opset=18, **weights):
    text = f"""g (int64[N] i) => (float[?,6] y)
        <int64 depth = {{20}}, float[2] values = {{{values}}}>
        {{ h = OneHot<axis = {axis}>(i, depth, values) y = {product} }}"""
    return parse(text, opset, **{"w": TABLE} | weights)


IDS = [
    {"i": np.array(ids, np.int64)}
    for ids in ([], [0, 19, 20, -1, -20, -21, 7, 2**31 + 5, -(2**31) - 5, 2**32 + 1, -(2**63)] * 4)
]


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (
            one_hot(),
            """t1 = Clip(i, -20, 19)
        y = Where(Unsqueeze(Equal(t1, i), [1]), Gather(float[20,6], t1), 0.0)""",
        ),
        (
            one_hot("Gemm<transB = 1>(h, w, b)", w=TABLE.T, b=(6,)),
            """t1 = Clip(i, -20, 19)
        y = Add(Where(Unsqueeze(Equal(t1, i), [1]), Gather(float[20,6], t1), 0.0), float[6])""",
        ),
        (
            one_hot(opset=9),
            """t1 = And(Greater(i, -21), Less(i, 20))
        y = Where(Unsqueeze<axes=[1]>(t1), Gather(float[20,6], Where(t1, i, 0)), 0.0)""",
        ),
    ],
)
def test_a_one_hot_product_is_a_lookup_for_ids_in_range_or_not(model, expected):
    result = check_rewrite(model, expected, IDS, **ALONE)
    assert [ids for _, ids, _ in listed(result)] == [["i"]]


def test_ids_from_argmax_need_no_guard():
    text = """g (float[N,20] x) => (float[N,6] y) <int64 depth = {20}, int64[2] values = {0, 1}> {
        i = ArgMax<axis = 1, keepdims = 0>(x) h = OneHot(i, depth, values)
        f = Cast<to = 1>(h) y = MatMul(f, w) }"""
    check_rewrite(
        parse(text, w=TABLE), "y = Gather(float[20,6], ArgMax<axis=1, keepdims=0>(x))", **ALONE
    )


@pytest.mark.parametrize(
    "model",
    [
        one_hot(values="0.1, 0.9"),
        one_hot(axis=0),
        one_hot("Gemm<alpha = 2.0>(h, w)"),
        one_hot(w=np.where(TABLE > 2e-1, np.inf, TABLE).astype(np.float32)),
    ],
)
def test_other_one_hot_products_stay(model):
    check_unchanged(model, [{"i": np.arange(20)[::-1].copy()}], **ALONE)


@pytest.mark.parametrize(
    ("ids", "output", "expected"),
    [
        ("j = Identity(i)", "float[N,6]", "a = Gather(float[20,6], i)  y = Neg(a)"),
        ("j = Cast<to = 7>(i)", "float[N,6]", "a = Gather(float[20,6], i)  y = Neg(a)"),
        (
            "j = Unsqueeze(i, last)",
            "float[N,1,6]",
            "a = Gather(float[20,6], i)  y = Neg(Reshape(a, [-1, 1, 6]))",
        ),
        (
            "k = Cast<to = 9>(i) j = Cast<to = 7>(k)",
            "float[N,6]",
            "t1 = float[20,6]  a = Gather(t1, i)  y = Neg(Gather(t1, Cast<to=7>(Cast<to=9>(i))))",
        ),
        (
            "j = Neg(i)",
            "float[N,6]",
            "t1 = float[20,6]  a = Gather(t1, i)  y = Neg(Gather(t1, Neg(i)))",
        ),
    ],
)
def test_only_lookups_of_the_same_ids_are_merged(ids, output, expected):
    text = f"""g (int32[N] i) => (float[N,6] a, {output} y) <int64[1] last = {{1}}>
        {{ a = Gather(w, i) {ids} b = Gather(w, j) y = Neg(b) }}"""
    feeds = [{"i": np.int32(ids)} for ids in ([3, 0, 5], [])]
    check_rewrite(parse(text, w=TABLE), expected, feeds, **ALONE)


def test_the_sample():
    before = onnx.load("sample_models/recommender.onnx")
    result = optimize(before)
    assert result.report.verification.status == "verified"
    assert "OneHot" not in ops(result.model)
    assert result.model.ByteSize() < 0.7 * before.ByteSize()
