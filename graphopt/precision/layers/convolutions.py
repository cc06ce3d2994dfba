"""A convolution runs in integers, or only has its weights stored in eight bits."""

import math
from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np

from graphopt.analysis.raw_values import before_any_layer
from graphopt.analysis.time import Estimate
from graphopt.ir.graph import Graph, Model, Node, Value
from graphopt.ir.tensor import Array
from graphopt.measure.probes import Place, Probe
from graphopt.passes.save_work.upsampled_convolutions import convolve_rows_before_resize
from graphopt.precision.forms import INTEGER, MOST_UNMEASURED_ERROR, ConvolutionForm
from graphopt.precision.kernels import runs_in_integers
from graphopt.precision.layer import Calibration, Layer, NoiseSite, Offer, Study
from graphopt.precision.layers.matrices import pointwise_matrix
from graphopt.precision.layers.products import Products, risk_of
from graphopt.precision.methods.equalization import family_of
from graphopt.precision.methods.filters import Filters, for_integers, for_storage
from graphopt.precision.methods.images import Seen, by_channel, probe_of, seen_of
from graphopt.precision.methods.ranges import Ranges
from graphopt.precision.regions.fastest import fastest_region, gain_of, images_in, true_share
from graphopt.precision.regions.roles import (
    GATES,
    LAYERS,
    Role,
    Roles,
    channels_of,
    find_roles,
    has_own_weights,
    shares_weight,
)

# They cut a layer into parts that are faster in float, but not worth running in integers.
RULES_FOR_FLOAT_ONLY = (convolve_rows_before_resize.name,)

_LEAST_STORED = 1024  # weights; for fewer, the nodes that widen them eat much of the gain
_BROADCAST_OPSET = 7
_ROUNDINGS_AT_A_GATE = 3  # its input is rounded, and then its result, which counts about twice
_TINY = 1e-30


class Network:
    """What the convolutions of one graph share."""

    def __init__(self, graph: Graph, opset: int, raw: Collection[Value]) -> None:
        self.roles, self.raw = find_roles(graph, opset), raw
        self._ranges: Ranges | None = None
        self._shares: list[float] = []  # for each workload

    def fastest(self, calibration: Calibration) -> Ranges:
        if self._ranges is None:
            self._ranges = Ranges(
                fastest_region(calibrated(self.roles, calibration), calibration.workloads[-1]),
                calibration,
            )
            self._shares = [true_share(self._ranges.region, each) for each in calibration.workloads]
        return self._ranges

    def times(
        self, layer: Node, form: ConvolutionForm, calibration: Calibration
    ) -> Iterator[float]:
        """Its time in float, less its part of what its region gains."""
        region = self.fastest(calibration).region
        spread = (
            family_of(layer.output, region)[0] if form is ConvolutionForm.GATED_BY_CHANNEL else []
        )
        for estimate, share in zip(calibration.workloads, self._shares, strict=True):
            gain = gain_of(layer, region, estimate) - _spread_time(estimate, spread, region)
            yield estimate.overall(layer) * (1 - gain * share / estimate.of(layer))


def calibrated(roles: Roles, calibration: Calibration) -> Roles:
    """Those that the target runs in integers, and whose images all have a known range."""
    return {
        node: role
        for node, role in roles.items()
        if runs_in_integers(node, calibration.target, calibration.opset)
        and all(seen_of(image, calibration) is not None for image in images_in({node: role}))
    }


def given_to(layer: Node, calibration: Calibration) -> Seen | None:
    """None in a branch that was never taken, although its input may have been seen outside."""
    has_run = seen_of(layer.output, calibration) is not None
    return seen_of(layer.inputs[0], calibration) if has_run else None


def _spread_time(estimate: Estimate, family: list[Value], region: Roles) -> float:
    """To gate or to shift these images channel by channel takes one more pass."""
    users = [(image, region.get(user)) for image in family for user in image.uses]
    images = (image for image, role in users if role in (*GATES, Role.LINE))
    return sum(map(estimate.count, images)) * estimate.speeds.integer_images.result


