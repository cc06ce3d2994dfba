"""Writes out the arguments that a node may leave to their defaults, or give in short."""

from graphopt.analysis import resizes
from graphopt.ir import dims, forms
from graphopt.ir.builder import Builder
from graphopt.ir.graph import Node, Value
from graphopt.ir.rules import rule
from graphopt.passes.simplify.slices import all_pads


@rule(*forms.SHARED_ARGUMENT.ops)
def copy_shared_arguments(node: Node, build: Builder) -> list[Value] | None:
    copies = {value: build.constant(value.tensor) for value in forms.shared_arguments(node)}
    inputs = [node.inputs[0], *(copies.get(value, value) for value in node.inputs[1:])]
    return list(build.like(node, inputs).outputs) if copies else None


@rule(*forms.NO_KERNEL_SHAPE.ops)
def name_kernel_shape(node: Node, build: Builder) -> Value | None:
    weight = node.inputs[3 if node.op == "QLinearConv" else 1]
    kernel = dims.static((weight.shape or ())[2:])
    if not kernel or not forms.NO_KERNEL_SHAPE.applies(node, build.opset):
        return None
    return build.like(node, kernel_shape=kernel).output


@rule("Resize")
def name_modes(node: Node, build: Builder) -> Value | None:
    if not forms.UNNAMED_MODES.applies(node, build.opset):
        return None
    grid = resizes.coordinates(node) if build.opset >= forms.GRID_MODES else None
    return build.like(node, mode=resizes.mode(node), coordinate_transformation_mode=grid).output


@rule("Pad")
def pad_every_axis(node: Node, build: Builder) -> Value | None:
    pads = all_pads(node) if forms.PAD_BY_AXES.applies(node, build.opset) else None
    return None if pads is None else build.like(node, pads=pads, axes=None).output


@rule("Squeeze")
def name_squeezed_axes(node: Node, build: Builder) -> Value | None:
    shape = dims.static(node.inputs[0].shape)
    if shape is None or not forms.SQUEEZE_OF_ALL.applies(node, build.opset):
        return None
    axes = [axis for axis, size in enumerate(shape) if size == 1]
    return build.like(node, axes=axes).output if axes else node.inputs[0]


@rule("Split")
def name_split_sizes(node: Node, build: Builder) -> list[Value] | None:
    axis = node.attrs.get("axis", 0)
    sizes = dims.static(part.shape[axis] for part in node.outputs if part.shape)
    if sizes is None or len(sizes) != len(node.outputs):
        return None
    return list(build.like(node, split=sizes, num_outputs=None).outputs)
