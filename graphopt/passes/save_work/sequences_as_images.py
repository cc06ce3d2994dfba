"""Convolutions over a sequence as ones over an image of one row, which a runtime does in blocks."""

from collections.abc import Iterable, Iterator
from graphlib import TopologicalSorter

from graphopt.analysis.rounding import rounding_matters
from graphopt.ir import facts
from graphopt.ir.builder import Builder
from graphopt.ir.facts import Trait
from graphopt.ir.graph import ABSENT, Node, Value
from graphopt.ir.rules import rule
from graphopt.ir.tensor import Tensor
from graphopt.passes.save_work.windows import (
    Window,
    attributes_of,
    has_finite_weight,
    is_padded,
    windows_of,
)
from graphopt.targets import speeds_of

_HEIGHT = 2  # the new axis
_ON_CHANNELS = ("BatchNormalization", "InstanceNormalization", "GlobalAveragePool")


@rule("Conv", since=7, if_faster=True)
def convolve_as_image(node: Node, build: Builder) -> dict[Value, Value] | None:
    """Conv(f(Conv(x))) -> Squeeze(Conv(f(Conv(Unsqueeze(x)))))"""
    region = _region_from(node, build) if _gains(node, build) else None
    if region is None:
        return None
    if any(rounding_matters(member.output, build) for member in region):
        return None
    padded = [each for each in region if each.op == "Conv" and is_padded(windows_of(each) or ())]
    if not all(map(has_finite_weight, padded)):
        return None
    images: dict[Value, Value] = {}
    results: dict[Value, Value] = {}
    for member in region:
        for value in _data(member):
            if value not in images:
                build.position = max(
                    node.position, value.producer.position if value.producer else 0
                )
                images[value] = _with_height(value, build)
        build.position = member.position
        image = images[member.output] = _on_image(member, images, build)
        if any(user not in region for user in member.output.uses):
            results[member.output] = build.Squeeze(image, axes=[_HEIGHT])
    return results


def _with_height(value: Value, build: Builder) -> Value:
    """[..., L] -> [..., 1, L]"""
    rank, tensor = value.rank or 0, value.tensor
    if rank < 2:
        return value
    if tensor is None:
        return build.Unsqueeze(value, axes=[rank - 1])
    shape = (*tensor.shape[:-1], 1, tensor.shape[-1])
    if tensor.span is None:
        return build.constant(tensor.numpy().reshape(shape), name=value.name)
    return build.constant(Tensor(tensor.dtype, shape, span=tensor.span), name=value.name)


def _gains(convolution: Node, build: Builder) -> bool:
    weight, speeds = convolution.inputs[1], speeds_of(build.target)
    if weight.rank != 3 or convolution.inputs[0].rank != 3 or windows_of(convolution) is None:
        return False
    # Few outputs would leave most of a block empty.
    fills = weight.tensor is not None and weight.tensor.shape[0] > speeds.channel_block / 2
    return fills and 4 in speeds.blocked_ranks and 3 not in speeds.blocked_ranks


def _region_from(first: Node, build: Builder) -> dict[Node, None] | None:
    """The convolutions that are joined to this one and what follows them, in order.

    None if one of them comes earlier, so that each region is offered once.
    """
    reached = [first]
    joined = {first}
    for node in reached:
        for other in _neighbours(node):
            if other in joined or other.graph is not first.graph:
                continue
            if _gains(other, build) if other.op == "Conv" else _follows(other):
                if other.op == "Conv" and other.position < first.position:
                    return None
                joined.add(other)
                reached.append(other)
    makers = {node: [each for each in _makers(node) if each in joined] for node in reached}
    order = list(TopologicalSorter(makers).static_order())
    region: set[Node] = set()
    for node in order:
        if node.op == "Conv" or not region.isdisjoint(makers[node]):
            region.add(node)
    return {node: None for node in order if node in region or _opens_branch(node, region)}


def _opens_branch(node: Node, region: set[Node]) -> bool:
    """As f in x + Conv(f(x)), where x becomes an image anyway."""
    x, *others = _data(node)
    feeds = bool(node.output.uses) and region.issuperset(node.output.uses)
    return not others and feeds and not region.isdisjoint(x.uses)


def _neighbours(node: Node) -> Iterator[Node]:
    yield from _makers(node)
    yield from (user for user in node.output.uses if user.outputs and node.output in _data(user))


def _makers(node: Node) -> Iterable[Node]:
    return (value.producer for value in _data(node) if value.producer is not None)


def _data(node: Node) -> list[Value]:
    """The inputs that need the new axis."""
    if node.op == "Conv":
        return node.inputs[:2]
    if facts.has(node, Trait.CHANNELS_FIRST):
        return node.inputs[:1]
    return [value for value in node.inputs if value is not ABSENT]


def _follows(node: Node) -> bool:
    """MaxPool doesn't, since what it makes of a NaN depends on the kernel that runs it."""
    if node.suspect or len(node.outputs) != 1 or node.output.rank != 3:
        return False
    if any(value.rank is None or value.pinned or value.protected for value in _data(node)):
        return False
    if node.op == "AveragePool":
        return not node.attrs.get("ceil_mode")
    if node.op == "Concat":
        return node.attrs["axis"] in (1, -2)
    return node.op in _ON_CHANNELS or (facts.has(node, Trait.ELEMENTWISE) and node.op != "Cast")


def _on_image(node: Node, images: dict[Value, Value], build: Builder) -> Value:
    data = _data(node)
    inputs = [images[value] if value in data else value for value in node.inputs]
    changes = {}
    if node.op == "Conv":
        changes = attributes_of([Window(), *(windows_of(node) or ())])
    elif node.op == "AveragePool":
        given = node.attrs
        changes = {
            k: (1, *given[k]) for k in ("kernel_shape", "strides", "dilations") if k in given
        }
        if "pads" in given:
            changes["pads"] = (0, given["pads"][0], 0, given["pads"][-1])
    elif node.op == "Concat":
        changes = {"axis": 1}
    return build.like(node, inputs, **changes).output
