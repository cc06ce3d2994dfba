"""What the rules believe of onnxruntime, against the installed one."""

import numpy as np
import onnx
import pytest

from graphopt.ir import dtypes
from graphopt.ir.target import SPECIFICATION, Quirk, Target
from graphopt.targets.onnxruntime import ONNXRUNTIME
from tests.harness import ort, parse, run, session, untyped_sketch

as_described = pytest.mark.skipif(
    not ort.__version__.startswith(f"{ONNXRUNTIME.version}."), reason="describes another version"
)


def kernels(op, opset):
    """Those that it would pick for the operator's version in this opset."""
    version = onnx.defs.get_schema(op, opset).since_version
    return [
        kernel
        for kernel in ort.capi.onnxruntime_pybind11_state.get_all_opkernel_def()
        if (kernel.domain, kernel.op_name, kernel.provider) == ("", op, "CPUExecutionProvider")
        and kernel.version_range[0] <= version <= kernel.version_range[1]
        and (kernel.version_range[1] < 2**31 - 1 or kernel.version_range[0] == version)
    ]


@as_described
@pytest.mark.parametrize(("op", "end"), ONNXRUNTIME.kernels_end.items())
def test_no_kernel_is_left_where_the_kernels_end(op, end):
    if end > onnx.defs.onnx_opset_version():
        pytest.skip("onnx lacks this opset")
    assert not kernels(op, end)


def loads(op, dtype, opset):
    count = onnx.defs.get_schema(op, opset).min_input
    given = {"MaxPool": "<kernel_shape=[1,1]>", "DepthToSpace": "<blocksize=2>"}.get(op, "")
    call = f"{op}{given}({', '.join('x' * count)})"
    model = parse(f"g ({dtypes.name(dtype)}[N,C,H,W] x) => (y) {{ y = {call} }}", opset)
    try:
        return bool(session(model))
    except Exception:  # onnxruntime's errors have no other common base
        return False


@as_described
def test_the_kernels_of_a_type_begin_and_end_as_described():
    for (op, dtype), span in ONNXRUNTIME.kernel_spans.items():
        for opset in (span.start - 1, span.start, span.stop - 1, span.stop):
            if opset <= ONNXRUNTIME.newest_opset and onnx.defs.has(op, opset):
                assert loads(op, dtype, opset) == (opset in span), (op, dtype, opset)


@pytest.mark.parametrize(
    ("op", "call", "dtype"),
    [
        (op, call, dtypes.name(dtype))
        for op, call in [("Where", "(c, x, x)"), ("Transpose", "(x)"), ("Gelu", "(x)")]
        for dtype in sorted(ONNXRUNTIME.kernel_types[op] & set(dtypes.NATIVE))
        if not dtypes.name(dtype).startswith("complex")
    ],
)
def test_it_runs_the_types_that_rules_count_on(op, call, dtype):
    model = parse(f"g (bool c, {dtype}[1] x) => (y) {{ y = {op}{call} }}", 20)
    x = np.zeros(1, dtypes.to_numpy(model.graph.input[1].type.tensor_type.elem_type))
    np.testing.assert_array_equal(run(model, {"c": np.array(True), "x": x})["y"], x, strict=True)


@as_described
@pytest.mark.parametrize(
    ("quirk", "inputs", "body", "x", "by_the_specification"),
    [
        (
            Quirk.WHERE_LOSES_SIGN_OF_ZERO,
            "float[1] x",
            "w = Where([true], x, 1.0) y = Reciprocal(w)",
            np.float32([-0.0]),
            [-np.inf],
        ),
        (
            Quirk.HALF_IS_CARRIED_AS_FLOAT,
            "float16[1] x",
            "q = Mul(x, x) y = Sqrt(q)",
            np.float16([300]),
            [np.inf],
        ),
        (
            Quirk.INEXACT_REDUCTIONS,
            "int64[2] x",
            "y = ReduceSum(x)",
            np.int64([2**60, 1]),
            [2**60 + 1],
        ),
    ],
)
def test_a_quirk_is_real(quirk, inputs, body, x, by_the_specification):
    assert ONNXRUNTIME.has(quirk) and not SPECIFICATION.has(quirk)
    assert run(untyped_sketch(inputs, body), {"x": x})["y"].tolist() != by_the_specification


def test_an_operator_that_refuses_more_needs_the_users_consent():
    refusals = {"Attention": "an empty batch"}
    assert [Target(refusals=refusals).tolerates(op) for op in ("Attention", "Gelu")] == [
        False,
        True,
    ]
    assert Target(refusals=refusals, refusals_accepted=True).tolerates("Attention")


@pytest.mark.parametrize(
    ("source", "wanted", "lost"),
    [(18, 21, {}), (18, 22, {"RoiAlign": 21}), (22, 23, {}), (18, 26, {})],
    ids=["before the end", "at the end", "never ran", "loads nothing so new"],
)
def test_which_operators_a_new_opset_would_lose(source, wanted, lost):
    target = Target(newest_opset=25, kernels_end={"RoiAlign": 22})
    assert target.last_opsets(["Relu", "RoiAlign"], source, wanted) == lost
