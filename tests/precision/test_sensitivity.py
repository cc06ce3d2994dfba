"""Layers that are ranked block by block get the harms that whole runs would show."""

import numpy as np
import onnx

from graphopt import optimize
from graphopt.precision import search, sensitivity
from graphopt.precision.goal import Goal
from tests.harness import sketch

RNG = np.random.default_rng(0)
GAINS = RNG.permutation(np.geomspace(0.02, 0.4, 24))


def residual_stack():
    """Its layers add very unlike amounts to the stream."""
    steps = (
        f"a{n} = MatMul(x{n}, w{n}) b{n} = Tanh(a{n}) "
        f"c{n} = Mul(b{n}, g{n}) x{n + 1} = Add(x{n}, c{n})"
        for n in range(len(GAINS))
    )
    weights = {f"w{n}": RNG.standard_normal((32, 32), "f") / 8 for n in range(len(GAINS))}
    weights |= {f"g{n}": np.float32(gain) for n, gain in enumerate(GAINS)}
    body = f"x0 = MatMul(x, first) {' '.join(steps)} y = MatMul(x{len(GAINS)}, last)"
    first, last = (RNG.standard_normal(shape, "f") / 4 for shape in ((16, 32), (32, 48)))
    return sketch("float[N,16] x", body, first=first, last=last, **weights)


def test_few_runs_reach_the_outputs_and_the_harms_are_the_same(tmp_path, monkeypatch):
    found, runs, harms = {}, [], Goal.harms

    def both_ways(sites, goal, _sets, calls, has_time, _by_blocks):
        for by_blocks in (False, True):
            runs.clear()
            found[by_blocks] = sensitivity.sensitivities(sites, goal, 1, calls, has_time, by_blocks)
        return found[True]

    monkeypatch.setattr(search, "sensitivities", both_ways)
    monkeypatch.setattr(Goal, "harms", lambda *given: runs.append(1) or harms(*given))
    onnx.save(residual_stack(), tmp_path / "m.onnx")
    sets = [{"x": RNG.standard_normal((64, 16), "f")} for _ in range(2)]
    optimize(tmp_path / "m.onnx", dtype="int8", inputs=sets, keep="cosine:0.9", verify=False)
    assert found[False].max() > 100 * found[False].min() and len(runs) <= 7
    np.testing.assert_allclose(found[True], found[False], rtol=0.35)
