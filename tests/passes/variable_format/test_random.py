"""Random graphs of Transposes, views and the operators that they can pass."""

from itertools import count

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from graphopt.ir.log import Log
from tests.harness import all_nodes, assert_same_outputs, ops, optimized, session, with_output


def resized(shape, axis, size):
    return [size if a == axis % len(shape) else s for a, s in enumerate(shape)]


class RandomGraph:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.opset = self.pick([9, 11, 13, 18, 21])
        self.nodes, self.weights, self.serial = [], [], count()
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
        name = f"v{next(self.serial)}"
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
        op = self.pick(["ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceL2", "ArgMax"])
        if op == "ArgMax":
            places = self.add(op, [x], [], axis=axis, keepdims=keep)
            return self.add("Cast", [places], sizes, to=1)
        since = 13 if op == "ReduceSum" else 18
        return self.add(op, [x], sizes, since, axes=[axis], keepdims=keep)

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

    def split(self, x, shape, axis):
        if shape[axis] < 2:
            return x
        sizes = [1, shape[axis] - 1]
        first = self.add("Split", [x], resized(shape, axis, 1), 13, split=sizes, axis=axis)
        self.nodes[-1].output.append(f"{first}b")
        return self.add("Sub", [f"{first}b", first], resized(shape, axis, sizes[1]))

    def resize(self, x, shape, axis):
        linear = len(shape) == 4 and axis % 4 > 0 and self.pick([True, False])
        scales = self.constant(np.float32(resized([1] * len(shape), axis, 2)))
        inputs = [x, scales] if self.opset < 11 else [x, self.constant(np.float32([])), scales]
        op, mode = "Upsample" if self.opset < 10 else "Resize", "linear" if linear else "nearest"
        return self.add(op, inputs, resized(shape, axis, 2 * shape[axis]), mode=mode)

    def expand(self, x, shape, axis):
        size = 3 if shape[axis] == 1 else shape[axis]
        target = resized([1] * len(shape), axis, size)
        return self.add("Expand", [x], resized(shape, axis, size), 8, target=target)

    def reshape(self, x, shape, axis):
        sizes = [size for size in shape if size != 1]
        sizes.insert(axis % (len(sizes) + 1), 1)
        sizes += [1] * (2 - len(sizes))
        return self.add("Reshape", [x], sizes, 5, target=resized(sizes, 0, -1))

    def conv(self, x, shape, _axis):
        if len(shape) not in (3, 4):
            return x
        weight = self.rng.normal(size=(3, shape[1], *[1] * (len(shape) - 2))).astype(np.float32)
        return self.add("Conv", [x, self.constant(weight)], resized(shape, 1, 3))

    def where(self, x, shape, _axis):
        other = self.fitting(shape)
        mask = self.add("Less", [x, self.constant(np.float32(0.3))], [])
        return self.add("Where", [mask, x, other], shape)

    def branch(self, x, shape, axis):
        sides = {}
        for side in ("then_branch", "else_branch"):
            outer, known, self.nodes = self.nodes, dict(self.shapes), []
            inner = self.transpose(x, shape, axis)
            back = np.argsort(self.nodes[-1].attribute[0].ints).tolist()
            step = self.pick([self.unary, self.binary, self.softmax])
            inner = self.add("Transpose", [step(inner, self.shapes[inner], axis)], shape, perm=back)
            sides[side] = helper.make_graph(self.nodes, side, [], [self.declare(inner)])
            self.nodes, self.shapes = outer, known
        return self.add("If", ["flag"], shape, **sides)

    def declare(self, name):
        return helper.make_tensor_value_info(name, 1, [None] * len(self.shapes[name]))

    def model(self):
        steps = [self.transpose] * 7 + [self.unary, self.binary, self.view, self.reduce] * 2
        steps += [self.concat, self.slice, self.pad, self.tile, self.softmax, self.gather]
        steps += [self.fill, self.split, self.resize, self.expand, self.reshape, self.conv]
        steps += [self.where, self.branch]
        made = ["x"]
        for _ in range(self.rng.integers(3, 12)):
            x = self.pick([made[-1]] * 3 + [self.pick(made)])
            rank = len(self.shapes[x])
            axis = int(self.rng.integers(-rank if self.opset >= 11 else 0, rank))
            made.append(self.pick(steps)(x, self.shapes[x], axis))
        read = {name for node in self.nodes for name in node.input}
        outputs = [n for n in dict.fromkeys(made) if n not in read or self.rng.random() < 0.1]
        self.declared = [self.pick([size, size, f"n{a}"]) for a, size in enumerate(self.input)]
        inputs = [("x", 1, self.declared), ("flag", 9, [])]
        inputs = [helper.make_tensor_value_info(*each) for each in inputs]
        outputs = [self.declare(name) for name in outputs]
        self.graph = helper.make_graph(self.nodes, "random", inputs, outputs, self.weights)
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(self.graph, opset_imports=opsets, ir_version=10)

    def feeds(self):
        """Plain numbers, then some that are not finite, then open sizes of 0 and of 1."""
        plain = self.rng.normal(size=self.input).astype(np.float32)
        odd = plain.copy()
        odd.flat[self.rng.integers(odd.size, size=3)] = [np.inf, -np.inf, np.nan]
        open_axes = [axis for axis, size in enumerate(self.declared) if isinstance(size, str)]
        used = {node.op_type for node in all_nodes(self.graph)}
        # In onnxruntime, a Concat of unlike shapes leaves memory unset if one of them is empty,
        # and the extreme of a row that holds a NaN is arbitrary.
        sizes = [1] if "Concat" in used else [0, 1]
        cut = [plain.take(range(size), axis) for axis in open_axes for size in sizes]
        for x in (plain, *([] if used & {"ReduceMax", "ReduceMin"} else [odd]), *cut):
            yield {"x": x, "flag": np.array(self.pick([True, False]))}


def exposing(model, names):
    for name in sorted(names - {value.name for value in model.graph.output}):
        model = with_output(model, name)
    return session(model)


@pytest.mark.parametrize("passes", [["variable-format"], None])
@pytest.mark.parametrize("seed", range(60))
def test_the_result_is_equivalent_final_and_no_larger(seed, passes):
    source = RandomGraph(seed)
    before = source.model()
    after = optimized(before, passes=passes)
    onnx.checker.check_model(after, full_check=True)
    # A value that keeps its name must keep its meaning.
    old, new = ({n for node in m.graph.node for n in node.output} for m in (before, after))
    names = sorted(old & new)
    original, result = exposing(before, old & new), exposing(after, old & new)
    for feeds in source.feeds():
        try:
            want = original.run(names, feeds)
        except Exception:  # the contract covers only what the original accepts
            continue
        got = result.run(names, feeds)
        assert_same_outputs(dict(zip(names, want, strict=True)), dict(zip(names, got, strict=True)))
    assert len(ops(after)) <= len(ops(before))
    again = Log()
    optimized(after, again, passes=passes)
    assert not again.edits
