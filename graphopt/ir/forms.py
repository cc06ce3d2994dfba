"""Valid ways to use an operator that some runtime refuses, or computes wrongly."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass

from graphopt.ir import dims, dtypes, facts
from graphopt.ir.graph import ABSENT, Node, Value
from graphopt.ir.proto import TensorProto

GRID_MODES, _SOFTMAX_BY_AXIS = 11, 13  # the opsets that brought them
_WITH_ARGUMENTS = ("Reshape", "Squeeze", "Unsqueeze", "Slice", "Split", "Pad", "Tile", "Resize")


@dataclass(frozen=True)
class Form:
    ops: tuple[str, ...]
    words: str  # they follow the operator's name
    applies: Callable[[Node, int], object]  # to a node, in an opset
    is_wording: bool = False  # other arguments mend it, so it costs no node


def _is_fixed(value: Value) -> bool:
    if value.elements is not None and dims.static(value.elements.flat) is not None:
        return True
    return value.tensor is not None or value.default is not None or value is ABSENT


def _has_open_argument(node: Node, _opset: int) -> bool:
    return not all(map(_is_fixed, node.inputs[node.op not in ("Range", "ConstantOfShape") :]))


def _is_uneven(node: Node, _opset: int) -> bool:
    pads = node.attrs.get("pads", ())
    return len(pads) == 2 and pads[0] != pads[1]


def _pads_pointwise(node: Node, _opset: int) -> bool:
    pads, kernel = node.attrs.get("pads", ()), (node.inputs[1].shape or ())[2:]
    return set(kernel) == {1} and any(pads) and not any(pads[: len(kernel)])


def _flattens(node: Node, opset: int) -> bool:
    later = (node.inputs[0].shape or ())[node.attrs.get("axis", 1) :][1:]
    return opset < _SOFTMAX_BY_AXIS and any(size != 1 for size in later)


def _repeats_inner_axis(node: Node, _opset: int) -> bool:
    repeats, shape = node.inputs[1].array, node.inputs[0].shape
    if repeats is None or shape is None:
        return False
    axes = (axis for axis, count in enumerate(repeats.tolist()) if count != 1)
    return any(size != 1 for axis in axes for size in shape[:axis])


def _has_unequal_parts(split: Node) -> bool:
    shapes = {dims.static(part.shape) for part in split.outputs}
    return len(shapes - {None}) > 1


def role_of(constant: Value, node: Node) -> Hashable:
    """A runtime may make a node of a constant that is data, and then wire it to all its users."""
    if node.op == "LayerNormalization":
        return node
    return node.op in _WITH_ARGUMENTS and constant is not node.inputs[0]


def shared_arguments(node: Node) -> list[Value]:
    """The constants of this node that another one uses in another role."""
    constants = (value for value in node.inputs[1:] if value.tensor is not None)
    return [c for c in constants if any(role_of(c, user) != role_of(c, node) for user in c.uses)]


def _lacks_modes(resize: Node, opset: int) -> bool:
    mode, has_grid = resize.attrs.get("mode"), "coordinate_transformation_mode" in resize.attrs
    return mode is None or (mode == "linear" and opset >= GRID_MODES and not has_grid)


def _resizes_channels(resize: Node, _opset: int) -> bool:
    before, after = resize.inputs[0].shape or (), resize.output.shape or ()
    return any(map(dims.differ, before[:2], after))


def _is_no_image(node: Node, _opset: int) -> bool:
    return node.inputs[0].rank not in (None, 4)


def _has_four_bits(node: Node, _opset: int) -> bool:
    types = (value.dtype for value in (*node.inputs, *node.outputs))
    return any(dtype in (TensorProto.INT4, TensorProto.UINT4) for dtype in types)


def _heads(attention: Node) -> tuple[object, object]:
    """Of the queries and of the keys."""
    query, key = (value.shape[1] if value.shape else None for value in attention.inputs[:2])
    if "q_num_heads" in attention.attrs and attention.inputs[0].rank != 4:
        return attention.attrs["q_num_heads"], attention.attrs.get("kv_num_heads")
    return query, key


def _groups_heads(attention: Node, _opset: int) -> bool:
    query, key = _heads(attention)
    return isinstance(key, int) and key != query


def _mispairs_heads(attention: Node, opset: int) -> bool:
    has_one_key = _heads(attention)[1] == 1 and attention.inputs[0].rank == 4
    return _groups_heads(attention, opset) and not has_one_key


def has_heads(mask: Value | None) -> bool:
    """Whether an attention's mask may differ from head to head."""
    return mask is not None and (mask.shape is None or (1, 1, 1, *mask.shape)[-3] != 1)


