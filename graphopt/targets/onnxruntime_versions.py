"""What the older versions of onnxruntime lack, against the newest."""

from dataclasses import replace

from graphopt.ir import forms
from graphopt.ir.target import Quirk, Target
from graphopt.targets.onnxruntime import ONNXRUNTIME

# From each minor version on: the newest opset, IR version, and opset of ai.onnx.ml.
_LOADS = {
    12: (17, 8, 3),
    14: (18, 8, 3),
    15: (19, 9, 3),
    17: (20, 9, 4),
    18: (21, 10, 5),
    21: (22, 10, 5),
    23: (23, 11, 5),
    24: (25, 13, 5),
    25: (26, 13, 5),
}
_FIRST_KERNEL = {"DeformConv": 25, "TensorScatter": 25}
# The opset at which a kernel ended, and the version that has it there again.
_GAPS = {"QLinearMatMul": (21, 20), "LpNormalization": (22, 25), "QuantizeLinear": (23, 24)}
# The version from which it takes each form.
_FIRST_WITH_FORM = {
    forms.FOUR_BITS: 19,
    forms.EIGHT_BIT_BLOCKS: 22,
    forms.GROUPED_HEADS: 24,  # 1.23.0 pairs them wrongly
    forms.GROUPED_HEADS_WITH_MASKS: 25,
}
_FIRST_WITH_OWN_OPERATORS = 17
# The version that mended each quirk.
_MENDED = {Quirk.ATTENTION_SPOILS_MASKED_ROWS: 28, Quirk.MISHANDLES_EMPTY_INPUTS: 32}


def _older(minor: int) -> Target:
    opset, ir, ml = _LOADS[max(first for first in _LOADS if first <= minor)]
    missing = {op for op, first in _FIRST_KERNEL.items() if minor < first}
    gaps = {op: end for op, (end, mended) in _GAPS.items() if minor < mended}
    own = ONNXRUNTIME.own_operators if minor >= _FIRST_WITH_OWN_OPERATORS else frozenset()
    return replace(
        ONNXRUNTIME,
        version=f"1.{minor}",
        newest_opset=opset,
        newest_ir=ir,
        newest_of_domain={"ai.onnx.ml": ml},
        missing_operators=ONNXRUNTIME.missing_operators | missing,
        missing_forms=tuple(form for form, first in _FIRST_WITH_FORM.items() if minor < first),
        kernels_end={**ONNXRUNTIME.kernels_end, **gaps},
        quirks=ONNXRUNTIME.quirks | {quirk for quirk, mended in _MENDED.items() if minor < mended},
        own_operators=own,
        worth_an_opset={},  # their fused kernels were not timed
    )


_NEWEST = int(ONNXRUNTIME.version.removeprefix("1."))
VERSIONS = {each.version: each for each in (*map(_older, range(min(_LOADS), _NEWEST)), ONNXRUNTIME)}


def with_flawed_attention(opset: int) -> list[Target]:
    """The versions that load this opset, and get some forms of its Attention wrong."""
    flawed = (VERSIONS["1.23"], VERSIONS["1.24"])
    return [each for each in flawed if flawed[0].newest_opset <= opset <= each.newest_opset]
