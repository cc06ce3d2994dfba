"""Gives a value another shape with one node and no shape arithmetic, where that can be done."""

from graphopt.ir import dims, facts, forms
from graphopt.ir.builder import Builder
from graphopt.ir.dims import Shape
from graphopt.ir.graph import Node, Value


def is_view(node: Node) -> bool:
    """A Transpose is one too when it moves only axes of size 1."""
    if node.op != "Transpose":
        return node.op in facts.VIEWS
    shape, perm = node.inputs[0].shape, facts.permutation(node)
    if shape is None or perm is None:
        return False
    moved = [axis for axis in perm if shape[axis] != 1]
    return moved == sorted(moved)


def viewed(value: Value) -> Value | None:
    """The value of which this one is a view."""
    node = value.made_by(*facts.VIEWS, "Transpose")
    return node.inputs[0] if node is not None and is_view(node) else None


def reshaped(build: Builder, value: Value, shape: Shape | None) -> Value | None:
    """`shape` must hold as many elements as `value`."""
    if shape is None:
        return None
    source = value.shape
    if source == shape:
        return value
    if source is not None:
        if (axes := _extra_ones(shape, source)) is not None:
            shunned = len(axes) > 1 and not build.may_make(forms.SEVERAL_NEW_AXES)
            if shunned and (target := constant_target(source, shape)) is not None:
                return build.Reshape(value, shape=target)
            return build.Unsqueeze(value, axes=axes)
        if (axes := _extra_ones(source, shape)) is not None:
            return build.Squeeze(value, axes=axes)
    if (target := constant_target(source, shape)) is not None:
        return build.Reshape(value, shape=target)
    if source is not None and len(shape) == 2:
        for axis in range(len(source) + 1):
            if (dims.volume(source[:axis]), dims.volume(source[axis:])) == shape:
                return build.Flatten(value, axis=axis)
    return None


def shaped_like(build: Builder, value: Value, original: Value) -> Value:
    """As `reshaped`, but it reads the shape as the model runs if it must."""
    if (direct := reshaped(build, value, original.shape)) is not None:
        return direct
    return build.Reshape(value, build.Shape(original), allowzero=1 if build.opset >= 14 else None)


def constant_target(source: Shape | None, shape: Shape) -> list[int] | None:
    """A Reshape target that gives `shape`, with 0 for a copied size and at most one -1."""
    target = []
    for axis, size in enumerate(shape):
        if isinstance(size, int) and size > 0:
            target.append(size)
        else:
            target.append(0 if source is not None and source[axis : axis + 1] == (size,) else -1)
    others = [size for size, entry in zip(shape, target, strict=True) if entry != -1]
    if len(others) == len(shape):
        return target
    # -1 fails beside a size that is empty.
    return target if len(others) == len(shape) - 1 and all(map(dims.positive, others)) else None


def _extra_ones(longer: Shape, shorter: Shape) -> list[int] | None:
    """The axes of size 1 whose removal turns `longer` into `shorter`."""
    axes, matched = [], 0
    for axis, size in enumerate(longer):
        if shorter[matched : matched + 1] == (size,):
            matched += 1
        elif size == 1:
            axes.append(axis)
        else:
            return None
    return axes if matched == len(shorter) else None
