"""Rules that do the work on fewer rows."""

import numpy as np
import pytest

from tests.harness import (
    assert_equivalent,
    cases,
    check_case,
    ops,
    optimized,
    sketch,
)

TARGET = {"target": "onnxruntime"}
ROWS = "float[N,40,32] x"
LAYER = {"w": (32, 32), "b": (32,)}
W = {"w": (32, 32)}
IMAGE = "float[N,16,20,20] x"
POINTWISE = {"w": (16, 16, 1, 1), "b": (16,)}


@cases(
    (
        ROWS,
        "a = MatMul(x, w) c = Add(a, x) d = LayerNormalization<axis=2>(c, b) "
        "y = Gather<axis=1>(d, 0)",
        "t1 = Gather<axis=1>(x, 0) "
        "y = LayerNormalization<axis=1>(Gemm(t1, float[32,32], t1), float[32])",
        LAYER,
    ),
    (
        "float[N,S,32] x",
        "a = MatMul(x, w) y = Slice(a, [-1], [9223372036854775807], [1])",
        "y = MatMul(Slice(x, [-1], [9223372036854775807], [1]), float[32,32])",
        W,
    ),
    (ROWS, "a = MatMul(x, w) y = Slice(a, [0], [8], [2])", "y = MatMul(x, float[32,8])", W),
    (
        IMAGE,
        "a = Conv(x, w, b) y = Slice(a, [0], [8], [1])",
        "y = Conv(x, float[8,16,1,1], float[8])",
        POINTWISE,
    ),
    # Every row is read, or more rows come out than went in.
    (ROWS, "a = MatMul(x, w) s = Softmax<axis=1>(a) y = Gather<axis=1>(s, 0)", None, W),
    (ROWS, "a = Exp(x) s = LayerNormalization(a, b) y = Gather<axis=2>(s, 0)", None, {"b": (32,)}),
    (ROWS, "z = MatMul(x, w) y = Gather<axis=1>(z, 0)", None, W | {"outputs": "y, z"}),
    (IMAGE, "a = Conv<pads=[1,1,1,1]>(x, w, b) y = Slice(a, [0], [2], [2])", None, POINTWISE),
    (IMAGE, "a = Conv<group=2>(x, w) y = Slice(a, [0], [8], [1])", None, {"w": (16, 8, 1, 1)}),
    # Two selections would take the place of one.
    (f"{ROWS}, float[N,40,32] z", "a = Mul(x, z) y = Gather<axis=1>(a, 3)"),
)
def test_select_first(case):
    check_case(*case)


def test_rows_that_are_repeated_are_still_computed_once():
    model = sketch(
        "float[N,2,32] x", "a = MatMul(x, w) y = Gather<axis=1>(a, i)", i=np.zeros(64, int), **W
    )
    assert ops(optimized(model, **TARGET)) == ["MatMul", "Gather"]


@pytest.mark.parametrize(("index", "first"), [(0, "Gather"), (2, "Add")])
def test_only_an_outermost_row_is_picked_from_an_operand_that_may_broadcast(index, first):
    body = f"a = Add(x, z) c = MatMul(a, w) y = Gather<axis=1>(c, {index})"
    model = sketch("float[N,3,32] x, float[N,3,32] z", body, **W)
    for value, name in zip(model.graph.input, "ST", strict=True):
        value.type.tensor_type.shape.dim[1].dim_param = name
    result = optimized(model, **TARGET)
    assert ops(result)[0] == first
    x, z = np.float32(np.random.default_rng(0).random((2, 2, 4, 32)))
    assert_equivalent(model, result, [{"x": x, "z": z[:, :1]}, {"x": x[:, :1], "z": z}])


STEPS = (
    "Tanh({})",
    "Mul({0}, {0})",
    "Add({}, x)",
    "Sub(p, {})",
    "Mul({}, q)",
    "MatMul({}, w)",
    "MatMul(w, {})",
    "MatMul({}, x)",
    "Softmax<axis=1>({})",
    "Softmax({})",
    "LayerNormalization({}, b)",
    "LayerNormalization<axis=1>({}, w)",
    "Transpose<perm=[1,0,2]>({})",
    "Transpose<perm=[2,0,1]>({})",
    "Conv({}, k, b)",
    "BatchNormalization({}, b, b, b, b)",
)
ENDS = (
    "Gather<axis={}>(v, 5)",
    "Gather<axis={}>(v, [-1, 2])",
    "Slice(v, [9], [2], [{}], [-3])",
    "ReduceMean(v, [{}])",
    "ReduceSum<keepdims=0>(v, [{}])",
)


