"""Spellings that can follow a convolution in blocks of channels, and so save two reorders."""

from collections.abc import Mapping
from functools import cache
from itertools import accumulate

import numpy as np

from graphopt.analysis import resizes
from graphopt.analysis.channel_blocks import Blocks
from graphopt.ir import dims, dtypes
from graphopt.ir.builder import Builder
from graphopt.ir.graph import Node, Value
from graphopt.ir.rules import rule
from graphopt.passes.affine import AFFINE_OPS, as_affine, composes, narrowed, per_channel
from graphopt.passes.matching import axes_of, either_order, fits_into, same_shape
from graphopt.passes.save_work import channels
from graphopt.passes.save_work.resize_last import repeated, upsampled
from graphopt.targets import speeds_of

_ARITHMETIC = [op for op in AFFINE_OPS if op != "BatchNormalization"]
_EPSILON = 2**-16  # exact beside 1, and as large as some libraries demand
_REACH = 8  # nodes between a convolution and a Split


def _is_in_blocks(value: Value, build: Builder) -> bool:
    return Blocks(speeds_of(build.target)).holds(value)


@rule(*_ARITHMETIC, since=9, if_faster=True)
def scale_in_blocks(node: Node, build: Builder) -> Mapping[Value, Value] | None:
    """x * s + t -> BatchNormalization(x, s, t), with a mean of 0 and a variance of 1"""
    if node.output.rank not in speeds_of(build.target).blocked_ranks:
        return None
    affine, last = as_affine(node), node
    count = affine and channels.channel_count(affine.source)
    if affine is None or not count or not _is_in_blocks(affine.source, build):
        return None
    while (user := last.output.only_user) and user.graph is node.graph:
        step = as_affine(user)
        if step is None or not composes(affine, step):
            break
        affine, last = step.after(affine), user
    x, numbers = affine.source, []
    goes_on = any(user.op in speeds_of(build.target).blocked_operators for user in last.output.uses)
    if not goes_on or not fits_into(affine.shape, x.shape):
        return None
    for constant in (affine.scale, affine.shift):
        spread = per_channel(constant, x.rank or 0, 1, count)
        narrow = None if spread is None else narrowed(spread, x.dtype)
        if narrow is None:
            return None
        numbers.append(narrow)
    mean, variance = (np.full(count, number, np.float32) for number in (0, 1 - _EPSILON))
    return {last.output: build.BatchNormalization(x, *numbers, mean, variance, epsilon=_EPSILON)}


@rule("ReduceMean", if_faster=True)
def pool_in_blocks(node: Node, build: Builder) -> Value | None:
    """ReduceMean(x, axes=[2, 3]) -> GlobalAveragePool(x)"""
    x = node.inputs[0]
    space = list(range(2, x.rank or 0))
    if axes_of(node, x.rank) != space or not _is_in_blocks(x, build):
        return None
    if not all(build.analysis.is_positive(size) for size in (x.shape or ())[2:]):
        return None
    pooled = build.GlobalAveragePool(x)
    return pooled if node.attrs.get("keepdims", 1) else build.Squeeze(pooled, axes=space)


@rule("Mul", since=7, if_faster=True)
def gate_in_blocks(node: Node, build: Builder) -> Value | None:
    """x * gate[N, C, 1, 1] -> x * Resize(gate), as only images of one shape are multiplied there"""
    for x, gate in either_order(node):
        space = dims.static(x.shape[2:]) if x.shape else None
        if not x.shape or not space or 0 in space or same_shape(x, gate):
            continue
        is_gate = gate.shape == (*x.shape[:2], *(1 for _ in space))
        if is_gate and _is_in_blocks(x, build) and _is_in_blocks(gate, build):
            return build.like(node, [x, repeated(build, gate, [1, 1, *space])]).output
    return None


@rule("Resize", since=11, if_faster=True)
def resize_in_blocks(node: Node, build: Builder) -> Value | None:
    """An upsampling by whole factors gets constant scales, and the plainest name for its grid."""
    x, factors = node.inputs[0], resizes.whole_factors(node)
    if factors is None or resizes.is_plain_upsampling(node):
        return None
    if resizes.repeats(node):
        return repeated(build, x, factors)
    if resizes.mode(node) != "linear" or node.attrs.get("antialias"):
        return None
    grid = resizes.coordinates(node)
    grid = "half_pixel" if grid in resizes.CENTRED else grid
    return upsampled(build, x, factors, mode="linear", coordinate_transformation_mode=grid)


@rule("Split", if_faster=True)
def split_convolution(node: Node, build: Builder) -> list[Value] | None:
    """Split(f(Conv(x, w))) -> f(Conv(x, w1)), f(Conv(x, w2))"""
    whole = node.inputs[0]
    counts = [channels.channel_count(part) or 0 for part in node.outputs]
    if node.attrs.get("axis", 0) % (whole.rank or 1) != 1 or not all(counts):
        return None
    if any(
        count % block for count in counts for block in speeds_of(build.target).other_channel_blocks
    ):
        return None  # there, each part would work on a half-empty block, and then be reordered
    chain = _from_convolutions(whole) if _is_in_blocks(whole, build) else None
    if chain is None:
        return None

    @cache
    def part(picked: range, value: Value) -> Value:
        maker, axes = chain[value]
        return channels.for_channels(build, maker, axes, picked, lambda given: part(picked, given))

    ends = accumulate(counts)
    return [part(range(end - count, end), whole) for count, end in zip(counts, ends, strict=True)]


def _from_convolutions(image: Value) -> dict[Value, tuple[Node, channels.Axes]] | None:
    """The few nodes that bring the image's channels from dense convolutions."""
    chain: dict[Value, tuple[Node, channels.Axes]] = {}
    pending = [image]
    for value in pending:
        node = value.producer
        if node is None or value.dtype != dtypes.FLOAT or len(chain) > _REACH:
            return None
        axes = channels.made(node) if channels.is_dense(node) else channels.carried(node)
        if not axes:
            return None
        chain[value] = node, axes
        images = dict.fromkeys(node.inputs[place] for place in axes)
        pending += [each for each in images if each.tensor is None and each not in pending]
    return chain