class Convolution(Layer):
    def __init__(self, node: Node, network: Network, is_first: bool) -> None:
        self.node, self.network, self.is_first = node, network, is_first
        self.name, self.operator = node.label, node.op
        self.members, self.weights = (self,), node.inputs[1:2]
        matrix = None if shares_weight(node) else pointwise_matrix(node)
        self.as_product = None if matrix is None else Products([matrix])

    def probes(self) -> list[Probe]:
        node = self.node
        own = [image for image in (node.inputs[0], node.output) if channels_of(image)]
        images = own + (images_in(self.network.roles) if self.is_first else [])
        return [*map(probe_of, images), *(self.as_product.probes() if self.as_product else ())]

    def study(self, calibration: Calibration) -> Study:
        node, filters = self.node, Filters.of(self.node)
        times, size = (
            tuple(each.overall(node) for each in calibration.workloads),
            filters.weight.size,
        )
        offers = [Offer("float", None, times, 4 * size, keeps_kernel=True)]
        if not all(np.isfinite(each).all() for each in filters):
            return Study(offers, [])
        given, results = given_to(node, calibration), seen_of(node.output, calibration)
        powers = (
            _error(node, filters, 0 * filters.weight, given) if results is None else results.square
        )
        power, error = float(powers.mean()) + _TINY, None

        def offer(form: ConvolutionForm, error: Array) -> Offer:
            taken = (
                times
                if form is ConvolutionForm.STORED
                else self.network.times(node, form, calibration)
            )
            nbytes, relative = size + 4 * len(filters.bias), float(error.mean()) / power
            if not all(map(_is_layer, node.inputs[1].uses)):  # the floats stay for another reader
                nbytes += 4 * size
            return Offer(
                form.value, form, tuple(taken), nbytes, (relative,), form is ConvolutionForm.STORED
            )

        if size >= _LEAST_STORED and calibration.target.computes_constants:
            stored = _as_stored(filters)
            if given is None and node.inputs[0] in self.network.raw:
                worst = _worst_error(filters, stored)
                if worst > MOST_UNMEASURED_ERROR[8]:
                    return Study(offers, [], risk_of(worst))
            error = _error(node, filters, stored, given)
            offers.append(offer(ConvolutionForm.STORED, error))
        if node in (ranges := self.network.fastest(calibration)).region:
            error = self._integer_error(filters, ranges)
            growth = _growth_if_even(node.output, error, ranges)
            offers.append(offer(ConvolutionForm.INTEGERS, error * growth))
            if growth > 1:
                offers.append(offer(ConvolutionForm.GATED_BY_CHANNEL, error))
        offers += self._product_offers(calibration, power)
        if error is None or results is None:
            return Study(offers, [] if error is None else [NoiseSite({})])
        # The noise that ranks this layer falls on the channels as its errors do.
        sizes = np.sqrt((error + _TINY) / (error.mean() + _TINY) * power)
        return Study(offers, [NoiseSite({Place.of(node.output): by_channel(sizes, node.output)})])

    def _product_offers(self, calibration: Calibration, power: float) -> Iterator[Offer]:
        """Slower than an integer region, but far more exact, as channels can be smoothed."""
        study = None if self.as_product is None else self.as_product.study(calibration)
        if study is None or not study.sites or not study.sites[0].sizes:
            return
        (size,) = study.sites[0].sizes.values()
        for offer in study.offers[1:]:
            if offer.form.scheme in INTEGER and offer.nanoseconds < study.offers[0].nanoseconds:
                errors = (offer.errors[0] * float(size) ** 2 / power,)
                yield replace(offer, label=f"{offer.label}, as a product", errors=errors)

    def _integer_error(self, filters: Filters, ranges: Ranges) -> Array:
        """Of each channel: from rounding the weights, the input and the result."""
        source, result = self.node.inputs[0], self.node.output
        given, grid = ranges.seen(source), ranges.grid(source)
        rounded = for_integers(filters, grid.scales, ranges.calibration.target.pairs_neighbours)
        error = _error(self.node, filters, rounded.widened() / filters.by_input(grid.scales), given)
        noise = filters.sums(np.square(filters.weight), grid.noise(given.pixels))
        error = error + noise / _results_per_window(self.node)
        if ranges.calibration.target.wants_pairs:  # the result is rounded only as a later input
            return np.asarray(error)
        return np.asarray(error + ranges.grid(result).noise(ranges.clipped(result).pixels))


def _growth_if_even(image: Value, error: Array, ranges: Ranges) -> float:
    """How many times the harm grows if the input of a hard gate has one step for all channels."""
    if not any(ranges.region.get(user) in GATES for user in image.uses):
        return 1
    spread = ranges.spread(image)
    importance = spread**-2  # the weights that read a weak channel make up for its size
    even, fine = (np.square(ranges.grid(image, each).scales) / 12 for each in (spread**0, spread))
    more = _ROUNDINGS_AT_A_GATE * max(float(importance @ (even - fine)), 0)
    return float(1 + more / (importance @ error + _TINY))


def _as_stored(filters: Filters) -> Array:
    rounded, columns = for_storage(filters)
    return np.asarray(rounded.widened() * columns)


def _error(node: Node, filters: Filters, widened: Array, given: Seen | None) -> Array:
    """The mean squared error of each channel, if the inputs were independent."""
    groups, _, inputs, _ = widened.shape
    powers = np.ones(groups * inputs) if given is None else given.variance
    return filters.sums(np.square(widened - filters.weight), powers) / _results_per_window(node)


def _worst_error(filters: Filters, widened: Array) -> float:
    """The relative error of the results if one channel is far larger than all others."""
    parts = widened - filters.weight, filters.weight
    missed, whole = (np.square(each, dtype=float).sum((1, 3)) for each in parts)
    return float(np.sqrt(missed / (whole + _TINY)).max())


def _results_per_window(node: Node) -> int:
    return 1 if node.op == "Conv" else math.prod(node.attrs.get("strides", ()))


def find_convolutions(model: Model) -> list[Convolution]:
    """A region ends where its graph does."""
    found = {graph: list(filter(_is_layer, graph.nodes)) for graph in model.graph.graphs()}
    if not any(found.values()) or model.opset < _BROADCAST_OPSET:
        return []
    layers, raw = [], before_any_layer(model)
    for graph, nodes in found.items():
        network = Network(graph, model.opset, raw)
        layers += [Convolution(node, network, node is nodes[0]) for node in nodes]
    return layers


def _is_layer(node: Node) -> bool:
    if node.op not in LAYERS or not has_own_weights(node):
        return False
    weight, groups = node.inputs[1].tensor, node.attrs.get("group", 1)
    return (
        weight is not None
        and len(weight.shape) > 2
        and groups > 0
        and weight.shape[0] % groups == 0
    )
