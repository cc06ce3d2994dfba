"""How long a runtime's kernels take: nanoseconds on one core, in float32."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

_ON_BYTES = {
    0.1: "HardSigmoid GlobalAveragePool Concat MaxPool",  # the last for each tap
    0.2: "Add Sum Slice Split Resize",
    0.39: "Mul",
    0.49: "HardSwish",
    0.55: "Sigmoid LeakyRelu",  # which are looked up in a table
}
_BY_OPERATOR = {op: time for time, ops in _ON_BYTES.items() for op in ops.split()}


class IntegerImages(NamedTuple):
    """For images of uint8, which run with their channels last. Each is for one element."""

    edge: float = 1  # from float or back to it, with the change of layout
    by_operator: Mapping[str, float] = _BY_OPERATOR
    block: int = 16  # output channels that a convolution computes together
    multiply_add: float = 0.0115
    depthwise_multiply_add: float = 0.055
    tap: float = 0.2  # to start each tap of a window
    result: float = 0.25  # to round a sum
    has_slow_kernels: bool = True  # for convolutions with groups, or with few or odd channels


class Tabular(NamedTuple):
    """For the operators of classical machine learning."""

    tree: float = 1  # to start on one, for each row
    split: float = 2.1
    true_side: float = 4.8  # more, since the false side is the next node
    mixed_splits: float = 1.35  # the slowdown where splits compare in several ways
    tracked_gaps: float = 1.1  # and where some send NaN to their true side
    leaf_weight: float = 3.5  # to add it to one of several scores
    look_up: float = 8  # of a category
    text: float = 6000  # to cut one into words
    weight: float = 0.03  # of a linear model, for each row
    kernel: float = 15  # between a row and a support vector, unless it is linear
    dictionary: float = 200  # to make one, and to hand it to Python
    entry: float = 110  # of a dictionary


@dataclass(frozen=True, kw_only=True)
class Speeds:
    """With its defaults, a runtime that has no slow case."""

    run: float = 10000  # to start a run, from Python
    node: float = 800  # to start a kernel
    element: float = 0.35  # to copy it, or to do simple arithmetic on it
    element_by_operator: Mapping[str, float] = field(default_factory=dict)
    nearest_element: float = 0.35  # of a Resize that only picks pixels
    quick_powers: frozenset[float] = frozenset()  # exponents that it takes by multiplying

    # Kernels go through a tensor in runs of neighbouring elements, and pay to start each run.
    broadcast_run: float = 0
    copy_run: float = 0
    strided_element: float = 0  # more, to reduce or normalize along an axis that is not the last

    multiply_add: float = 0.024
    integer_multiply_add: float = 0.0105  # of eight bits
    block_multiply_add: Mapping[int, float] = field(default_factory=lambda: {8: 0.036, 4: 0.018})
    zero_point: float = 0.14  # of a block, once for all rows
    weight_byte: float = 0.035  # to read it from memory, which is what a single row waits for
    packing: float = 0  # an element of a product's second operand, unless that is constant
    matrix: float = 0  # to start each product of a batch

    # A convolution runs on blocks of channels if it can, and else unfolds its input.
    blocked_ranks: frozenset[int] = frozenset()  # of the data
    channel_block: int = 1
    other_channel_blocks: tuple[int, ...] = ()  # on other processors
    channel_multiple: int = 1  # which the channels of a blocked convolution's input must be
    depthwise_multiply_add: float = 0.05  # in blocks
    blocks_at_once: int = 1  # of output channels, in one pass over the input
    least_blocks: float = 1  # a pass with fewer takes as long as one with so many
    unfolding: float = 0  # an element of a window
    few_channels_slowdown: float = 1  # with less than a block of inputs
    strided_unfolding: float = 0  # more, where the windows skip elements
    unfolded_slowdown: float = 1  # of the product that follows

    # These can run in blocks too. Between them and any other operator, an image is reordered.
    blocked_operators: frozenset[str] = frozenset()
    blocked_element_by_operator: Mapping[str, float] = field(default_factory=dict)  # if it differs
    reorder: float = 0  # an element
    convolution_activations: frozenset[str] = frozenset()  # that it applies on the way out
    fused_share: float = 1  # of the time that such an activation, or an Add, would take alone

    integer_images: IntegerImages = field(default_factory=IntegerImages)
    tabular: Tabular = field(default_factory=Tabular)

    def with_block(self, channels: int) -> Self:
        """On a processor that is known to have blocks of so many channels."""
        least = self.least_blocks * self.channel_block / channels  # as many channels as before
        return replace(self, channel_block=channels, least_blocks=least, other_channel_blocks=())

    def has_blocks_for(self, outputs: int, inputs: int, groups: int) -> bool:
        """Whether a convolution's channels suit the blocks. `inputs` are those of one group."""
        if groups <= 1:
            return inputs < self.channel_block or inputs % self.channel_multiple == 0
        if inputs == 1 and outputs == groups:
            return outputs % self.channel_multiple == 0
        return inputs % self.channel_block == outputs // groups % self.channel_block == 0

    def channels_paid_for(self, outputs: int) -> float:
        passes, rest = divmod(-(-outputs // self.channel_block), self.blocks_at_once)
        blocks = passes * self.blocks_at_once + (rest and max(rest, self.least_blocks))
        return blocks * self.channel_block
