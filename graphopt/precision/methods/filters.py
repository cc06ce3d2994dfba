"""Rounds the weights of a convolution, and corrects its bias for what that does on average."""

from typing import NamedTuple

import numpy as np

from graphopt.ir.graph import Node
from graphopt.ir.tensor import Array
from graphopt.precision.methods.images import Seen
from graphopt.precision.methods.rounding import EIGHT_BITS, UNSATURATED

LARGEST_BIAS = 2**30  # levels; the sum of the products must fit beside it
_MOST_COMPENSATED = 1 << 19  # weights; in a larger layer the errors average out anyway
_TINY = 1e-30


class Filters(NamedTuple):
    """A convolution's weight as [groups, outputs, inputs, taps], with its bias as [outputs]."""

    weight: Array
    bias: Array

    @staticmethod
    def of(layer: Node) -> "Filters":
        weight, bias, groups = layer.inputs[1].array, layer.input(2), layer.attrs.get("group", 1)
        assert weight is not None
        grouped = weight.reshape(groups, len(weight) // groups, weight.shape[1], -1)
        grouped = grouped if layer.op == "Conv" else grouped.swapaxes(1, 2)
        numbers = None if bias is None else bias.array
        zeros = np.zeros(groups * grouped.shape[1], np.float32)
        return Filters(grouped, zeros if numbers is None else numbers)

    def by_tap(self) -> "Filters":
        """With an output channel for each tap of each of these, as a ConvTranspose has."""
        _, outputs, inputs, taps = self.weight.shape
        weight = np.moveaxis(self.weight, 3, 1).reshape(1, taps * outputs, inputs, 1)
        return Filters(weight, np.tile(self.bias, taps))

    def by_input(self, numbers: Array) -> Array:
        """One number for each input channel, shaped to broadcast against the weight."""
        return np.asarray(numbers, np.float32).reshape(len(self.weight), 1, -1, 1)

    def sums(self, terms: Array, factors: Array) -> Array:
        """For each output channel, the sum of its terms, each times its input channel's factor."""
        return np.ravel(np.einsum("goit,gi->go", terms, self.by_input(factors)[:, 0, :, 0]))


class Rounded(NamedTuple):
    levels: Array  # int8, shaped as the filters are
    scales: Array  # [groups, outputs, 1, 1]

    def widened(self) -> Array:
        return np.asarray(self.levels * self.scales)


def for_storage(filters: Filters) -> tuple[Rounded, Array]:
    """With a second factor, for each input, so that one input's large weights blur no others."""
    sizes = np.abs(filters.weight).max(3, keepdims=True)
    rows = (sizes / np.sqrt(sizes.max(1, keepdims=True) + _TINY)).max(2, keepdims=True) + _TINY
    columns = (sizes / rows).max((0, 1), keepdims=True) + _TINY
    return _rounded(filters.weight / columns, rows / EIGHT_BITS.high), columns


def for_integers(filters: Filters, input_scales: Array, knows_pairs: bool) -> Rounded:
    """The weights for an input's levels.

    x86 without VNNI adds the products of two neighbouring channels in 16 bits. If the runtime is
    known to pair them so, only each pair's sum must be small, and a large weight has more room.
    """
    weight = filters.weight * filters.by_input(input_scales)
    _, outputs, inputs, _ = weight.shape
    largest = np.abs(weight).max((2, 3), keepdims=True)
    if not knows_pairs or (inputs % 2 and outputs * inputs > 1):
        scales = largest / UNSATURATED.high
    elif inputs == 1:  # a depthwise kernel adds no pairs
        scales = largest / EIGHT_BITS.high
    else:
        pairs = np.abs(weight[:, :, ::2] + weight[:, :, 1::2]).max((2, 3), keepdims=True)
        scales = np.maximum(largest, pairs) / (EIGHT_BITS.high - 1)
    least = np.abs(filters.bias).reshape(scales.shape) / LARGEST_BIAS
    return _rounded(weight, np.maximum(scales, least))


def corrected_bias(filters: Filters, widened: Array, seen: Seen) -> Array:
    return np.asarray(filters.bias - filters.sums(widened - filters.weight, seen.mean))


def _rounded(weight: Array, scales: Array) -> Rounded:
    """Neighbouring pixels are much alike, so the errors of a window's taps are made to cancel.

    The taps that were nearest to a tie are rounded the other way (SQuant, arXiv 2202.07471).
    """
    scales = np.maximum(scales, _TINY).astype(np.float32)
    exact = weight / scales
    levels = np.rint(exact)
    if weight.shape[3] > 1 and weight.size <= _MOST_COMPENSATED:
        errors = exact - levels
        owed = np.rint(errors.sum(3, keepdims=True))
        ranks = np.argsort(np.argsort(-errors * np.sign(owed)))
        levels += np.sign(owed) * (ranks < np.abs(owed))
    return Rounded(levels.astype(np.int8), scales)
