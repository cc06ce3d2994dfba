"""The one estimate of how long a node runs: from shapes, types and the target's speeds."""

import math
from collections.abc import Callable, Iterable
from itertools import takewhile, zip_longest

from graphopt.analysis import resizes
from graphopt.analysis.channel_blocks import has_few_channels, runs_in_blocks
from graphopt.analysis.sizes import Assumed, elements, typical_shape
from graphopt.analysis.work import Sizes, multiply_adds
from graphopt.ir import dtypes, facts
from graphopt.ir.facts import Trait
from graphopt.ir.graph import Node, Value
from graphopt.ir.speeds import Speeds


class Estimate:
    """All times are in nanoseconds."""

    def __init__(self, speeds: Speeds, assumed: Assumed) -> None:
        self.speeds, self.assumed = speeds, assumed

    def of_all(self, nodes: Iterable[Node]) -> float:
        return sum(map(self.of, nodes))

    def of(self, node: Node) -> float:
        """A node with subgraphs takes as long as the slowest one does, once."""
        if node.op == "Constant" or not node.outputs:
            return 0
        if node.subgraphs:
            return self.speeds.node + max(self.of_all(graph.nodes) for graph in node.subgraphs)
        if facts.has(node, Trait.VIEW) or node.op in facts.NO_NEED_BUFFER or node.suspect:
            return self.speeds.node
        return self.speeds.node + KERNELS.get(node.op, _any_kernel)(self, node)

    def shape(self, value: Value) -> Sizes:
        return typical_shape(value, self.assumed)

    def count(self, value: Value) -> int:
        return elements(value, self.assumed)

    def rate(self, node: Node) -> float:
        return self.speeds.element_by_operator.get(node.op, self.speeds.element)

    def in_runs(self, count: int, run: int) -> float:
        """To copy so many elements, so many at a time."""
        return count * (self.speeds.element + self.speeds.copy_run / max(run, 1))


Kernel = Callable[[Estimate, Node], float]
KERNELS: dict[str, Kernel] = {}


def kernel(*ops: str) -> Callable[[Kernel], Kernel]:
    def register(function: Kernel) -> Kernel:
        KERNELS.update(dict.fromkeys(ops, function))
        return function

    return register


def _any_kernel(estimate: Estimate, node: Node) -> float:
    count = max(map(estimate.count, (*node.inputs[:1], node.output)))
    work = multiply_adds(node, estimate.assumed)
    return count * estimate.rate(node) + work * estimate.speeds.multiply_add


@kernel(*facts.ops_with(Trait.BROADCASTS))
def _broadcasting(estimate: Estimate, node: Node) -> float:
    speeds, rate = estimate.speeds, estimate.rate(node)
    if node.op == "Pow" and node.inputs[1].scalar in speeds.quick_powers:
        rate = 3 * speeds.element
    first, *others = map(estimate.shape, node.inputs)
    runs = sum(1 / broadcast_run(first, other) for other in others)
    passes = 1 if node.op == "Where" else max(len(others), 1)  # a Sum takes two at a time
    return estimate.count(node.output) * (rate * passes + speeds.broadcast_run * runs)


def broadcast_run(a: Sizes, b: Sizes) -> int:
    """How many results in a row are computed with neither operand starting or ceasing to repeat.

    Last axes of size 1 are passed over only while both operands have more axes.
    """
    pairs = list(zip_longest(reversed(a), reversed(b), fillvalue=1))
    idle = len(list(takewhile(lambda pair: pair == (1, 1), pairs)))
    pairs = pairs[min(idle, max(min(len(a), len(b)) - 1, 0)) :]
    repeats = [(x == 1, y == 1) for x, y in pairs]
    length = len(list(takewhile(lambda each: each == repeats[0], repeats)))
    return math.prod(max(pair) for pair in pairs[:length])


@kernel(*facts.REDUCTIONS, *facts.SOFTMAXES, "ArgMax", "ArgMin")
def _along_axes(estimate: Estimate, node: Node) -> float:
    shape = estimate.shape(node.inputs[0])
    axes = facts.ints(node, "axes" if node.op in facts.REDUCTIONS else "axis") or (-1,)
    is_strided = bool(shape) and math.prod(shape[max(a % len(shape) for a in axes) + 1 :]) > 1
    return math.prod(shape) * (estimate.rate(node) + is_strided * estimate.speeds.strided_element)


