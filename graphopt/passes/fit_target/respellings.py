"""Other spellings for the forms of an operator that a runtime refuses or gets wrong."""

from graphopt.ir import facts, forms
from graphopt.ir.builder import Builder
from graphopt.ir.graph import Node, Value
from graphopt.ir.kernels import slice_arguments, slice_range
from graphopt.ir.rules import rule
from graphopt.passes.matching import axes_of
from graphopt.passes.reshaping import constant_target, shaped_like

_MOST_COPIES = 64
_IMAGE = 4  # its rank


@rule("Unsqueeze")
def unsqueeze_in_turn(node: Node, build: Builder) -> Value | None:
    """Unsqueeze(x, [1, 3]) -> a Reshape, or else Unsqueeze(Unsqueeze(x, [1]), [3])"""
    x, shape, axes = node.inputs[0], node.output.shape, axes_of(node, node.output.rank)
    if axes is None or len(axes) < 2:
        return None
    if shape is not None and (target := constant_target(x.shape, shape)) is not None:
        return build.Reshape(x, shape=target)
    for axis in sorted(axes):
        x = build.Unsqueeze(x, axes=[axis])
    return x


@rule("Slice")
def gather_backwards(node: Node, build: Builder) -> Value | None:
    """x[::-1] -> Gather(x, [n - 1, ..., 0])"""
    x, cuts = node.inputs[0], slice_arguments(node)
    if cuts is None or x.shape is None or not forms.BACKWARD_SLICE.applies(node, build.opset):
        return None
    for axis, start, end, step in cuts:
        size = (x.shape or ())[axis]
        if step > 0:
            x = build.Slice(x, starts=[start], ends=[end], axes=[axis], steps=[step])
        elif isinstance(size, int):
            x = build.Gather(x, build.ints(slice_range(size, start, end, step)), axis=axis)
        else:
            return None
    return x


@rule("Tile")
def tile_by_concat(node: Node, build: Builder) -> Value | None:
    x, repeats = node.inputs[0], node.inputs[1].array
    if repeats is None or not forms.INNER_TILE.applies(node, build.opset):
        return None
    if not all(0 < count <= _MOST_COPIES for count in repeats):
        return None
    for axis, count in enumerate(repeats.tolist()):
        x = build.Concat(*[x] * count, axis=axis) if count > 1 else x
    return x


@rule("Pad")
def mirror_as_image(node: Node, build: Builder) -> Value | None:
    """The padded axes must be among the last two, which become an image's height and width."""
    x, pads = node.inputs[0], facts.ints(node, "pads")
    if pads is None or not x.rank or x.rank >= _IMAGE or len(pads) != 2 * x.rank:
        return None
    added = [0] * (_IMAGE - x.rank)
    begins, ends = [*added, *pads[: x.rank]], [*added, *pads[x.rank :]]
    if any(begins[:2] + ends[:2]) or not forms.MIRROR_OF_NO_IMAGE.applies(node, build.opset):
        return None
    axes = list(range(len(added)))
    padded = build.like(node, [build.Unsqueeze(x, axes=axes), *node.inputs[1:]], pads=begins + ends)
    return build.Squeeze(padded.output, axes=axes)


@rule("ConvTranspose")
def transposed_convolution_as_image(node: Node, build: Builder) -> Value | None:
    """In one dimension -> in two, with a height of 1"""
    if node.inputs[0].rank != _IMAGE - 1:
        return None
    x, weight = (build.Unsqueeze(value, axes=[2]) for value in node.inputs[:2])
    heights = dict.fromkeys(("kernel_shape", "strides", "dilations", "output_shape"), 1)
    changes = {
        name: (height, *node.attrs[name])
        for name, height in (heights | {"output_padding": 0}).items()
        if name in node.attrs
    }
    begin, end = node.attrs.get("pads", (0, 0))
    if begin or end:
        changes["pads"] = (0, begin, 0, end)
    made = build.like(node, [x, weight, *node.inputs[2:]], **changes)
    return build.Squeeze(made.output, axes=[2])


@rule("Resize", since=11)
def resize_as_image(node: Node, build: Builder) -> Value | None:
    crops = node.attrs.get("coordinate_transformation_mode") == "tf_crop_and_resize"
    if node.inputs[0].rank != _IMAGE - 1 or crops or "axes" in node.attrs:
        return None
    operands = [build.Unsqueeze(node.inputs[0], axes=[2]), *node.inputs[1:]]
    for place, given in list(enumerate(operands))[2:]:
        if given.name and given.array is None:
            return None
        if given.array is not None and given.array.size:
            numbers = given.array.tolist()
            operands[place] = build.constant([*numbers[:2], 1, *numbers[2:]], given.dtype)
    return build.Squeeze(build.like(node, operands).output, axes=[2])


@rule("Conv")
def pad_before_convolution(node: Node, build: Builder) -> Value | None:
    wrong = forms.UNEVEN_SEQUENCE_PADS, forms.PADDED_POINTWISE
    if not any(form.applies(node, build.opset) for form in wrong):
        return None
    return build.like(node, [_padded(node, build), *node.inputs[1:]], pads=None).output


def _padded(node: Node, build: Builder) -> Value:
    pads = node.attrs["pads"]
    half = len(pads) // 2
    return build.Pad(node.inputs[0], pads=[0, 0, *pads[:half], 0, 0, *pads[half:]])


@rule("AveragePool")
def pad_before_average(node: Node, build: Builder) -> Value | None:
    """With `ceil_mode`, a last window would start in what is then no padding."""
    if node.attrs.get("ceil_mode") or not forms.PADDED_AVERAGE.applies(node, build.opset):
        return None
    return build.like(node, [_padded(node, build)], pads=None, count_include_pad=None).output


@rule(*forms.FLATTENING_SOFTMAX.ops)
def flatten_for_softmax(node: Node, build: Builder) -> Value | None:
    x = node.inputs[0]
    if not forms.FLATTENING_SOFTMAX.applies(node, build.opset):
        return None
    rows = build.Flatten(x, axis=node.attrs.get("axis", 1) % (x.rank or 1))
    return shaped_like(build, build.like(node, [rows], axis=1).output, x)
