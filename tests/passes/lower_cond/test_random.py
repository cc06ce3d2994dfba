"""Random Ifs, nested and in a row, whose branches work on some shapes and fail on others."""

from itertools import count, product

import numpy as np
import pytest

from graphopt.ir.log import Log
from tests.harness import assert_same_outputs, optimized, parse, session

CONSTANTS = """int64[1] i0 = {0}, int64[1] i1 = {1}, int64[1] i2 = {2}, int64[1] last = {-1},
    int64 zero = {0}, int64 one = {1}, int64 two = {2}, int64[2] rows = {-1, 3},
    int64[2] keep = {0, -1}, float half = {0.5}, float[3] bias = {1, -2, 3}"""
# Each makes `$y` from `$x`. Other names with a $ are its own.
STEPS = [
    *["$y = Neg($x)", "$y = Identity($x)", "$y = Log($x)", "$y = Mul($x, half)"] * 3,
    "$y = Add($x, bias)",
    "$y = Add($x, x)",
    "$y = Softmax($x)",
    "$y = Transpose($x)",
    "$y = Squeeze($x, last)",
    "$y = Squeeze($x)",
    "$y = Unsqueeze($x, i0)",
    "$y = Flatten($x)",
    "$y = Reshape($x, rows)",
    "$y = Reshape($x, keep)",
    "$y = MatMul($x, u)",
    "$y = Gemm($x, u)",
    "$y = Slice($x, i0, i2, i0)",
    "$s = Shape(x) $y = Reshape($x, $s)",
    "$s = Shape(x) $y = Expand($x, $s)",
    "$s = Shape($x) $y = ConstantOfShape($s)",
    "$r = Gather($x, zero) $y = Sub($x, $r)",
    "$r = Gather($x, k) $y = Sub($x, $r)",
    "$r = ReduceMean($x, i1) $y = Sub($x, $r)",
    "$r = ReduceSum($x, last) $y = Sub($x, $r)",
    "$r = ReduceSum($x) $y = Div($x, $r)",
    "$q = Div(two, k) $f = Cast<to = 1>($q) $y = Add($x, $f)",
]
CONDITIONS = [
    "$y = Identity(c)",
    "$y = Not(c)",
    "$y = Equal(k, one)",
    "$y = Less(k, two)",
    "$y = GreaterOrEqual(zero, k)",
    "$e = Equal(k, zero) $y = Or($e, c)",
    "$s = Shape($x) $n = Size($s) $y = Equal($n, two)",
    "$s = Shape($x) $n = Gather($s, last) $y = Equal($n, one)",
    "$s = Shape(x) $n = Gather($s, zero) $y = Greater($n, one)",
    "$n = Size($x) $y = Cast<to = 9>($n)",
]


class RandomIfs:
    def __init__(self, seed):
        self.rng, self.serial = np.random.default_rng(seed), count()

    def pick(self, items):
        return items[self.rng.integers(len(items))]

    def spell(self, template, x):
        prefix = f"v{next(self.serial)}"
        return template.replace("$x", x).replace("$", prefix), f"{prefix}y"

    def chain(self, x, steps, depth):
        """The text of the steps, in which None is an If, and the name of their result."""
        lines = []
        for step in steps:
            line, x = self.spell(step or self.conditional(x, depth), x)
            lines.append(line)
        return " ".join(lines), x

    def conditional(self, x, depth):
        test, condition = self.spell(self.pick(CONDITIONS), x)
        start, end = (self.some_steps(self.pick([0, 0, 1]), 9) for _ in range(2))
        sides = []
        for side in ("then", "else"):
            own = self.some_steps(self.pick([1, 1, 2]), depth + 1)
            body, y = self.chain(x, start + own + end, depth + 1)
            sides.append(f"{side}_branch = g () => ({y}) {{ {body} }}")
        return f"{test} $y = If({condition}) <{', '.join(sides)}>"

    def some_steps(self, length, depth):
        nests = 0.3 if depth < 3 else 0
        return [None if self.rng.random() < nests else self.pick(STEPS) for _ in range(length)]

    def model(self):
        body, y = self.chain("x", [None, *self.some_steps(self.pick([0, 1, 2]), 0)], 0)
        inputs = f"bool c, int64 k, float[{self.pick(['N,3', 'N,W', '2,W'])}] x"
        return parse(f"g ({inputs}) => ({y}) <{CONSTANTS}> {{ {body} }}", u=(3, 3))

    def feeds(self):
        for c, k, shape in product([True, False], [0, 1, 5], product([0, 1, 2], [0, 1, 3])):
            x = self.rng.normal(size=shape).astype(np.float32)
            yield {"c": np.array(c), "k": np.array(k), "x": x}


def loadable(seed):
    """onnxruntime refuses a model in which it sees that some branch must fail."""
    source = RandomIfs(seed)
    while True:
        model = source.model()
        try:
            return source, model, session(model)
        except Exception:
            continue


@pytest.mark.parametrize("passes", [["lower-cond"], None])
@pytest.mark.parametrize("seed", range(30))
def test_the_result_is_equivalent_and_final(seed, passes):
    source, before, original = loadable(seed)
    after = optimized(before, passes=passes)
    result = None
    for feeds in source.feeds():
        try:
            (want,) = original.run(None, feeds)
        except Exception:  # the contract covers only what the original accepts
            continue
        result = result or session(after)
        assert_same_outputs({"y": want}, {"y": result.run(None, feeds)[0]})
    again = Log()
    optimized(after, again, passes=passes)
    assert not again.edits, [edit.rule for edit in again.edits]