@pytest.mark.parametrize("seed", range(6))
def test_random_chains_keep_their_answers(seed):
    rng, changed = np.random.default_rng(seed), 0
    weights = {"w": (24, 24), "b": (24,), "p": (24, 1), "q": (24, 1, 24), "k": (24, 24, 1)}
    weights = {name: np.float32(rng.uniform(0.02, 0.1, shape)) for name, shape in weights.items()}
    for _ in range(20):
        lines, last = [], "x"
        if rng.random() < 0.3:
            lines, last = [f"r = ReduceMax(x, [{rng.integers(3)}]) e = Expand(r, [24,24,24])"], "e"
        for name, step in zip("stv", rng.choice(STEPS, 3), strict=True):
            lines.append(f"{name} = {step.format(last)}")
            last = name
        lines.append(f"y = {rng.choice(ENDS).format(rng.integers(-1, 3))}")
        model = sketch("float[24,24,24] x", " ".join(lines), **weights)
        result = optimized(model, **TARGET)
        assert_equivalent(model, result)
        changed += result != optimized(model, skip=["save-work"], **TARGET)
    assert changed > 3


@cases(
    (
        ROWS,
        "a = MatMul(x, w) c = Add(a, b) y = ReduceMean<keepdims=0>(c, [1])",
        "y = Gemm(ReduceMean<keepdims=0>(x, [1]), float[32,32], float[32])",
        LAYER,
    ),
    (
        IMAGE,
        "a = Conv(x, w, b) y = AveragePool<kernel_shape=[2,2], strides=[2,2]>(a)",
        "y = Conv(AveragePool<kernel_shape=[2,2], strides=[2,2]>(x), float[16,16,1,1], float[16])",
        POINTWISE,
    ),
    (
        ROWS,
        "a = MatMul(x, w) c = Add(a, b) y = ReduceSum(c, [1])",
        "y = ReduceSum(Add(MatMul(x, float[32,32]), float[32]), [1])",
        LAYER,
    ),
    (
        "float[S,N,32] x",  # a mean of no rows has no bias
        "a = MatMul(x, w) c = Add(a, b) y = ReduceMean(c, [0])",
        "y = ReduceMean(Add(MatMul(x, float[32,32]), float[32]), [0])",
        LAYER,
    ),
    (
        IMAGE,
        "a = Conv(x, w, b) "
        "y = AveragePool<kernel_shape=[4,4],strides=[4,4],pads=[1,1,1,1],count_include_pad=1>(a)",
        "y = AveragePool<count_include_pad=1, kernel_shape=[4,4], pads=[1,1,1,1], strides=[4,4]>("
        "Conv(x, float[16,16,1,1], float[16]))",
        POINTWISE,
    ),
    (
        ROWS,
        "a = MatMul(x, w) y = ReduceMax(a, [1])",
        "y = ReduceMax(MatMul(x, float[32,32]), [1])",
        W,
    ),
    (
        ROWS,
        "a = MatMul(x, w) y = ReduceSum(a, [2])",
        "y = ReduceSum(MatMul(x, float[32,32]), [2])",
        W,
    ),
)
def test_reduce_first(case):
    check_case(*case)


def einsum(equation):
    return f'y = Einsum<equation="{equation}">(x, z)'


@cases(
    (
        "float[2,4,90,16] x, float[2,4,80,16] z",
        einsum("bhqd,bhkd->bhqk"),
        "y = MatMul(x, Transpose<perm=[0,1,3,2]>(z))",
    ),
    ("float[2,30,16] x, float[2,16,20] z", einsum("...ij,...jk"), "y = MatMul(x, z)"),
    (
        "float[2,40,32] x",
        einsum("bsd,hdk->bshk"),
        "y = Reshape(MatMul(x, float[32,64]), [2,40,4,16])",
        {"z": (4, 32, 16)},
    ),
    ("float[2,30,16] x, float[2,1,20] z", einsum("bij,bjk->bik")),
    ("float[30,30] x, float[30,90] z", einsum("ii,ik->ik")),
    ("float[90,30] x, float[30,90] z", einsum("ij,jk->k")),
)
def test_einsum(case):
    check_case(*case, **TARGET)


@pytest.mark.parametrize(
    "equation",
    ["ij,kj->ki", "abc,cbd->da", "abc,acd->dba", "ab,b->a", "a,abc->cb", "ab,cd->acbd", "aB,Bc"],
)
def test_einsums_keep_their_answers(equation):
    first, second = equation.partition("->")[0].split(",")
    sizes = [",".join(str(12 + ord(letter) % 7 * 9) for letter in term) for term in (first, second)]
    model = sketch(f"float[{sizes[0]}] x, float[{sizes[1]}] z", einsum(equation))
    assert_equivalent(model, optimized(model, **TARGET))
