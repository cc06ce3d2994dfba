"""Corners of operators: no axes, sizes that broadcast, and strings that aren't plain text."""

import numpy as np
import pytest

from graphopt.ir import facts
from tests.harness import assert_equivalent, check_rewrite, ops, optimized, parse, sketch


@pytest.mark.parametrize("op", facts.REDUCTIONS)
@pytest.mark.parametrize("axes", ["", ", none"])
def test_a_reduction_over_no_axes_keeps_the_shape(op, axes):
    kind = 1 if "Log" in op else 7
    body = f"s = Shape(x) c = Cast<to={kind}>(s) y = {op}<noop_with_empty_axes=1>(c{axes})"
    for sizes in ("2,3", "N,3"):
        model = sketch(f"float[{sizes}] x", body, none=np.zeros(0, np.int64))
        assert_equivalent(model, optimized(model))


@pytest.mark.parametrize(
    ("equation", "a", "b", "shape"),
    [
        ("ij,ij->ij", "1,3", "4,3", [4, 3]),
        ("ij,ij->ji", "4,1", "1,3", [3, 4]),
        ("bij, bjk -> bik", "1,2,3", "5,3,4", [5, 2, 4]),
        ("...j,...j->...", "1,2,3", "5,1,3", [5, 2]),
        ("k...j,...ja", "4,1,3", "5,3,2", [5, 2, 4]),
        ("ii,j", "3,3", "2", [2]),
        ("b,a", "3", "2", [2, 3]),
    ],
)
def test_einsum_broadcasts(equation, a, b, shape):
    model = sketch(
        f"float[{a}] a, float[{b}] b", f'p = Einsum<equation="{equation}">(a, b) y = Shape(p)'
    )
    check_rewrite(model, f"y = {shape}")


def test_an_open_size_of_einsum_may_be_the_larger():
    model = sketch("float[1] a, float[N] b", 'p = Einsum<equation="i,i->i">(a, b) y = Shape(p)')
    assert_equivalent(model, optimized(model))


@pytest.mark.parametrize(("other", "count"), [(b"a", 1), (b"a\0", 2), (b"a\xff", 2)])
def test_strings_are_shared_only_if_all_their_bytes_are_equal(other, count):
    model = parse("""g (int64[1] i, int64[1] j) => (string[1] y, string[1] z)
        <string[2] p = {"a", "b"}, string[2] q = {"a", "b"}>
        { y = Gather(p, i) z = Gather(q, j) }""")
    model.graph.initializer[1].string_data[0] = other
    firsts = [tensor.string_data[0] for tensor in optimized(model).graph.initializer]
    assert firsts == [b"a", other][:count]


@pytest.mark.parametrize(
    ("data", "table", "fused"),
    [
        ("1,2,5,8", (1, 1, 5, 4), True),
        ("3,2,5,8", (1, 1, 1, 4), True),
        ("1,2,1,8", (1, 1, 5, 4), False),
        ("1,2,5,8", (3, 1, 5, 4), False),
        ("1,2,M,8", (1, 1, 2, 4), False),
    ],
)
def test_rotary_embedding_does_not_broadcast_its_data(data, table, fused):
    body = """a = Slice(x, [0], [4], [3]) b = Slice(x, [4], [8], [3]) n = Neg(b)
        t = Concat<axis=3>(n, a) c = Mul(x, cos) s = Mul(t, sin) y = Add(c, s)"""
    angles = np.tile(np.random.default_rng(0).normal(size=table).astype("f4"), 2)
    model = sketch(f"float[{data}] x", body, cos=np.cos(angles), sin=np.sin(angles))
    after = optimized(model, opset=23)
    assert ("RotaryEmbedding" in ops(after)) == fused
    x = np.ones([int(size) for size in data.replace("M", "1").split(",")], "f4")
    assert_equivalent(model, after, [{"x": x}])


@pytest.mark.parametrize("end", [2**31 - 1, 2**63 - 1])
def test_a_backward_slice_to_the_open_end_still_loads(end):
    """onnxruntime infers that it is empty, and then refuses a constant Reshape behind it."""
    model = parse(f"""g (float[2,2] x) => (float[A,B] y)
        <int64[1] one = {{1}}, int64[1] end = {{{end}}},
         int64[1] back = {{-1}}, int64[1] same = {{0}}>
        {{ s = Slice(x, one, end, one, back) t = Concat<axis=0>(back, same) y = Reshape(s, t) }}""")
    assert_equivalent(model, optimized(model))


@pytest.mark.parametrize(("kind", "reached"), [("double", 18), ("float", 22)])
def test_the_opset_stops_where_an_activation_loses_its_type(kind, reached):
    model = sketch(f"{kind}[N] x", "y = LeakyRelu(x)", opset=17)
    after = optimized(model, opset=22)
    assert after.opset_import[0].version == reached
    assert_equivalent(model, after)
