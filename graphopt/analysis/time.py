"""The one estimate of how long a node runs: from shapes, types and the target's speeds."""

import math
from collections.abc import Callable, Iterable, Mapping
from itertools import takewhile, zip_longest
from typing import NamedTuple

from graphopt.analysis import resizes
from graphopt.analysis.channel_blocks import has_few_channels, runs_in_blocks
from graphopt.analysis.sizes import Assumed, elements, typical_shape
from graphopt.analysis.work import Sizes, multiply_adds
from graphopt.ir import dtypes, facts
from graphopt.ir.attributes import length
from graphopt.ir.facts import Trait
from graphopt.ir.forests import forest_of
from graphopt.ir.graph import Graph, Node, Value
from graphopt.targets.speeds import Speeds


class Visits(NamedTuple):
    """What real inputs showed of a subgraph."""

    runs: float  # for each run of the model
    sizes: Assumed


class Estimate:
    """All times are in nanoseconds."""

    def __init__(
        self, speeds: Speeds, assumed: Assumed, visits: Mapping[Graph, Visits] | None = None
    ) -> None:
        self.speeds, self.assumed, self.visits = speeds, assumed, visits or {}

    def runs(self, graph: Graph) -> float:
        """For each run of the model. A subgraph that was not watched runs as its parent does."""
        if graph in self.visits:
            return self.visits[graph].runs
        return 1 if graph.parent is None else self.runs(graph.parent)

    def inside(self, graph: Graph) -> "Estimate":
        """For one run of this subgraph, at the sizes that it was seen with."""
        if graph not in self.visits:
            return self
        return Estimate(self.speeds, {**self.assumed, **self.visits[graph].sizes}, self.visits)

    def overall(self, node: Node) -> float:
        """For each run of the model, wherever the node lies."""
        return self.runs(node.graph) * self.inside(node.graph).of(node)

    def of_all(self, nodes: Iterable[Node]) -> float:
        return sum(map(self.of, nodes))

    def of(self, node: Node) -> float:
        """A node with subgraphs takes as long as the slowest one does, unless it was watched."""
        if node.op == "Constant" or not node.outputs:
            return 0
        if any(graph in self.visits for graph in node.subgraphs):
            watched = (graph for graph in node.subgraphs if graph in self.visits)
            inner = sum(self.overall(each) for graph in watched for each in graph.nodes)
            return self.speeds.node + inner / (self.runs(node.graph) or 1)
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

    def passes(self, times: float, count: int) -> float:
        """To go so many times over numbers that are still in the cache."""
        return times * (self.speeds.node + count * self.speeds.element / 2)

    def narrow_product(self, rows: int, weights: int, nbytes: int, block_bits: int = 0) -> float:
        """In integers, or with weights in blocks of so many bits."""
        rate = self.speeds.block_multiply_add.get(block_bits, self.speeds.integer_multiply_add)
        # Much of a single row's arithmetic is done while the weights are on their way.
        return (rows - 0.5) * weights * rate + nbytes * self.speeds.weight_byte

    def edge(self, image: Value) -> float:
        """To take an image into integers or out of them, which also changes its layout."""
        return 3 * self.speeds.node + self.count(image) * self.speeds.integer_images.edge

    def in_integers(self, node: Node) -> float:
        """On images of uint8."""
        if node.op in ("Conv", "ConvTranspose"):
            return self.speeds.node + self.count(node.output) * _integer_convolution(self, node)
        rate = self.speeds.integer_images.by_operator[node.op]
        rate *= math.prod(node.attrs.get("kernel_shape", ()))
        if node.op in ("Add", "Sum", "Mul"):
            channels_last = ((s[0], *s[2:], s[1]) for s in map(self.shape, node.inputs))
            rate += self.speeds.broadcast_run / broadcast_run(*channels_last)
        image = node.inputs[0] if node.op == "GlobalAveragePool" else node.output
        return self.speeds.node + self.count(image) * rate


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


