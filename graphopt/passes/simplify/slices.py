"""Chains of Slice, Gather and Pad."""

import numpy as np

from graphopt.ir import dims, dtypes, facts
from graphopt.ir.builder import Builder
from graphopt.ir.graph import Node, Value
from graphopt.ir.kernels import OPEN_END, is_disputed, slice_arguments, slice_range
from graphopt.ir.rules import rule
from graphopt.ir.shapes import items
from graphopt.ir.target import Quirk, SlowCase
from graphopt.passes.matching import axes_of
from graphopt.passes.reshaping import reshaped

Cut = tuple[int, int, int]  # start, end, step


def cuts_of(node: Node) -> dict[int, Cut] | None:
    """The constant cuts of a Slice, by axis counted from the front."""
    arguments, rank = slice_arguments(node), node.inputs[0].rank
    if arguments is None or (rank is None and any(axis < 0 for axis, *_ in arguments)):
        return None
    return {
        axis + (rank or 0) if axis < 0 else axis: (start, end, step)
        for axis, start, end, step in arguments
    }


def build_slice(build: Builder, data: Value, cuts: dict[int, Cut]) -> Value:
    starts, ends, steps = zip(*cuts.values(), strict=True)
    strided = steps if set(steps) != {1} else None
    return build.Slice(data, starts=starts, ends=ends, axes=list(cuts), steps=strided)


@rule("Slice", since=10)
def settle_backward_end(node: Node, build: Builder) -> Value | None:
    """An open end that runs backward is spelled so that the runtime loads it as it runs it."""
    ends, steps = facts.ints(node, "ends"), facts.ints(node, "steps")
    if not ends or not steps or not build.target.has(Quirk.OPEN_END_RUNS_BACKWARD):
        return None
    pairs = zip(ends, steps, strict=False)
    settled = tuple(-end if is_disputed(end, step) else end for end, step in pairs)
    if settled == ends:
        return None
    return build.like(node, ends=build.constant(settled, node.inputs[2].dtype)).output


@rule("Slice")
def merge_slices(node: Node, build: Builder) -> Value | None:
    """Slice(Slice(x)) -> Slice(x)"""
    inner = node.inputs[0].only_made_by("Slice")
    first, second = inner and cuts_of(inner), inner and cuts_of(node)
    if inner is None or not first or not second:
        return None
    data, merged = inner.inputs[0], first | second
    for axis in first.keys() & second.keys():
        size = None if data.shape is None else data.shape[axis]
        cut = _compose(first[axis], second[axis], size if isinstance(size, int) else None)
        if cut is None:
            return None
        merged[axis] = cut
    return build_slice(build, data, merged)


def _compose(first: Cut, second: Cut, size: int | None) -> Cut | None:
    if size is not None:
        outer = slice_range(size, *first)
        picked = slice_range(len(outer), *second)
        if not picked:
            return 0, 0, 1
        start, last = outer[picked[0]], outer[picked[-1]]
        step = outer.step * picked.step if len(picked) > 1 else 1
        return start, last + 1 if step > 0 else last - 1 if last else -size - 1, step
    # A bound counted from the end depends on the size.
    if min(*first, *second) < 0 or first[2] != 1 or max(first[0], second[0]) >= OPEN_END[0]:
        return None
    end = first[1] if second[1] >= OPEN_END[0] else min(first[1], first[0] + second[1])
    return first[0] + second[0], end, second[2]


@rule("Squeeze")
def slice_to_gather(node: Node, build: Builder) -> Value | None:
    """Squeeze(Slice(x, i, i + 1)) -> Gather(x, i)"""
    inner = node.inputs[0].only_made_by("Slice")
    cuts = inner and cuts_of(inner)
    if (
        inner is None
        or not cuts
        or len(cuts) != 1
        or axes_of(node, inner.output.rank) != list(cuts)
    ):
        return None
    data, ((axis, (start, end, step)),) = inner.inputs[0], cuts.items()
    if data.shape is None:
        return None
    is_last = axis > 0 and dims.volume(data.shape[axis + 1 :]) == 1
    if is_last and build.target.loses(SlowCase.GATHER_ALONG_LAST_AXIS):
        return None
    size = data.shape[axis]
    if isinstance(size, int) and len(picked := slice_range(size, start, end, step)) == 1:
        start = picked[0]
    elif step != 1 or start < -1:
        return None  # a start before the first element is clamped
    return build.Gather(data, build.ints(start), axis=axis)