@kernel("Gather", "Concat", "Split")
def _copies_along_axis(estimate: Estimate, node: Node) -> float:
    axis = node.attrs.get("axis", 0)
    if node.op == "Gather":
        row = estimate.shape(node.inputs[0])[axis:][1:]
        return estimate.in_runs(estimate.count(node.output), math.prod(row))
    parts = map(estimate.shape, node.inputs if node.op == "Concat" else node.outputs)
    return sum(estimate.in_runs(math.prod(part), math.prod(part[axis:])) for part in parts)


@kernel("Slice")
def _slice(estimate: Estimate, node: Node) -> float:
    pairs = list(zip(estimate.shape(node.inputs[0]), estimate.shape(node.output), strict=False))
    last_cut = max((axis for axis, (a, b) in enumerate(pairs) if a != b), default=0)
    run = math.prod(size for _, size in pairs[last_cut:])
    return estimate.in_runs(estimate.count(node.output), run)


@kernel("Transpose")
def _transpose(estimate: Estimate, node: Node) -> float:
    """Moving one axis is done in tiles. Any other order is copied in the runs that it leaves."""
    shape, count = estimate.shape(node.inputs[0]), estimate.count(node.output)
    order = [axis for axis in facts.permutation(node) or () if shape[axis : axis + 1] != (1,)]
    rests = ([axis for axis in order if axis != moved] for moved in order)
    if not shape or not order or any(rest == sorted(rest) for rest in rests):
        return count * estimate.rate(node)
    pairs = zip(reversed(order), sorted(order, reverse=True), strict=True)
    kept = takewhile(lambda pair: pair[0] == pair[1], pairs)
    return estimate.in_runs(count, math.prod(shape[axis] for axis, _ in kept))


@kernel(*resizes.RESIZES)
def _resize(estimate: Estimate, node: Node) -> float:
    picks = resizes.mode(node) == "nearest"
    rate = estimate.speeds.nearest_element if picks else estimate.rate(node)
    return estimate.count(node.output) * rate


@kernel("MatMul", "Gemm")
def _product(estimate: Estimate, node: Node) -> float:
    speeds, weight = estimate.speeds, node.inputs[1]
    work, size = multiply_adds(node, estimate.assumed), estimate.count(weight)
    matrices = math.prod(estimate.shape(node.output)[:-2]) if (weight.rank or 0) > 2 else 1
    # A single row is multiplied without packing.
    packed = 0 if weight.tensor is not None or work <= size else size
    reading = size * dtypes.bits(weight.dtype or dtypes.FLOAT) / 8 * speeds.weight_byte
    starting = matrices * speeds.matrix + estimate.count(node.output) * speeds.element / 2
    return work * speeds.multiply_add + reading + packed * speeds.packing + starting


@kernel("Conv")
def _convolution(estimate: Estimate, node: Node) -> float:
    speeds, weight = estimate.speeds, estimate.shape(node.inputs[1])
    groups, results = int(node.attrs.get("group", 1)), estimate.count(node.output)
    if len(weight) < 3 or groups < 1:
        return _any_kernel(estimate, node)
    work = multiply_adds(node, estimate.assumed)
    around = results * speeds.element / 2 + math.prod(weight) * 4 * speeds.weight_byte
    if not runs_in_blocks(node, speeds):
        is_pointwise = math.prod((*weight[2:], *node.attrs.get("strides", ()))) == 1
        windows = 0 if is_pointwise else work * groups / weight[0]
        product = work * speeds.multiply_add * speeds.unfolded_slowdown
        is_strided = max(node.attrs.get("strides", ())[-1:], default=1) > 1
        unfolding = windows * (speeds.unfolding + is_strided * speeds.strided_unfolding)
        starting = math.prod(estimate.shape(node.output)[:1]) * groups * speeds.matrix
        return product + unfolding + starting + around
    if groups > 1 and weight[1] == 1:
        return work * speeds.depthwise_multiply_add + around
    filled = groups * speeds.channels_paid_for(max(weight[0] // groups, 1))
    slowdown = speeds.few_channels_slowdown if has_few_channels(node, speeds) else 1
    return work * filled / weight[0] * speeds.multiply_add * slowdown + around


@kernel("ConvTranspose")
def _transposed_convolution(estimate: Estimate, node: Node) -> float:
    """A product, whose columns are then added into the result."""
    work, speeds = multiply_adds(node, estimate.assumed), estimate.speeds
    channels = estimate.shape(node.inputs[1])[:1] or (1,)
    columns = work * int(node.attrs.get("group", 1)) / channels[0]
    reading = estimate.count(node.inputs[1]) * 4 * speeds.weight_byte
    return work * speeds.multiply_add + columns * 3 * speeds.unfolding + reading
