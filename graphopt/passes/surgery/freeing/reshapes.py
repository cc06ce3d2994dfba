"""Follows the batch through the nodes that read or are given a shape, and mends those shapes."""

import math

from graphopt.analysis.resizes import resized_axes
from graphopt.ir import dims
from graphopt.ir.dims import Shape
from graphopt.ir.graph import Node, Value
from graphopt.ir.kernels import slice_arguments
from graphopt.passes.matching import axes_of
from graphopt.passes.surgery.freeing.batch import Batch, Place, Prevented, shape_of, with_entries

_TO_THE_END = 2**63 - 1
_FIXED = "needs a size that can't be worked out for another batch"


def view(node: Node, batch: Batch, place: Place) -> Place:
    """Reshape, Flatten, Squeeze and Unsqueeze."""
    if (kept := _kept_as_it_is(node, place, batch.size)) is not None:
        return kept
    source, shape = shape_of(node.inputs[0]), shape_of(node.output)
    before = dims.volume(source[: place.axis]) * place.outer
    new = _place_in(shape, before, batch.size)
    is_alone = new is not None and new.outer == 1 and shape[new.axis] == batch.size
    if batch.size == 1 and not is_alone and (moved := _moved(node, batch, before)) is not None:
        return moved
    if new is None:
        raise Prevented(node, "leaves no axis for the batch")
    sizes = dims.static([-1 if axis == new.axis else size for axis, size in enumerate(shape)])
    is_static = sizes is not None and 0 not in sizes
    if is_static:
        with batch.rewriter.edit("free_batch", node) as build:
            reshaped = build.Reshape(node.inputs[0], shape=sizes)
            batch.rewriter.replace(node.output, reshaped)
        batch.places[reshaped] = new
    elif node.op == "Reshape" and len(node.inputs) == 2:
        _mend_target(node, batch, place, new.axis)
    else:
        raise Prevented(node, _FIXED)
    return new


