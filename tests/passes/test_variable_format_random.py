"""Random graphs of Transposes, views and the operators that they can pass."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from graphopt.ir.log import Log
from tests.harness import assert_same_outputs, ops, optimized, run


def resized(shape, axis, size):
    return [size if a == axis % len(shape) else s for a, s in enumerate(shape)]


class RandomGraph:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.opset = self.pick([9, 11, 13, 18, 21])
        self.nodes, self.weights = [], []
        self.input = [self.pick([1, 2, 3, 4]) for _ in range(self.pick([3, 4, 4]))]
        self.shapes = {"x": tuple(self.input)}

    def pick(self, items):
        return items[self.rng.integers(len(items))]

    def constant(self, array):
        self.weights.append(numpy_helper.from_array(np.asarray(array), f"c{len(self.weights)}"))
        return self.weights[-1].name

    def add(self, op, inputs, shape, since=None, **arguments):
        """From the opset `since` on, the lists among the arguments are inputs."""
        if since and self.opset >= since:
            for name in [name for name, given in arguments.items() if isinstance(given, list)]:
                inputs = [*inputs, self.constant(np.int64(arguments.pop(name)))]
        name = f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], **arguments))
        self.shapes[name] = tuple(shape)
        return name

    def transpose(self, x, shape, _axis):
        perm = self.rng.permutation(len(shape)).tolist()
        return self.add("Transpose", [x], [shape[axis] for axis in perm], perm=perm)

    def unary(self, x, shape, _axis):
        return self.add(self.pick(["Relu", "Tanh", "Neg"]), [x], shape)

    def fitting(self, shape):
        """Some value, transposed to `shape` if need be."""
        name = self.pick([n for n, s in self.shapes.items() if sorted(s) == sorted(shape)])
        axes = self.rng.permutation(len(shape)).tolist()
        perm = []
        for size in shape:
            perm.append(next(a for a in axes if self.shapes[name][a] == size and a not in perm))
        return name if perm == sorted(perm) else self.add("Transpose", [name], shape, perm=perm)

    def binary(self, x, shape, axis):
        part = [self.pick([1, size]) for size in shape[axis:]]
        other = self.pick(
            [
                lambda: self.fitting(shape),
                lambda: self.constant(self.rng.normal(size=part).astype(np.float32)),
                lambda: self.add("ReduceMax", [x], shape[1:], 18, axes=[0], keepdims=0),
            ]
        )()
        return self.add(self.pick(["Add", "Sub", "Max"]), [x, other], shape)

    def reduce(self, x, shape, axis):
        keep = int(len(shape) < 3 or self.pick([0, 1]))
        sizes = resized(shape, axis, 1) if keep else np.delete(shape, axis).tolist()
        return self.add("ReduceSum", [x], sizes, 13, axes=[axis], keepdims=keep)

    def concat(self, x, shape, axis):
        sizes = resized(shape, axis, 2 * shape[axis])
        return self.add("Concat", [x, self.fitting(shape)], sizes, axis=axis)

    def slice(self, x, shape, axis):
        sizes = resized(shape, axis, min(shape[axis], 2))
        return self.add("Slice", [x], sizes, 10, starts=[0], ends=[2], axes=[axis])

    def pad(self, x, shape, axis):
        pads = [0] * len(shape) + resized([0] * len(shape), axis, 1)
        sizes = resized(shape, axis, shape[axis] + 1)
        return self.add("Pad", [x], sizes, 11, pads=pads, mode=self.pick(["constant", "edge"]))

    def tile(self, x, shape, axis):
        sizes = resized(shape, axis, 2 * shape[axis])
        return self.add("Tile", [x], sizes, 6, repeats=resized([1] * len(shape), axis, 2))

    def softmax(self, x, shape, axis):
        return self.add("Softmax", [x], shape, axis=axis)

    def gather(self, x, shape, axis):
        inputs = [x, self.constant(np.int64([0, 0]))]
        return self.add("Gather", inputs, resized(shape, axis, 2), axis=axis)

    def view(self, x, shape, axis):
        if len(shape) > 2 and shape[axis] == 1:
            return self.add("Squeeze", [x], np.delete(shape, axis).tolist(), 13, axes=[axis])
        axis %= len(shape)
        return self.add("Unsqueeze", [x], [*shape[:axis], 1, *shape[axis:]], 13, axes=[axis])

    def fill(self, x, shape, _axis):
        zeros = self.add("ConstantOfShape", [self.add("Shape", [x], [])], shape)
        return self.add("Max", [x, zeros], shape)

    def model(self):
        steps = [self.transpose] * 4 + [self.unary, self.binary, self.view] * 2
        steps += [self.reduce, self.concat, self.slice, self.pad, self.tile, self.softmax]
        steps += [self.gather, self.fill]
        made = ["x"]
        for _ in range(self.rng.integers(3, 12)):
            x = self.pick([made[-1]] * 3 + [self.pick(made)])
            rank = len(self.shapes[x])
            axis = int(self.rng.integers(-rank if self.opset >= 11 else 0, rank))
            made.append(self.pick(steps)(x, self.shapes[x], axis))
        read = {name for node in self.nodes for name in node.input}
        outputs = [name for name in made if name not in read]
        declared = [self.pick([size, size, f"n{axis}"]) for axis, size in enumerate(self.input)]
        graph = helper.make_graph(
            self.nodes,
            "random",
            [helper.make_tensor_value_info("x", 1, declared)],
            [helper.make_tensor_value_info(n, 1, [None] * len(self.shapes[n])) for n in outputs],
            self.weights,
        )
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)


@pytest.mark.parametrize("passes", [["variable-format"], None])
@pytest.mark.parametrize("seed", range(60))
def test_the_result_is_equivalent_final_and_no_larger(seed, passes):
    source = RandomGraph(seed)
    before = source.model()
    after = optimized(before, passes=passes)
    onnx.checker.check_model(after, full_check=True)
    feeds = {"x": source.rng.normal(size=source.input).astype(np.float32)}
    assert_same_outputs(run(before, feeds), run(after, feeds))
    assert len(ops(after)) <= len(ops(before))
    again = Log()
    optimized(after, again, passes=passes)
    assert not again.edits