@kernel(*facts.FORESTS)
def _trees(estimate: Estimate, node: Node) -> float:
    forest, rates = forest_of(node), estimate.speeds.tabular
    if forest is None:
        return _any_kernel(estimate, node)
    split = rates.split + forest.true_share * rates.true_side
    split *= rates.mixed_splits if forest.is_mixed else 1
    split *= rates.tracked_gaps if forest.splits.tracks[forest.branches].any() else 1
    weights = len(forest.weights.leaves) / max(int(forest.is_leaf.sum()), 1)
    adding = 0 if node.attrs.get("n_targets") == 1 else weights * rates.leaf_weight
    return _rows(estimate, node) * len(forest.roots) * (rates.tree + forest.depth * split + adding)


@kernel(*facts.ml("LinearClassifier LinearRegressor SVMClassifier SVMRegressor"))
def _linear_model(estimate: Estimate, node: Node) -> float:
    speeds, weights = estimate.speeds, length(node, "coefficients", "support_vectors")
    each = weights * speeds.tabular.weight
    if node.attrs.get("kernel_type", "LINEAR") != "LINEAR":
        each += length(node, "coefficients") * speeds.tabular.kernel
    passes = (estimate.count(node.inputs[0]) + estimate.count(node.outputs[-1])) * speeds.element
    return _rows(estimate, node) * each + weights * 4 * speeds.weight_byte + passes / 2


@kernel(*facts.ml("OneHotEncoder LabelEncoder CategoryMapper"), "TfIdfVectorizer")
def _encoder(estimate: Estimate, node: Node) -> float:
    finding = sum(map(estimate.count, node.inputs)) * estimate.speeds.tabular.look_up
    return finding + estimate.count(node.output) * estimate.speeds.element


@kernel("com.microsoft.Tokenizer")
def _tokenizer(estimate: Estimate, node: Node) -> float:
    return sum(map(estimate.count, node.inputs)) * estimate.speeds.tabular.text


@kernel(*facts.ml("ZipMap"))
def _dictionaries(estimate: Estimate, node: Node) -> float:
    rates, classes = (
        estimate.speeds.tabular,
        length(node, "classlabels_int64s", "classlabels_strings"),
    )
    return _rows(estimate, node) * (rates.dictionary + classes * rates.entry)


def _rows(estimate: Estimate, node: Node) -> int:
    return math.prod(size for table in node.inputs[:1] for size in estimate.shape(table)[:-1])


def _integer_convolution(estimate: Estimate, node: Node) -> float:
    """For each result. The factors are rough costs of the slower kernels of onnxruntime."""
    rates, groups = estimate.speeds.integer_images, int(node.attrs.get("group", 1))
    outputs, inputs, *window = estimate.shape(node.inputs[1])
    taps, shuffling = math.prod(window), 0.0
    if node.op == "ConvTranspose":  # a pointwise one, whose results are then put in their places
        shuffling = rates.by_operator["Concat"] + estimate.speeds.copy_run / (window[-1] * inputs)
        outputs, inputs, taps = inputs * taps, outputs, 1
    each = max(outputs // groups, 1)
    if inputs == each == 1:
        rate = rates.result + taps * rates.depthwise_multiply_add
        slow = (rate + taps / outputs) * (2.2 if outputs % rates.block else 1)
        return slow if rates.has_slow_kernels else rate
    filled = -(-each // rates.block) * rates.block / each
    product = inputs * taps * rates.multiply_add * filled
    is_even = groups == 1 and inputs % 4 == outputs % 8 == 0 and outputs >= rates.block
    if is_even or not rates.has_slow_kernels:
        return product + rates.result + (taps - 1) * rates.tap * filled + shuffling
    # Any other is unfolded. A window's taps along a row take one copy, if they lie side by side.
    run = window[-1] if groups == 1 and max(node.attrs.get("dilations") or (1,)) == 1 else 1
    unfolding = (taps > 1) * taps * (4 / run + inputs / 8) / each
    return 1.2 * product + 3 * rates.result + unfolding + shuffling
