"""Small random networks of the layers that the rules for images move, split and widen."""

import os
import random

import numpy as np
import pytest

from graphopt.ir.log import Log
from tests.harness import assert_equivalent, make_feeds, optimized, sketch

GRIDS = [
    'mode="nearest"',
    'coordinate_transformation_mode="asymmetric", nearest_mode="floor"',
    'coordinate_transformation_mode="asymmetric"',
    'nearest_mode="ceil"',
    'mode="linear"',
    'mode="linear", coordinate_transformation_mode="pytorch_half_pixel"',
]


class Network:
    """An image is its name, its channels, and how many times the input's size it has."""

    def __init__(self, seed):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.lines, self.weights, self.images = [], {}, [("x", 16, 1)]

    def weight(self, *shape):
        name = f"w{len(self.weights)}"
        self.weights[name] = np.float32(self.numbers.normal(size=shape) / np.prod(shape[1:]) ** 0.5)
        return name

    def add(self, expression, channels, scale):
        self.lines.append(f"t{len(self.lines)} = {expression}")
        return f"t{len(self.lines) - 1}", channels, scale

    def dense(self, x, channels, scale, outputs=None, taps=None):
        outputs = outputs or self.random.choice([3, 16, 30, 46, 64])
        taps = taps or self.random.choice([1, 1, 3])
        weights = f"{self.weight(outputs, channels, taps, taps)}, {self.weight(outputs)}"
        return self.add(f"Conv<pads={[taps // 2] * 4}>({x}, {weights})", outputs, scale)

    def depthwise(self, x, channels, scale):
        weight = self.weight(channels, 1, 3, 3)
        return self.add(f"Conv<group={channels}, pads=[1,1,1,1]>({x}, {weight})", channels, scale)

    def activation(self, x, channels, scale):
        shift = self.weight(channels, 1, 1)
        forms = [f"Relu({x})", f"Tanh({x})", f"Sub({x}, 0.5)", f"Add({x}, {shift})"]
        return self.add(self.random.choice([*forms, f"PRelu({x}, {shift})"]), channels, scale)

    def upsampling(self, x, channels, scale):
        factor = self.random.choice([2, 2, 3]) if scale < 3 else 1
        resize = f"Resize<{self.random.choice(GRIDS)}>({x}, , {[1.0, 1.0, *[float(factor)] * 2]})"
        return self.add(resize, channels, scale * factor)

    def join(self, x, channels, scale):
        other, count, _ = self.random.choice([each for each in self.images if each[2] == scale])
        if count == channels and self.random.random() < 0.6:
            return self.add(f"{self.random.choice(['Add', 'Mul'])}({x}, {other})", channels, scale)
        return self.add(f"Concat<axis=1>({other}, {x})", channels + count, scale)

    def gate(self, x, channels, scale):
        form = self.random.choice([f"GlobalAveragePool({x})", f"ReduceMean({x}, [2, 3])"])
        squeezed = self.dense(*self.add(form, channels, 0), outputs=6, taps=1)
        excited = self.dense(*self.add(f"Relu({squeezed[0]})", 6, 0), outputs=channels, taps=1)
        gate = self.add(f"Sigmoid({excited[0]})", channels, 0)[0]
        gated = self.add(f"Mul({x}, {gate})", channels, scale)
        return self.random.choice([gated, self.add(f"Add({x}, {gated[0]})", channels, scale)])

    def model(self):
        steps = [self.dense, self.depthwise, self.activation, self.upsampling, self.join, self.gate]
        for step in self.random.choices(steps, [4, 2, 3, 2, 2, 1], k=9):
            self.images.append(step(*self.random.choice(self.images[-1:] * 4 + self.images[-3:])))
        self.lines.append(f"y = Identity({self.dense(*self.images[-1])[0]})")
        inputs = self.random.choice(["float[N,16,H,W] x", "float[N,16,12,10] x"])
        return sketch(inputs, " ".join(self.lines), **self.weights)


@pytest.mark.parametrize("seed", range(int(os.environ.get("RANDOM_IMAGE_NETWORKS", 20))))
def test_results_are_equivalent_and_final(seed):
    before = Network(seed).model()
    after = optimized(before, target="onnxruntime")
    assert_equivalent(before, after)
    feeds = make_feeds(before)
    feeds["x"][0, 1, 0, 0] = np.inf
    assert_equivalent(before, after, [feeds])
    again = Log()
    optimized(after, again, target="onnxruntime")
    assert not again.edits, "a second run changed the result"
