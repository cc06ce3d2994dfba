"""The forms that a product or a table can take, and what each costs."""

from dataclasses import dataclass
from enum import Enum

from graphopt.ir.speeds import Speeds
from graphopt.precision.methods.rounding import EIGHT_BITS, UNSATURATED_PAIRS, Grid
from graphopt.precision.methods.smoothing import PLAIN, Preparation

BLOCK = 32


class Method(Enum):
    STATIC = "static int8"
    DYNAMIC = "dynamic int8"
    BY_TOKEN = "int8 by token"
    BLOCKS_4 = "4-bit blocks"
    BLOCKS_8 = "8-bit blocks"
    STORED = "8-bit weights"  # which the runtime widens as it loads them


INTEGER = (Method.STATIC, Method.DYNAMIC, Method.BY_TOKEN)
BLOCKS = (Method.BLOCKS_4, Method.BLOCKS_8)
GRIDS = {
    **dict.fromkeys(INTEGER, UNSATURATED_PAIRS),
    Method.BLOCKS_4: Grid(-8, 7, BLOCK, (1, 0.93, 0.86)),
    Method.BLOCKS_8: Grid(-127, 127, BLOCK),
    Method.STORED: EIGHT_BITS,
}
# How often each goes over its input and over its result, outside the product itself.
_PASSES = {
    Method.STATIC: (1, 0),
    Method.DYNAMIC: (2, 0),
    Method.BY_TOKEN: (4, 1),
    Method.BLOCKS_4: (1, 0),
    Method.BLOCKS_8: (1, 0),
}


@dataclass(frozen=True)
class ProductForm:
    method: Method
    preparation: Preparation = PLAIN
    is_fused: bool = False  # the target's own operator scales the integer product
    limits: tuple[float, float] = (0, 0)  # of the input, for the static method

    @property
    def bits(self) -> int:
        return 4 if self.method is Method.BLOCKS_4 else 8

    @property
    def label(self) -> str:
        return self.method.value + self.preparation.label

    def bytes(self, inputs: int, outputs: int) -> int:
        scales = inputs // (GRIDS[self.method].block or inputs)
        return outputs * (inputs * self.bits // 8 + 4 * scales)

    def input_time(self, speeds: Speeds, count: int) -> float:
        """To prepare and round so many numbers."""
        each = self.preparation
        passes = _PASSES[self.method][0] + (each.centre is not None) + (each.gains is not None)
        mixing = each.block and 3 * speeds.node + count * (each.block * speeds.multiply_add)
        return passes * _one_pass(speeds, count) + mixing

    def product_time(
        self, speeds: Speeds, rows: int, shape: tuple[int, int], has_bias: bool
    ) -> float:
        inputs, outputs = shape
        passes: float = _PASSES[self.method][1] + 1
        is_one_kernel = self.is_fused or self.method is Method.DYNAMIC
        passes += 0 if is_one_kernel or self.method in BLOCKS else 2  # to cast and to scale
        if has_bias or self.preparation.centre is not None:
            passes += 0.3 if is_one_kernel and self.method is not Method.BY_TOKEN else 1
        rate = speeds.integer_multiply_add
        if self.method in BLOCKS:
            rate = speeds.block_multiply_add[self.bits]
        # Much of a single row's arithmetic is done while the weights are on their way.
        work = (rows - 0.5) * inputs * outputs * rate
        reading = self.bytes(inputs, outputs) * speeds.weight_byte
        return work + reading + passes * _one_pass(speeds, rows * outputs)


def _one_pass(speeds: Speeds, count: int) -> float:
    """Over numbers that are still in the cache."""
    return speeds.node + count * speeds.element / 2
