"""Channel counts rounded up to what the kernels like, through the neighbours' weights.

A new channel is a copy of an old one, and the two share the weight that reads them. Zeros would do
for finite numbers only: an infinity times a zero weight is NaN, and would spread to all channels.
"""

from collections.abc import Mapping

import numpy as np

from graphopt.analysis.channel_blocks import WINDOW_POOLS, runs_in_blocks
from graphopt.ir import dtypes
from graphopt.ir.builder import Builder
from graphopt.ir.graph import Node, Value
from graphopt.ir.rules import rule
from graphopt.passes.save_work import channels
from graphopt.targets import speeds_of


@rule("Conv", since=7, if_faster=True)
def pad_channels(node: Node, build: Builder) -> Mapping[Value, Value] | None:
    """Conv(16 -> 90), depthwise Conv(90), Conv(90 -> 16) -> the same on 92 channels"""
    data, speeds = node.inputs[0], speeds_of(build.target)
    if data.dtype != dtypes.FLOAT or data.rank not in speeds.blocked_ranks:
        return None
    count = channels.channel_count(data) or 0
    is_few = count < speeds.channel_block
    multiple = speeds.channel_block if is_few else speeds.channel_multiple
    if count < 2 or count % multiple == 0:
        return None
    region = _Region(node, count, count + -count % multiple)
    users = [n for n in (*region.carriers, *region.readers) if n.op == "Conv"]
    # Only the first convolution that reads the channels makes the offer.
    first = min(users, key=lambda n: (n.position, n.output.name), default=None)
    if first is not node or any(_may_pool_to_nothing(n, build) for n in region.carriers):
        return None
    # The few channels of a photo are read as they are. Those of a convolution cost a reorder.
    is_slow = bool(region.makers) if is_few else not runs_in_blocks(node, speeds)
    return region.padded(build) if is_slow else None


def _may_pool_to_nothing(node: Node, build: Builder) -> bool:
    """On an image smaller than its window. A pool in blocks then crashes."""
    sizes = (node.output.shape or ())[2:]
    return node.op in WINDOW_POOLS and not all(map(build.analysis.is_positive, sizes))


class _Region:
    """All the images that must have the same channels as a convolution's input."""

    def __init__(self, convolution: Node, count: int, wanted: int) -> None:
        self.graph, self.count = convolution.graph, count
        self.picked = [channel % count for channel in range(wanted)]
        self.makers: dict[Node, channels.Axes] = {}  # dense convolutions that give the channels
        self.carriers: dict[Node, channels.Axes] = {}
        self.readers: dict[Node, None] = {}  # dense convolutions that sum over them
        self.wide: dict[Value, Value] = {}
        images = [convolution.inputs[0]]
        for image in images:
            for node in (image.producer, *image.uses):
                if node is not None and node.graph is self.graph:
                    images += [new for new in self._admit(node, image) if new not in images]

    def _admit(self, node: Node, image: Value) -> list[Value]:
        """Gives the images that this node ties to the region."""
        if channels.is_dense(node) and image.dtype == dtypes.FLOAT:
            if node.output is image:
                self.makers[node] = channels.made(node)
            else:
                self.readers[node] = None
            return []
        axes = channels.carried(node)
        tied = [node.output, *(node.inputs[place] for place in axes)] if axes else []
        if not axes or image not in tied:
            return []
        self.carriers[node] = axes
        return [value for value in tied if value.tensor is None]

    def padded(self, build: Builder) -> Mapping[Value, Value]:
        inner = self.makers | self.carriers
        replaced = {}
        for node in sorted(inner | self.readers, key=lambda node: node.position):
            old = node.output
            if node not in inner:
                replaced[old] = self._reading(build, node, {})
                continue
            new = self._widened(build, old)
            if any(user not in self.carriers and user not in self.readers for user in old.uses):
                build.position = _position(new)
                replaced[old] = build.Slice(new, starts=[0], ends=[self.count], axes=[1])
        return replaced

    def _widened(self, build: Builder, image: Value) -> Value:
        if image in self.wide:
            return self.wide[image]
        node = image.producer
        if node in self.makers and node in self.readers:
            new = self._reading(build, node, self.makers[node])
        elif node is not None and (axes := self.makers.get(node) or self.carriers.get(node)):
            new = channels.for_channels(
                build, node, axes, self.picked, lambda given: self._widened(build, given)
            )
        else:
            build.position = _position(image)
            new = build.Gather(image, build.ints(self.picked), axis=1)
        self.wide[image] = new
        return new

    def _reading(self, build: Builder, node: Node, results: channels.Axes) -> Value:
        """The convolution on the wide input, and with a wide result if `results` has its axes."""
        arrays = {
            i: a for i, value in enumerate(node.inputs) if i and (a := value.array) is not None
        }
        axis = int(node.op == "Conv")
        shares = 1 / np.bincount(self.picked)[self.picked].astype(np.float32)
        shares = shares.reshape((-1,) + (1,) * (arrays[1].ndim - axis - 1))
        changed = {1: arrays[1].take(self.picked, axis) * shares}
        for place, result_axis in results.items():
            changed[place] = changed.get(place, arrays[place]).take(self.picked, result_axis)
        inputs = [self._widened(build, node.inputs[0]), *node.inputs[1:]]
        for place, array in changed.items():
            inputs[place] = build.constant(array, name=inputs[place].name)
        return build.like(node, inputs).output


def _position(value: Value) -> int:
    return 0 if value.producer is None else value.producer.position
