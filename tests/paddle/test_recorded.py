"""Each recorded program, converted and optimized, computes what Paddle did, or is refused."""

import re

import onnx
import pytest

from graphopt import GraphoptError
from tests.harness import optimized, run
from tests.paddle.recorded import all_cases, assert_computes_as_paddle, runs

# A pattern of the case, and the cause that the error must name.
REFUSED = {
    r"1: L\.matmul\(x\(3\), x\(3\), True": "transpose_X=True",
    r".: train\(L\.group_norm": "unsupported Paddle operators: group_norm_grad",
    r".*put_along_axis.*mean": "Reduce='mean'",
    r".*as_real\(P\.sin": "unsupported Paddle operators: complex sin",
}
# Paddle 1.8 gives uninitialized results for these in the last run, which has empty sequences.
WRONG_WHEN_EMPTY = r"1: (split_and_merged\(seq|ranked\(seq\(2, levels=2\), 0)"
# Its sparse momentum searches the ids as if they were sorted.
DROPS_A_ROW = r"1: train\(L\.embedding.*, True, padding_idx=\w+\), optimizer\.Momentum"


def each_case(wanted):
    return pytest.mark.parametrize("case", [c for c in all_cases() if wanted(str(c))], ids=str)


@each_case(lambda text: not any(re.match(each, text) for each in (*REFUSED, DROPS_A_ROW)))
def test_program(case, folder_of):
    # Paddle 3.3 runs the kernel of quantize_linear for dequantize_linear.
    is_spoiled = case.recording == "quantized3" and not str(case).startswith("3: moving(")
    reference = case._replace(recording="quantized2") if is_spoiled else case
    model, recorded = optimized(folder_of(case)), list(runs(folder_of(reference)))
    onnx.checker.check_model(model, full_check=True)
    assert_computes_as_paddle(
        model, recorded[:2] if re.match(WRONG_WHEN_EMPTY, str(case)) else recorded
    )


@each_case(lambda text: any(re.match(each, text) for each in REFUSED))
def test_refusal(case, folder_of):
    (cause,) = [cause for pattern, cause in REFUSED.items() if re.match(pattern, str(case))]
    with pytest.raises(GraphoptError, match=cause):
        optimized(folder_of(case))


@each_case(lambda text: re.match(DROPS_A_ROW, text))
def test_sparse_momentum_updates_each_row_that_was_read(case, folder_of):
    feeds, _, _ = next(runs(folder_of(case)))
    velocity = run(optimized(folder_of(case)), feeds)["embedding_0.w_0_velocity_0.next"]
    assert set(velocity.any(axis=1).nonzero()[0]) == set(feeds["x0"].ravel())