@rule("Unsqueeze")
def keep_gathered_axis(node: Node, build: Builder) -> Value | None:
    """Unsqueeze(Gather(x, i)) -> Gather(x, [i])"""
    inner = node.inputs[0].only_made_by("Gather")
    if inner is None or inner.inputs[1].tensor is None or not (rank := inner.inputs[0].rank):
        return None
    indices, axes = inner.inputs[1].tensor, axes_of(node, node.output.rank)
    axis = inner.attrs.get("axis", 0) % rank
    if axes is None or axes[0] < axis or axes[-1] >= axis + len(indices.shape) + len(axes):
        return None
    wider = np.expand_dims(indices.numpy(), [each - axis for each in axes])
    return build.like(inner, [inner.inputs[0], wider]).output


@rule("Gather")
def drop_whole_gather(node: Node, build: Builder) -> Value | None:
    """Taking every entry in order only reshapes."""
    data, indices = node.inputs
    size = None if data.shape is None else data.shape[node.attrs.get("axis", 0)]
    picked = items(indices) if isinstance(size, int) and indices.tensor is not None else None
    if not isinstance(size, int) or not picked or len(picked) != size:
        return None
    whole = all(index in (place, place - size) for place, index in enumerate(picked))
    return reshaped(build, data, node.output.shape) if whole else None


@rule("Gather")
def merge_gathers(node: Node, build: Builder) -> Value | None:
    """Gather(Gather(x, i), j) -> Gather(x, i[j])"""
    inner = node.inputs[0].only_made_by("Gather")
    if inner is None or inner.inputs[1].rank != 1 or not (rank := inner.inputs[0].rank):
        return None
    if inner.attrs.get("axis", 0) % rank != node.attrs.get("axis", 0) % rank:
        return None
    if inner.inputs[1].tensor is None or node.inputs[1].tensor is None:
        return None
    first, second = inner.inputs[1].tensor.numpy(), node.inputs[1].tensor.numpy()
    if ((second >= first.size) | (second < -first.size)).any():
        return None
    return build.like(inner, [inner.inputs[0], np.asarray(first[second])]).output


def all_pads(node: Node) -> list[int] | None:
    """The constant `pads` of a Pad, for all axes."""
    pads, axes, rank = facts.ints(node, "pads"), facts.ints(node, "axes"), node.inputs[0].rank
    if pads is not None and facts.argument(node, "axes") is None:
        return list(pads)
    if pads is None or axes is None or not rank or len(pads) != 2 * len(axes):
        return None
    full = np.zeros((2, rank), int)
    full[:, list(axes)] = np.reshape(pads, (2, -1))
    return list(full.ravel().tolist())


def zero_padding(node: Node | None) -> list[int] | None:
    """The same, for a Pad that only adds zeros."""
    if node is None or node.attrs.get("mode", "constant") != "constant":
        return None
    pads, fill = all_pads(node), facts.number(node, "value", 0)
    return pads if min(pads or [0]) >= 0 and fill == 0 and not np.signbit(fill) else None


@rule("Pad")
def merge_pads(node: Node, build: Builder) -> Value | None:
    inner = node.inputs[0].only_made_by("Pad")
    first, second = zero_padding(inner), zero_padding(node)
    if inner is None or first is None or second is None or node.output.dtype == dtypes.STRING:
        return None
    return build.Pad(inner.inputs[0], pads=[a + b for a, b in zip(first, second, strict=True)])
