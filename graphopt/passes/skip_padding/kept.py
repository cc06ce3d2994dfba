"""Builds the nodes that find, in each run, the tokens that are kept.

They read the very masks that the model applies. So no spelling of a mask needs a proof, and a row
that is all padding, in which every key has weight, is kept whole.
"""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from graphopt.ir import dtypes
from graphopt.ir.builder import Builder
from graphopt.ir.graph import Value
from graphopt.ir.shapes.common import padded
from graphopt.passes.skip_padding.encoders import Encoder
from graphopt.passes.skip_padding.reach import Gate

_TAME = np.float32(1e8)  # a token's sum of squares, above which it might show through a mask


class Kept(NamedTuple):
    coordinates: Value  # [kept, 2]: the row and the position of each
    places: Value  # [batch, tokens]: where each token is among the kept, or the last one before it


def find_kept(build: Builder, encoder: Encoder) -> Kept:
    """Each row keeps its first token, so a skipped one has a stand-in from its own row."""
    reach = encoder.reach
    masks = {(each.mask_key, gap): each for each, gap in encoder.gaps.items()}
    tests = [_hidden(build, each.added_mask(build), gap) for (_, gap), each in masks.items()]
    tests += [_shut(build, gate) for gate in reach.gates]
    if len(encoder.alike) > 1:
        tests.append(_of_one_shape(build, encoder.alike))
    for entry in reach.entries:  # even a weight of 0 passes a NaN on
        tests.append(build.Less(build.ReduceSumSquare(entry, axes=[2], keepdims=0), _TAME))
    length = build.Gather(build.Shape(reach.start), build.ints(1))
    positions = build.Range(build.ints(0), length, build.ints(1))
    tests.append(build.cast(positions, dtypes.BOOL))
    if reach.needs_last:
        tests.append(build.Less(positions, build.Sub(length, build.ints(1))))
    kept = build.Not(reduce(build.And, tests))
    ones = build.cast(kept, dtypes.INT64)
    earlier_rows = build.CumSum(build.ReduceSum(ones, axes=[1]), build.ints(0), exclusive=1)
    places = build.Add(
        build.CumSum(ones, build.ints(1)), build.Sub(earlier_rows, build.ints([[1]]))
    )
    return Kept(build.Transpose(build.NonZero(kept), perm=[1, 0]), places)


def _hidden(build: Builder, mask: Value, gap: float) -> Value:
    """The keys that are so far below another, for every head and every query."""
    rank = mask.rank or 0
    shape = padded(mask.shape or (), 4)
    mask = build.Unsqueeze(mask, axes=list(range(4 - rank))) if rank < 4 else mask
    limit = build.Sub(build.ReduceMax(mask, axes=[3]), np.full((1, 1, 1, 1), gap, np.float32))
    is_low = build.Less(mask, limit)
    if shape[1:3] == (1, 1):
        return build.Squeeze(is_low, axes=[1, 2])
    always = build.ReduceMin(build.cast(is_low, dtypes.FLOAT), axes=[1, 2], keepdims=0)
    return build.cast(always, dtypes.BOOL)


def _shut(build: Builder, gate: Gate) -> Value:
    value = gate.value
    value = value if gate.spare_axis is None else build.Squeeze(value, axes=[gate.spare_axis])
    truths = build.cast(value, dtypes.BOOL)
    return truths if gate.is_inverted else build.Not(truths)


def _of_one_shape(build: Builder, inputs: Sequence[Value]) -> Value:
    """True for every token. The Concat fails on inputs that match only by broadcasting."""
    layers = (build.Unsqueeze(build.cast(each, dtypes.FLOAT), axes=[2]) for each in inputs)
    return build.Not(
        build.IsNaN(build.ReduceSum(build.Concat(*layers, axis=2), axes=[2], keepdims=0))
    )
