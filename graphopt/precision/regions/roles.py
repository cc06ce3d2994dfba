"""The nodes that can run in integers, and the part that each plays there."""

import math
from enum import Enum, auto

import numpy as np

from graphopt.analysis import resizes
from graphopt.ir import dtypes, facts
from graphopt.ir.graph import Graph, Node, Value
from graphopt.passes.affine import as_affine
from graphopt.passes.save_work.windows import Window, windows_of

_INTEGER_OPSET, CLIP_OPSET = 10, 12  # MaxPool takes integers when Clip does


class Role(Enum):
    CONVOLUTION = auto()
    LINE = auto()  # a positive scale and a shift, the same for all elements
    CLAMP = auto()
    HARD_GATE = auto()
    HARD_SWISH = auto()
    CURVE = auto()  # which the runtime looks up in a table
    SUM = auto()
    PRODUCT = auto()
    MEAN = auto()
    SELECTION = auto()  # its results are some of its input's elements
    REPETITION = auto()
    CONCAT = auto()


Roles = dict[Node, Role]
LAYERS = ("Conv", "ConvTranspose")
GATES = (Role.HARD_GATE, Role.HARD_SWISH)

_UNARY = {
    "Relu": Role.CLAMP,
    "Clip": Role.CLAMP,
    "HardSigmoid": Role.HARD_GATE,
    "HardSwish": Role.HARD_SWISH,
    "Sigmoid": Role.CURVE,
    "LeakyRelu": Role.CURVE,
    "GlobalAveragePool": Role.MEAN,
    "MaxPool": Role.SELECTION,
    "Slice": Role.SELECTION,
    "Split": Role.SELECTION,
    "Resize": Role.REPETITION,
}


def find_roles(graph: Graph, opset: int) -> Roles:
    """Of the convolutions of one graph, and of all that they reach in it through such nodes."""
    if opset < _INTEGER_OPSET:
        return {}
    roles = {node: role for node in graph.nodes if (role := _role(node, opset))}
    reached = [node for node, role in roles.items() if role is Role.CONVOLUTION]
    found = set(reached)
    for node in reached:
        for image in (*images_of(node, roles[node]), *node.outputs):
            for other in (image.producer, *image.uses):
                if other in roles and other not in found:
                    found.add(other)
                    reached.append(other)
    return {node: role for node, role in roles.items() if node in found}


def images_of(node: Node, role: Role) -> list[Value]:
    """The inputs that it takes in integers."""
    if role in (Role.SUM, Role.PRODUCT, Role.CONCAT, Role.LINE):
        return [value for value in node.inputs if value.tensor is None]
    return node.inputs[:1]


def channels_of(image: Value) -> int:
    """0 unless it is a float32 image whose channels are known."""
    size = image.shape[1] if image.shape is not None and len(image.shape) > 2 else 0
    return size if isinstance(size, int) and image.dtype == dtypes.FLOAT else 0


def has_own_weights(layer: Node) -> bool:
    """Whether its weight and its bias are float32 constants that may be replaced."""
    given = [value for place in (1, 2) if (value := layer.input(place))]
    if layer.suspect or not given or any(value.pinned for value in (*layer.inputs, layer.output)):
        return False
    tensors = [None if value.protected else value.tensor for value in given]
    return all(each is not None and each.dtype == dtypes.FLOAT and each.size for each in tensors)


def shares_weight(layer: Node) -> bool:
    return len(layer.inputs[1].uses) > 1


def shares_with_branch(layer: Node) -> bool:
    """Whether another graph reads its weight. In integers, each would need a copy of its own."""
    return any(user.graph is not layer.graph for user in layer.inputs[1].uses)


def line_of(node: Node) -> tuple[float, float] | None:
    found = as_affine(node)
    if found is None or found.source.shape != node.output.shape:
        return None
    if not found.scale.size or not found.shift.size or np.ptp(found.scale) or np.ptp(found.shift):
        return None
    scale, shift = float(found.scale.flat[0]), float(found.shift.flat[0])
    return (scale, shift) if scale > 0 else None


def bounds_of(clamp: Node) -> tuple[float, float]:
    if clamp.op == "Relu":
        return 0, math.inf
    return facts.number(clamp, "min", -math.inf), facts.number(clamp, "max", math.inf)


def slope_of(gate: Node) -> tuple[float, float]:
    """Where a hard gate leaves 0, and where it reaches 1."""
    if gate.op == "HardSwish":
        return -3, 3
    alpha, beta = gate.attrs.get("alpha", 0.2), gate.attrs.get("beta", 0.5)
    return -beta / alpha, (1 - beta) / alpha


def gated_and_gate(product: Node) -> tuple[Value, Value]:
    first, second = product.inputs
    is_gate = first.made_by("Sigmoid", "HardSigmoid") or first.shape != product.output.shape
    return (second, first) if is_gate else (first, second)


def _role(node: Node, opset: int) -> Role | None:
    if node.suspect or not node.outputs or not all(map(channels_of, node.outputs)):
        return None
    role = _usual_role(node, opset)
    if role is None or any(value.pinned for value in (*node.inputs, *node.outputs)):
        return None
    images = images_of(node, role)
    are_alike = all(channels_of(image) and image.rank == node.output.rank for image in images)
    return role if are_alike and all(image.tensor is None for image in images) else None


def _usual_role(node: Node, opset: int) -> Role | None:
    if node.op in LAYERS and shares_with_branch(node):
        return None
    if node.op == "Conv":
        return Role.CONVOLUTION if has_own_weights(node) else None
    if node.op == "ConvTranspose":
        return Role.CONVOLUTION if has_own_weights(node) and _has_no_overlap(node) else None
    if node.op in _UNARY:
        return _UNARY[node.op] if _is_plain(node, opset) else None
    if any(value.tensor is not None for value in node.inputs):
        return Role.LINE if line_of(node) else None
    if node.op == "Concat":
        # Its channels keep their own scales, which only weights can take up.
        users = (user.op in LAYERS for user in node.output.uses)
        return Role.CONCAT if node.attrs.get("axis") == 1 and all(users) else None
    if node.op in ("Add", "Sum") and len(node.inputs) == 2:
        return Role.SUM if len(set(map(channels_of, node.inputs))) == 1 else None
    return Role.PRODUCT if node.op == "Mul" else None


def _has_no_overlap(layer: Node) -> bool:
    """Whether a ConvTranspose turns each pixel into a block of its own."""
    windows = windows_of(layer) or ()
    if layer.attrs.get("group", 1) != 1 or any(layer.attrs.get("output_padding", ())):
        return False
    return len(windows) == 2 and all(each == Window(each.taps, each.taps) for each in windows)


def _is_plain(node: Node, opset: int) -> bool:
    match node.op:
        case "Clip":
            low, high = bounds_of(node)
            return low is not None and high is not None and low <= 0 < high
        case "HardSigmoid":
            is_rising = node.attrs.get("alpha", 0.2) > 0 and 0 <= node.attrs.get("beta", 0.5) < 1
            return bool(is_rising) and opset >= CLIP_OPSET
        case "MaxPool":
            return opset >= CLIP_OPSET and len(node.outputs) == 1
        case "Resize":
            factors = resizes.repeats(node)
            return factors is not None and len(factors) == 4 and tuple(factors[:2]) == (1, 1)
    return True