ANY = Form((), "", lambda _node, _opset: True)
OPEN_ARGUMENT = Form(
    ("Reshape", "Expand", "Slice", "Split", "Tile", "Pad", "Resize", "Range", "ConstantOfShape"),
    "with sizes that are computed as it runs",
    _has_open_argument,
)
SHARED_ARGUMENT = Form(
    (*_WITH_ARGUMENTS, "LayerNormalization"),
    "with a constant that is another node's data",
    lambda node, _: shared_arguments(node),
    is_wording=True,
)
NO_KERNEL_SHAPE = Form(
    ("Conv", "ConvTranspose", "QLinearConv"),
    "without kernel_shape",
    lambda node, _: "kernel_shape" not in node.attrs,
    is_wording=True,
)
UNNAMED_MODES = Form(("Resize",), "that leaves out its modes", _lacks_modes, is_wording=True)
RESIZE_OF_CHANNELS = Form(("Resize",), "of the batch or the channels", _resizes_channels)
PAD_BY_AXES = Form(("Pad",), "with axes", lambda node, _: node.input(3), is_wording=True)
SQUEEZE_OF_ALL = Form(
    ("Squeeze",),
    "without axes",
    lambda node, _: "axes" not in node.attrs and node.input(1) is None,
    is_wording=True,
)
SEVERAL_NEW_AXES = Form(
    ("Unsqueeze",), "of several axes", lambda node, _: len(facts.ints(node, "axes") or ()) > 1
)
BACKWARD_SLICE = Form(
    ("Slice",), "that steps back", lambda node, _: min(facts.ints(node, "steps") or (1,)) < 0
)
INNER_TILE = Form(("Tile",), "of an inner axis", _repeats_inner_axis)
MIRROR_OF_NO_IMAGE = Form(
    ("Pad",),
    "that mirrors or repeats the edge of what is no image",
    lambda node, opset: (
        node.attrs.get("mode", "constant") != "constant" and _is_no_image(node, opset)
    ),
)
NO_IMAGE = Form(("Resize", "ConvTranspose"), "of what is no image", _is_no_image)
PADDED_POINTWISE = Form(("Conv",), "of one pixel that pads only the ends", _pads_pointwise)
UNEVEN_SEQUENCE_PADS = Form(("Conv",), "in one dimension with uneven pads", _is_uneven)
EMPTY_RESHAPE = Form(
    ("Reshape",), "to an empty shape", lambda node, _: 0 in (node.output.shape or ())
)
CROPPING_PAD = Form(
    ("Pad",), "that crops", lambda node, _: min(facts.ints(node, "pads") or (0,)) < 0
)
UNEVEN_SPLIT = Form(
    ("Split",),
    "into unequal parts without their sizes",
    lambda node, _: "num_outputs" in node.attrs and _has_unequal_parts(node),
    is_wording=True,
)
PADDED_AVERAGE = Form(
    ("AveragePool",),
    "that counts its padding",
    lambda node, _: node.attrs.get("count_include_pad") and any(node.attrs.get("pads", ())),
)
CUBIC_RESIZE = Form(("Resize",), "that is cubic", lambda node, _: node.attrs.get("mode") == "cubic")
FLATTENING_SOFTMAX = Form(("Softmax", "LogSoftmax"), "over several axes", _flattens)
TANH_GELU = Form(("Gelu",), "by tanh", lambda node, _: node.attrs.get("approximate") == "tanh")
TRUNCATION = Form(
    ("Cast",),
    "from floats to integers",
    lambda node, _: (
        node.inputs[0].dtype in dtypes.FLOATS
        and node.output.dtype in dtypes.INTEGERS
        and not _is_fixed(node.inputs[0])
    ),
)
OF_BYTES = Form(
    ("Clip", "Slice"),
    "of 8-bit integers",
    lambda node, _: node.inputs[0].dtype in (dtypes.INT8, dtypes.UINT8),
)
UNSIGNED_GATHER = Form(
    ("Gather",), "of uint8", lambda node, _: node.inputs[0].dtype == dtypes.UINT8
)
SCALES_BY_CHANNEL = Form(
    ("QLinearConv",),
    "with a scale for each output channel",
    lambda node, _: (tensor := node.inputs[4].tensor) is not None and tensor.size > 1,
)
FOUR_BITS = Form(("QuantizeLinear", "DequantizeLinear"), "of 4-bit integers", _has_four_bits)
EIGHT_BIT_BLOCKS = Form(
    ("com.microsoft.MatMulNBits",), "of 8 bits", lambda node, _: node.attrs.get("bits") == 8
)
GROUPED_HEADS = Form(("Attention",), "with grouped heads", _mispairs_heads)
GROUPED_HEADS_WITH_MASKS = Form(
    ("Attention",),
    "with grouped heads and a mask for each",
    lambda node, opset: _groups_heads(node, opset) and has_heads(node.input(3)),
)
