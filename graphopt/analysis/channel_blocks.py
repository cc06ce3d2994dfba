"""Which images a runtime keeps in blocks of channels, and where it must reorder them.

Its convolutions and pools work on blocks. A few other operators can follow them there, and any
other one costs a reorder before it and another after it.
"""

from collections.abc import Callable, Collection, Mapping

from graphopt.analysis.resizes import is_plain_upsampling
from graphopt.analysis.sizes import typical_shape
from graphopt.ir import dims, dtypes
from graphopt.ir.graph import Node, Value
from graphopt.targets.speeds import Speeds

WINDOW_POOLS = ("MaxPool", "AveragePool")
GLOBAL_POOLS = ("GlobalAveragePool", "GlobalMaxPool")
_REACH = 64  # nodes; a longer chain of followers is taken to start at a convolution


def runs_in_blocks(convolution: Node, speeds: Speeds) -> bool:
    weight, groups = convolution.inputs[1], int(convolution.attrs.get("group", 1))
    shape = dims.static(weight.shape) if _is_known_at_load(weight) else None
    if shape is None or weight.dtype != dtypes.FLOAT or len(shape) not in speeds.blocked_ranks:
        return False
    return speeds.has_blocks_for(shape[0], shape[1], groups)


def _is_known_at_load(weight: Value, reach: int = 2) -> bool:
    """A constant, or a sum of constants, which a runtime folds before it lays them out."""
    total = weight.made_by("Add", "Sub") if reach else None
    if total is None:
        return weight.tensor is not None
    return all(_is_known_at_load(term, reach - 1) for term in total.inputs)


def has_few_channels(convolution: Node, speeds: Speeds) -> bool:
    """Less than a block, as in a photo. Those are read as they are."""
    channels = typical_shape(convolution.inputs[1])[1]
    return convolution.attrs.get("group", 1) == 1 and channels < speeds.channel_block


class Blocks:
    """The layouts in the graph as it would be without some nodes, and with some values replaced."""

    def __init__(
        self,
        speeds: Speeds,
        absent: Collection[Node] = (),
        replaced: Mapping[Value, Value] | None = None,
    ) -> None:
        self.speeds, self.absent, self.replaced = speeds, set(absent), replaced or {}
        self._forerunners: dict[Value, list[Value]] = {}
        for old, new in self.replaced.items():
            self._forerunners.setdefault(new, []).append(old)
        self._known: dict[Node, bool] = {}
        self._depth = 0

    def holds(self, value: Value) -> bool:
        """Whether the value is made in blocks."""
        maker = self.replaced.get(value, value).producer
        return maker is not None and self.runs(maker)

    def runs(self, node: Node) -> bool:
        """Whether the node gives its result in blocks."""
        if node not in self._known:
            self._depth += 1
            self._known[node] = self._is_candidate(node) and (
                self._depth > _REACH or _CONDITIONS.get(node.op, _follows)(self, node)
            )
            self._depth -= 1
        return self._known[node]

    def is_fused(self, node: Node) -> bool:
        """Whether the convolution before the node does its work, on the way out."""
        if node.op == "Add":
            return self.runs(node) and any(self._feeder(v, "Conv") for v in node.inputs)
        if node.op in ("Mul", "HardSigmoid") and any(map(self._feeds_hard_swish, node.inputs)):
            return True
        if node.op not in self.speeds.convolution_activations:
            return False
        feeder = self._feeder(node.inputs[0], "Conv", "Add")
        if feeder is None or feeder.op == "Conv":
            return feeder is not None
        return node.op in self.speeds.blocked_operators and self.is_fused(feeder)

    def is_reordered(self, value: Value) -> bool:
        """Whether some user needs the value in the other layout."""
        if value.tensor is not None or value in self.replaced or value.producer in self.absent:
            return False
        return any(self._reads_blocks(user) != self.holds(value) for user in self._users(value))

    def _reads_blocks(self, node: Node) -> bool:
        return self.runs(node) and not (node.op == "Conv" and has_few_channels(node, self.speeds))

    def _users(self, value: Value) -> list[Node]:
        values = (value, *self._forerunners.get(value, ()))
        return [user for each in values for user in each.uses if user not in self.absent]

    def _feeder(self, value: Value, *ops: str) -> Node | None:
        value = self.replaced.get(value, value)
        return value.made_by(*ops) if self.holds(value) and len(self._users(value)) == 1 else None

    def _feeds_hard_swish(self, value: Value) -> bool:
        """Whether it is a convolution's result, used only in x * HardSigmoid(x)."""
        value = self.replaced.get(value, value)
        if "HardSwish" not in self.speeds.convolution_activations or not value.made_by("Conv"):
            return False
        users = sorted(user.op for user in self._users(value))
        return users == ["HardSigmoid", "Mul"] and self.holds(value)

    def _is_candidate(self, node: Node) -> bool:
        speeds = self.speeds
        known = node.op in speeds.blocked_operators or node.op in speeds.convolution_activations
        if not known or node.suspect or len(node.outputs) != 1:
            return False
        return node.output.dtype == dtypes.FLOAT and node.output.rank in speeds.blocked_ranks


def _follows(blocks: Blocks, node: Node) -> bool:
    if node.op in blocks.speeds.blocked_operators:
        return blocks.holds(node.inputs[0])
    return blocks.is_fused(node)


def _fills_blocks(blocks: Blocks, value: Value) -> bool:
    channels = (value.shape or ())[1:2]
    return any(isinstance(n, int) and n % blocks.speeds.channel_block == 0 for n in channels)


def _adds(blocks: Blocks, node: Node) -> bool:
    return all(map(blocks.holds, node.inputs))


def _multiplies(blocks: Blocks, node: Node) -> bool:
    """Images of one shape, or an image by a constant for each channel."""
    a, b = sorted(node.inputs, key=lambda value: value.tensor is not None)
    if b.tensor is None:
        return a.shape == b.shape and _adds(blocks, node)
    by_channel = b.tensor.shape[-3:] == (b.tensor.size, 1, 1) and b.tensor.size > 1
    return by_channel and blocks.holds(a)


def _joins(blocks: Blocks, node: Node) -> bool:
    whole = all(_fills_blocks(blocks, value) for value in node.inputs)
    return node.attrs.get("axis") == 1 and whole and _adds(blocks, node)


def _pools(blocks: Blocks, node: Node) -> bool:
    data = node.inputs[0]
    return _fills_blocks(blocks, data) and (node.op in WINDOW_POOLS or blocks.holds(data))


def _upsamples(blocks: Blocks, node: Node) -> bool:
    return is_plain_upsampling(node) and _follows(blocks, node)


_CONDITIONS: dict[str, Callable[[Blocks, Node], bool]] = {
    "Conv": lambda blocks, node: runs_in_blocks(node, blocks.speeds),
    "Mul": _multiplies,
    "Concat": _joins,
    **dict.fromkeys(("Add", "Sum"), _adds),
    **dict.fromkeys((*WINDOW_POOLS, *GLOBAL_POOLS), _pools),
    **dict.fromkeys(("Resize", "Upsample"), _upsamples),
}
