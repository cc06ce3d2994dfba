"""A Scan over stored points becomes a Loop over the queries."""

import numpy as np
import pytest

from tests.harness import ops, optimized, run
from tests.passes.classical_ml.pipelines import learned, pipeline, rows

SCAN = """last, d = Scan<num_scan_inputs=1, {} body = b (float[N,5] s, float[5] p) => (t, r) {{
    t = {}(s) g = {} r = {}<keepdims=0>(g, axes) }}>(x, points) y = Transpose(d)"""


def distances(count=200, attrs="", state="Identity", gap="Sub(s, p)", total="ReduceSumSquare"):
    body = SCAN.format(attrs, state, gap, total)
    return pipeline("float[N,5] x", body, {}, points=learned(count, 5), axes=np.array([1]))


@pytest.mark.parametrize("gap", ["Sub(s, p)", "Sub(p, s)", "Sub(x, p)"])
def test_the_distances_keep_their_bits(gap):
    model = distances(gap=gap)
    result = optimized(model)
    assert "Loop" in ops(result) and "Scan" not in ops(result)
    for count in (9, 1):
        x = {"x": rows(5, count)}
        np.testing.assert_array_equal(run(result, x)["y"], run(model, x)["y"])
    assert run(result, {"x": rows(5, 0)})["y"].shape == (0, 200)


@pytest.mark.parametrize(
    "change",
    [
        {"count": 20},
        {"attrs": "scan_input_directions=[1],"},
        {"state": "Neg"},
        {"gap": "Add(s, p)"},
        {"total": "ReduceL1"},
    ],
)
def test_other_scans_stay(change):
    assert "Scan" in ops(optimized(distances(**change)))