def _moved(node: Node, batch: Batch, before: dims.Dim) -> Place | None:
    """A batch of 1 changes places for nothing, so exporters spell that Transpose as a Reshape."""
    source, shape = dims.static(node.inputs[0].shape), dims.static(node.output.shape)
    if not source or not shape or 0 in shape or not isinstance(before, int):
        return None
    if shape[0] != 1 and (shape.count(1) != 1 or sorted(shape) != sorted(source)):
        return None
    axis, total = shape.index(1), math.prod(shape)
    after = math.prod(shape[:axis])
    with batch.rewriter.edit("free_batch", node) as build:
        value = node.inputs[0]
        for count, sizes in ((before, [before, -1]), (after, [-1, after])):
            if count != 1:
                split = build.Reshape(value, shape=[*sizes, total // count])
                value = build.Transpose(split, perm=[1, 0, 2])
        value = build.Reshape(value, shape=[*shape[:axis], -1, *shape[axis + 1 :]])
        batch.rewriter.replace(node.output, value)
    batch.places[value] = Place(axis)
    return Place(axis)


def _kept_as_it_is(node: Node, place: Place, size: int) -> Place | None:
    source, axis = shape_of(node.inputs[0]), place.axis
    if node.op == "Flatten":
        cut = node.attrs.get("axis", 1)
        return place if axis == 0 and (cut > 0 or -len(source) < cut < 0) else None
    if node.op == "Squeeze" and (axes := axes_of(node, len(source))) and axis not in axes:
        return place._replace(axis=axis - sum(gone < axis for gone in axes))
    if node.op == "Unsqueeze" and (axes := axes_of(node, node.output.rank)):
        # A new first axis before rows that were merged is where a batch of 1 comes back.
        if size == 1 and axes[0] == axis == 0 and source[0] != 1:
            return None
        old = [each for each in range(len(source) + len(axes)) if each not in axes]
        return place._replace(axis=old[axis])
    return None


def _place_in(shape: Shape, before: dims.Dim, size: int) -> Place | None:
    """`before` elements come before the batch. One of 1 fits in several places; take the usual."""
    fitting = []
    for axis, length in enumerate(shape):
        outer = dims.exact_quotient(before, dims.volume(shape[:axis]))
        if outer is not None and dims.exact_quotient(length, outer * size) is not None:
            fitting.append(Place(axis, outer))

    def oddness(place: Place) -> tuple[bool, bool, bool]:
        is_alone = place.outer == 1 and shape[place.axis] == size
        return not is_alone, place.axis == len(shape) - 1, place.outer != 1

    return min(fitting, key=oddness, default=None)


def _mend_target(node: Node, batch: Batch, place: Place, axis: int) -> None:
    """Other sizes are open too, so a -1 may be taken already."""
    (data, target), shape = node.inputs, shape_of(node.output)
    listed = target.elements if target.array is None else target.array
    if listed is None:
        raise Prevented(node, _FIXED)
    said, size = listed.tolist(), shape[axis]
    copies_batch = said[place.axis : place.axis + 1] == [0]
    with batch.rewriter.edit("free_batch", node) as build:
        entries: dict[int, Value | int] = {}
        if copies_batch and axis != place.axis:
            copied = shape[place.axis]
            if not isinstance(copied, int):
                raise Prevented(node, _FIXED)
            entries[place.axis] = copied
        if said[axis] == -1 or (copies_batch and axis == place.axis):
            pass
        elif isinstance(size, int):
            entries[axis] = batch.rows(build, data, size // batch.size)
        elif dims.lower_bound(said[axis]) >= 0 and said[axis] != 0:
            share = build.Div(build.Gather(target, build.ints([axis])), build.ints([batch.size]))
            entries[axis] = build.Mul(share, batch.rows(build, data))
        else:
            raise Prevented(node, _FIXED)
        if entries:
            batch.set_input(node, 1, with_entries(build, target, len(shape), entries))


def take_whole_batch(node: Node, batch: Batch, place: Place) -> bool:
    """A Slice that takes all of the fixed batch is to take all of any. False if it cuts no rows."""
    shape, cuts = shape_of(node.inputs[0]), slice_arguments(node) or ()
    own = [cut for cut in cuts if cut[0] % len(shape) == place.axis]
    if not own:
        return False
    if shape_of(node.output)[place.axis] != shape[place.axis] or own[0][3] < 0:
        raise Prevented(node)
    whole = [(cut[0], 0, _TO_THE_END, 1) if cut in own else cut for cut in cuts]
    axes, starts, ends, steps = zip(*whole, strict=True)
    with batch.rewriter.edit("free_batch", node) as build:
        stepped = None if set(steps) == {1} else steps
        new = build.like(node, starts=starts, ends=ends, axes=axes, steps=stepped).output
        batch.rewriter.replace(node.output, new)
    batch.places[new] = place
    return True


def mend_expand(node: Node, batch: Batch, place: Place) -> None:
    source = shape_of(node.inputs[0])
    from_end, (length,) = len(source) - place.axis, shape_of(node.inputs[1])
    if not isinstance(length, int):
        raise Prevented(node, _FIXED)
    if length >= from_end and source[place.axis] != 1:
        with batch.rewriter.edit("free_batch", node) as build:
            target = with_entries(build, node.inputs[1], length, {length - from_end: 1})
            batch.set_input(node, 1, target)


def mend_resize(node: Node, batch: Batch, place: Place) -> None:
    data, sizes = node.inputs[0], node.input(3)
    axes = resized_axes(node)
    if sizes is not None and place.axis in axes:
        with batch.rewriter.edit("free_batch", node) as build:
            own = build.Gather(build.Shape(data), build.ints([place.axis]))
            target = with_entries(build, sizes, len(axes), {axes.index(place.axis): own})
            batch.set_input(node, 3, target)


def measure(node: Node, batch: Batch, place: Place) -> Value:
    """Shape and Size go on giving what they did. Returns the value that now does."""
    shape = shape_of(node.inputs[0])
    axes = range(len(shape))[node.attrs.get("start") : node.attrs.get("end")]
    if place.axis not in axes:
        return node.output
    size, sizes = shape[place.axis], dims.static(shape[axis] for axis in axes)
    if not isinstance(size, int) or (sizes is None and node.op == "Size"):
        raise Prevented(node, _FIXED)
    with batch.rewriter.edit("free_batch", node) as build:
        if sizes is None:
            new = with_entries(
                build, build.like(node).output, len(axes), {axes.index(place.axis): size}
            )
        else:
            new = build.ints(sizes if node.op == "Shape" else dims.volume(sizes))
        batch.rewriter.replace(node.output, new)
    return new
