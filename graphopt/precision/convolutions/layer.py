"""A convolution runs in integers, or only has its weights stored in eight bits."""

from collections.abc import Sequence
from enum import Enum

import numpy as np

from graphopt.ir import dtypes
from graphopt.ir.builder import Builder
from graphopt.ir.graph import Model, Node, Value
from graphopt.ir.rewriter import Rewriter
from graphopt.ir.tensor import Array
from graphopt.precision.convolutions.images import Seen, seen_of, watch_of
from graphopt.precision.convolutions.ranges import Ranges, calibrated
from graphopt.precision.convolutions.regions import fastest_region, gain_of, images_in
from graphopt.precision.convolutions.roles import Roles, channels_of, find_roles, has_own_weights
from graphopt.precision.convolutions.spelling import Spelling
from graphopt.precision.convolutions.weights import (
    Filters,
    corrected_bias,
    for_integers,
    for_storage,
)
from graphopt.precision.layer import Layer, Offer, Port, Study, Watch, Workshop

_LEAST_STORED = 1024  # weights; for fewer, the nodes that widen them eat much of the gain
_BROADCAST_OPSET = 7
_TINY = 1e-30


class Form(Enum):
    INTEGERS = "int8, static"
    STORED = "8-bit weights"


class Network:
    """What the convolutions of one model share."""

    def __init__(self, model: Model) -> None:
        self.roles = find_roles(model)
        self._ranges: Ranges | None = None

    def fastest(self, shop: Workshop) -> Ranges:
        if self._ranges is None:
            self._ranges = Ranges(
                fastest_region(calibrated(self.roles, shop), shop.workloads[-1]), shop
            )
        return self._ranges


class Convolution(Layer):
    def __init__(self, node: Node, network: Network, is_first: bool) -> None:
        self.node, self.network, self.is_first = node, network, is_first
        self.name, self.operator = node.label, node.op

    def watches(self) -> list[Watch]:
        node = self.node
        own = [
            v for v in (node.inputs[0], node.output) if channels_of(v) and v.graph.parent is None
        ]
        return list(map(watch_of, own + (images_in(self.network.roles) if self.is_first else [])))

    def study(self, shop: Workshop) -> Study:
        node, filters = self.node, Filters.of(self.node)
        times, size = tuple(each.of(node) for each in shop.workloads), filters.weight.size
        offers = [Offer("float", None, times, 4 * size, keeps_kernel=True)]
        if not all(np.isfinite(each).all() for each in filters):
            return Study(offers, [])
        given, results = _seen(node.inputs[0], shop), _seen(node.output, shop)
        errors: dict[Form, Array] = {}
        if size >= _LEAST_STORED:
            errors[Form.STORED] = _error(node, filters, _as_stored(filters), given)
        ranges = self.network.fastest(shop)
        if node in ranges.region:
            errors[Form.INTEGERS] = self._integer_error(filters, ranges)
        power = float(_error(node, filters, 0 * filters.weight, given).mean())
        power = (power if results is None else float(results.square.mean())) + _TINY
        for form, error in errors.items():
            gains = (
                gain_of(node, ranges.region, each) if form is Form.INTEGERS else 0
                for each in shop.workloads
            )
            taken = tuple(time - gain for time, gain in zip(times, gains, strict=True))
            stored = size + 4 * len(filters.bias)
            offers.append(
                Offer(
                    form.value,
                    form,
                    taken,
                    stored,
                    (float(error.mean()) / power,),
                    form is Form.STORED,
                )
            )
        if not errors or results is None:
            return Study(offers, [Port({})] * bool(errors))
        # The noise that ranks this layer falls on the channels as its errors do.
        error = [*errors.values()][-1] + _TINY
        sizes = np.sqrt(error / error.mean() * power).reshape(
            -1, *[1] * ((node.output.rank or 0) - 2)
        )
        return Study(offers, [Port({node.output.name: sizes})])

    def _integer_error(self, filters: Filters, ranges: Ranges) -> Array:
        """Of each channel: from rounding the weights, the input and the result."""
        source, result = self.node.inputs[0], self.node.output
        given, grid = ranges.seen(source), ranges.grid(source)
        rounded = for_integers(filters, grid.scales, ranges.shop.target.is_chosen)
        error = _error(self.node, filters, rounded.widened() / filters.by_input(grid.scales), given)
        error = error + filters.sums(np.square(filters.weight), grid.noise(given.pixels))
        wishes = ranges.wishes(result)
        pixels = ranges.seen(result).clipped(wishes.low, wishes.high).pixels
        return np.asarray(error + ranges.grid(result).noise(pixels))


