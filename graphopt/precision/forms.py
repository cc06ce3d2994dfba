"""The forms that a layer can take: how its numbers are rounded, however a target spells that."""

from dataclasses import dataclass
from enum import Enum

from graphopt.precision.methods.blocks import Blocks
from graphopt.precision.methods.smoothing import PLAIN, Preparation

BLOCK = 32
# Fewer, as a classifier's head sees, don't show how far new inputs will reach.
ROWS_FOR_A_RANGE = 128
# By bits, the error that a form may have for any one raw input that was never measured.
MOST_UNMEASURED_ERROR = {8: 0.05, 4: 0.25}


class Scheme(Enum):
    STATIC = "static int8"
    DYNAMIC = "dynamic int8"  # one range for the whole input, so only for a single row
    BY_TOKEN = "int8 by token"
    BLOCKS_4 = "4-bit blocks"
    BLOCKS_8 = "8-bit blocks"
    STORED = "8-bit weights"  # which the runtime widens as it loads them


INTEGER = (Scheme.STATIC, Scheme.DYNAMIC, Scheme.BY_TOKEN)
BLOCKS = (Scheme.BLOCKS_4, Scheme.BLOCKS_8)


@dataclass(frozen=True)
class ProductForm:
    scheme: Scheme
    preparation: Preparation = PLAIN
    limits: tuple[float, float] = (0, 0)  # of the input, for the static scheme
    rounds_input: bool = True  # for blocks; if not, they are multiplied in float
    fitted: Blocks | None = None  # for blocks that are fitted to calibration, and stored compactly

    @property
    def bits(self) -> int:
        return 4 if self.scheme is Scheme.BLOCKS_4 else 8

    @property
    def label(self) -> str:
        return (
            self.scheme.value + (self.fitted.label if self.fitted else "") + self.preparation.label
        )

    def bytes(self, inputs: int, outputs: int) -> int:
        if self.fitted is not None:
            return outputs * self.fitted.bytes(inputs, self.bits)
        scales = inputs // BLOCK if self.scheme in BLOCKS else 1
        return outputs * (inputs * self.bits // 8 + 4 * scales)


@dataclass(frozen=True)
class LstmForm:
    """In integers, with this range for its input, and that from -1 to 1 for its state."""

    low: float
    high: float


class ConvolutionForm(Enum):
    INTEGERS = "static int8"
    GATED_BY_CHANNEL = "static int8 with a gate by channel"
    STORED = "8-bit weights"


IN_INTEGERS = (ConvolutionForm.INTEGERS, ConvolutionForm.GATED_BY_CHANNEL)
