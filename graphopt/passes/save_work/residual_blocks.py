"""Chains of x + Conv(LeakyRelu(x)) that stay in blocks of channels, as in a vocoder.

A runtime does a LeakyRelu in blocks only as the end of a convolution, and a sum only if both terms
are in blocks. A depthwise Conv that copies its input serves for both.
"""

from functools import cache

import numpy as np

from graphopt.analysis.channel_blocks import Blocks, runs_in_blocks
from graphopt.ir import dtypes
from graphopt.ir.builder import Builder
from graphopt.ir.graph import Node, Value
from graphopt.ir.rules import rule
from graphopt.passes.matching import same_shape
from graphopt.passes.save_work.channels import channel_count
from graphopt.targets import speeds_of


@rule("LeakyRelu", since=7, if_faster=True)
def keep_residuals_in_blocks(node: Node, build: Builder) -> dict[Value, Value] | None:
    """LeakyRelu(x + Conv(y)) -> LeakyRelu(copy(copy(x) + Conv(y))), all along the chain"""
    chain = _chain_from(node, build) if _interrupts(node, build) else None
    if chain is None:
        return None
    blocks, made = Blocks(speeds_of(build.target)), dict[Value, Value]()

    @cache
    def in_blocks(value: Value) -> Value:
        return made.get(value) or (value if blocks.holds(value) else _copy(value, build))

    for member in chain:
        build.position = member.position
        inputs = [in_blocks(value) for value in member.inputs]
        if member.op == "LeakyRelu":
            inputs = [_copy(inputs[0], build)]
        made[member.output] = build.like(member, inputs).output
    members = set(chain)
    return {old: new for old, new in made.items() if not members.issuperset(old.uses)}


def _copy(image: Value, build: Builder) -> Value:
    count = channel_count(image) or 0
    return build.Conv(image, np.ones((count, 1, 1, 1), np.float32), group=count)


def _interrupts(activation: Node, build: Builder) -> bool:
    total = activation.inputs[0].producer
    return total is not None and _is_sum(total, build) and _is_activation(activation, build)


def _chain_from(first: Node, build: Builder) -> list[Node] | None:
    """The sums and activations that are joined to this one, also through convolutions, in order.

    None if the chain is interrupted earlier, so that it is offered once.
    """
    reached, seen = [first], {first}
    for node in reached:
        ends = (*node.inputs, node.output) if node.op != "Conv" else (node.inputs[0], node.output)
        for other in (each for value in ends for each in (value.producer, *value.uses)):
            if other is None or other in seen or other.graph is not first.graph:
                continue
            seen.add(other)
            if _is_activation(other, build):
                if other.position < first.position and _interrupts(other, build):
                    return None
                reached.append(other)
            elif _is_sum(other, build) or _is_convolution(other, build):
                reached.append(other)
    return sorted((node for node in reached if node.op != "Conv"), key=lambda node: node.position)


def _is_convolution(node: Node, build: Builder) -> bool:
    return node.op == "Conv" and not node.suspect and runs_in_blocks(node, speeds_of(build.target))


def _is_sum(node: Node, build: Builder) -> bool:
    if node.op != "Add" or not _fills_blocks(node, build) or not same_shape(*node.inputs):
        return False
    return any(value.made_by("Conv", "Add") for value in node.inputs)


def _is_activation(node: Node, build: Builder) -> bool:
    """One between a sum's input or result and convolutions, which no convolution does yet."""
    speeds = speeds_of(build.target)
    if node.op != "LeakyRelu" or node.op not in speeds.convolution_activations:
        return False
    x = node.inputs[0]
    if not _fills_blocks(node, build) or (x.only_made_by("Conv") is not None):
        return False
    is_residual = any(each and _is_sum(each, build) for each in (x.producer, *x.uses))
    return is_residual and all(_is_convolution(user, build) for user in node.output.uses)


def _fills_blocks(node: Node, build: Builder) -> bool:
    image, speeds = node.output, speeds_of(build.target)
    if node.suspect or image.dtype != dtypes.FLOAT or image.rank != 4:
        return False
    if any(value.tensor is not None or value.pinned or value.protected for value in node.inputs):
        return False
    count = channel_count(image)
    return 4 in speeds.blocked_ranks and bool(count and count % speeds.channel_block == 0)
