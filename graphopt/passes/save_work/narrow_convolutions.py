"""A Conv with few output channels, as one with a channel for each part of its kernel.

Kernels are quick only when they compute many channels from each input that they load. No zero
weights come in, so a NaN or an infinity reaches the same results as before.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np

from graphopt.analysis.contest_time import both_times
from graphopt.analysis.rounding import rounding_matters
from graphopt.analysis.sizes import usual_sizes
from graphopt.analysis.time import Estimate
from graphopt.ir import dims
from graphopt.ir.builder import Builder
from graphopt.ir.contest import Contest
from graphopt.ir.graph import Node, Value
from graphopt.ir.rules import rule
from graphopt.ir.tensor import Array
from graphopt.passes.save_work.windows import (
    TO_THE_END,
    Window,
    attributes_of,
    has_finite_weight,
    is_padded,
    windows_of,
)
from graphopt.targets import speeds_of

_FEW_CHANNELS = 16
_MOST_CHANNELS = 64
_MOST_PARTS = 32
_MOST_TERMS = 7  # of one sum, unless the parts are a larger prime


@rule("Conv", since=10, if_faster=True)
def split_kernel(node: Node, build: Builder) -> Value | None:
    """Conv(x, w) -> the sum of the shifted channels of Conv(x, the parts of w)"""
    windows, weight = windows_of(node), node.inputs[1].tensor
    if windows is None or weight is None or node.attrs.get("group", 1) != 1:
        return None
    channels, bias = weight.shape[0], node.input(2)
    if channels > _FEW_CHANNELS or node.inputs[0].rank != len(weight.shape):
        return None
    if rounding_matters(node.output, build) or (is_padded(windows) and not has_finite_weight(node)):
        return None
    estimate = Estimate(speeds_of(build.target), usual_sizes(build.model.graph.inputs))
    losses: dict[Value, float] = {}
    for counts in product(*map(_part_counts, windows)):
        if 1 < math.prod(counts) <= min(_MOST_PARTS, _MOST_CHANNELS // channels):
            known = len(build.nodes)
            result = _in_parts(node.inputs[0], weight.numpy(), windows, counts, build)
            contest = Contest("", "", [node], build.nodes[known:], {node.output: result})
            old, new = both_times(estimate, contest)
            losses[result] = new - old
    best = min(losses, key=losses.__getitem__, default=None)
    if best is None or bias is None:
        return best
    shape = (channels, *(1,) * len(windows))
    given = bias.array
    return build.Add(
        best, build.Reshape(bias, shape=shape) if given is None else given.reshape(shape)
    )


def _part_counts(window: Window) -> Iterator[int]:
    """Each part must start where the Conv computes a result."""
    yield 1
    for count in range(2, min(window.taps, _MOST_PARTS) + 1):
        if window.taps % count == 0 and window.taps // count * window.dilation % window.stride == 0:
            yield count


def _in_parts(
    x: Value, weight: Array, windows: Sequence[Window], counts: Sequence[int], build: Builder
) -> Value:
    parts = [w._replace(taps=w.taps // count) for w, count in zip(windows, counts, strict=True)]
    wide = _convolved(x, _stacked(weight, counts), parts, _is_filled(x, windows), build)
    channels = len(weight) * math.prod(counts)
    for axis, (window, count) in enumerate(zip(windows, counts, strict=True), 2):
        reach = window.taps * window.dilation
        for terms in _stages(count):
            channels, reach = channels // terms, reach // terms
            wide = _shifted_sum(wide, terms, channels, axis, reach // window.stride, build)
    return wide


def _stages(count: int) -> list[int]:
    """Sixteen parts are summed as four times four, which takes half the nodes."""
    if count == 1:
        return []
    terms = next((n for n in range(_MOST_TERMS, 1, -1) if count % n == 0), count)
    return [terms, *_stages(count // terms)]


def _shifted_sum(
    x: Value, terms: int, channels: int, axis: int, shift: int, build: Builder
) -> Value:
    axes, parts = build.ints([1, axis]), []
    for index in range(terms):
        starts = [index * channels, index * shift]
        ends = [(index + 1) * channels, (index + 1 - terms) * shift or TO_THE_END]
        parts.append(build.Slice(x, starts=starts, ends=ends, axes=axes))
    return build.Sum(*parts)


def _stacked(weight: Array, counts: Sequence[int]) -> Array:
    """[out, in, parts * taps] -> [parts * out, in, taps]"""
    parts = [weight]
    for axis, count in enumerate(counts, 2):
        parts = [piece for part in parts for piece in np.split(part, count, axis)]
    return np.concatenate(parts)


def _is_filled(x: Value, windows: Sequence[Window]) -> bool:
    """Whether no axis is empty, on each input that a Conv with these windows takes."""
    return all(
        dims.positive(size) or w.before + w.after <= w.reach
        for size, w in zip((x.shape or ())[2:], windows, strict=True)
    )


def _convolved(
    x: Value, weight: Array, windows: Sequence[Window], is_filled: bool, build: Builder
) -> Value:
    """Without padding, a Conv of single taps is a plain product. So that one is padded after."""
    is_product = all(window.taps == window.stride == 1 for window in windows)
    if not (is_padded(windows) and is_product and is_filled):
        return build.Conv(x, weight, **attributes_of(windows))
    before, after = [w.before for w in windows], [w.after for w in windows]
    return build.Pad(build.Conv(x, weight), pads=[0, 0, *before, 0, 0, *after])