def _as_stored(filters: Filters) -> Array:
    rounded, columns = for_storage(filters)
    return np.asarray(rounded.widened() * columns)


def _seen(image: Value, shop: Workshop) -> Seen | None:
    return seen_of(image, shop) if image.graph.parent is None else None


def _error(node: Node, filters: Filters, widened: Array, given: Seen | None) -> Array:
    """The mean squared error of each channel, if the inputs were independent."""
    squares = np.square(widened - filters.weight)
    groups, outputs, inputs, _ = squares.shape
    if node.op == "Conv":
        return filters.sums(squares, np.ones(groups * inputs) if given is None else given.variance)
    powers = np.ones(groups * outputs) if given is None else given.square
    taps_apart = np.prod(node.attrs.get("strides", 1))
    return np.asarray(
        np.einsum("giot,gi->go", squares, powers.reshape(groups, -1)).ravel() / taps_apart
    )


def find_layers(model: Model) -> list[Convolution]:
    nodes = [node for graph in model.graph.graphs() for node in graph.nodes if _is_layer(node)]
    if not nodes or model.opset < _BROADCAST_OPSET:
        return []
    network = Network(model)
    return [Convolution(node, network, node is nodes[0]) for node in nodes]


def _is_layer(node: Node) -> bool:
    if node.op not in ("Conv", "ConvTranspose") or not has_own_weights(node):
        return False
    weight, groups = node.inputs[1].tensor, node.attrs.get("group", 1)
    return (
        weight is not None
        and len(weight.shape) > 2
        and groups > 0
        and weight.shape[0] % groups == 0
    )


def apply_forms(
    rewriter: Rewriter, chosen: Sequence[tuple[Convolution, Form | None]], shop: Workshop
) -> None:
    if in_integers := {layer.node for layer, form in chosen if form is Form.INTEGERS}:
        roles = calibrated(find_roles(rewriter.model), shop)
        _write_region(rewriter, fastest_region(roles, shop.workloads[-1], in_integers), shop)
    widened: dict[tuple[Value, int], Value] = {}
    for node in (layer.node for layer, form in chosen if form is Form.STORED):
        with rewriter.edit("store_in_eight_bits", node) as build:
            rewriter.set_inputs(node, [node.inputs[0], *_stored(node, build, shop, widened)])


def _stored(
    node: Node, build: Builder, shop: Workshop, widened: dict[tuple[Value, int], Value]
) -> list[Value]:
    """A runtime computes the weight once, as it loads the model."""
    filters, weight, bias = Filters.of(node), node.inputs[1], node.inputs[2:]
    (rounded, columns), given = for_storage(filters), _seen(node.inputs[0], shop)
    assert weight.tensor is not None
    if (key := (weight, id(node.graph))) not in widened:
        shape = weight.tensor.shape
        levels = build.constant(rounded.levels.reshape(shape), name=weight.name)
        taps = [1] * (len(shape) - 2)
        numbers = build.Mul(
            build.Cast(levels, to=dtypes.FLOAT), rounded.scales.reshape(-1, 1, *taps)
        )
        widened[key] = build.Mul(numbers, columns.reshape(1, -1, *taps))
    if node.op == "Conv" and given is not None:
        bias = [
            build.constant(
                corrected_bias(filters, rounded.widened() * columns, given),
                name=f"{weight.name}.bias",
            )
        ]
    return [widened[key], *bias]


def _write_region(rewriter: Rewriter, region: Roles, shop: Workshop) -> None:
    with rewriter.edit("compute_in_integers", next(iter(region))) as build:
        spell = Spelling(build, Ranges(region, shop))
        for node, role in region.items():
            spell.add(node, role)
        spelled = {image.producer for image in spell.made}
        for image, levels in spell.made.items():
            if users := [user for user in image.uses if user not in spelled]:
                build.position = image.producer.position if image.producer else 0
                is_apart = any(_lies_between(user, spell) for user in users)
                rewriter.replace(image, spell.floats(levels, is_apart))
    # Rules that look at one node would take apart what the runtime makes one kernel of.
    for node in build.nodes:
        if node.alive and node.op in ("QuantizeLinear", "DequantizeLinear", "Transpose"):
            node.output.pinned = node.inputs[0].pinned = True


def _lies_between(node: Node, spell: Spelling) -> bool:
    """onnxruntime rounds the weights of a layer whose input and result are both quantized."""
    if node.op not in ("Conv", "ConvTranspose"):
        return False
    after = [user.output for user in node.output.uses if user.op in ("Relu", "Clip")]
    return any(image in spell.entered for image in (node.output, *after))
