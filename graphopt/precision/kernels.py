"""Asks a target what it runs a form with. `spellings` writes each answer."""

from dataclasses import replace
from enum import Enum

from graphopt.ir import forms
from graphopt.ir.graph import Node
from graphopt.ir.target import Target
from graphopt.precision.forms import BLOCK, INTEGER, ProductForm, Scheme
from graphopt.precision.methods.rounding import EIGHT_BITS, UNSATURATED, UNSATURATED_PAIRS, Grid

INTEGER_OPSET, SCALES_BY_AXIS_OPSET, INT4_OPSET = 11, 13, 21


class Kernel(Enum):
    INTEGERS = "MatMulInteger"
    SCALED_INTEGERS = "com.microsoft.MatMulIntegerToFloat"
    PAIRS = "MatMul"  # with both operands from a DequantizeLinear
    BLOCKS = "com.microsoft.MatMulNBits"
    LSTM = "com.microsoft.DynamicQuantizeLSTM"
    # These two widen the weights of a product in float.
    CAST = "Cast"
    DEQUANTIZE = "DequantizeLinear"


def product_kernel(scheme: Scheme, target: Target, opset: int) -> Kernel | None:
    """None if the target can't run the scheme."""
    if scheme is Scheme.STORED:
        if target.computes_constants:  # if not, a Cast would be folded back into floats
            return Kernel.CAST
        return Kernel.DEQUANTIZE if opset >= SCALES_BY_AXIS_OPSET else None
    if opset < INTEGER_OPSET:
        return None
    if scheme in INTEGER and target.wants_pairs:
        is_fused = scheme is not Scheme.DYNAMIC and opset >= SCALES_BY_AXIS_OPSET
        return Kernel.PAIRS if is_fused else None
    if scheme in INTEGER:
        rounding = "DynamicQuantizeLinear" if scheme is Scheme.DYNAMIC else "QuantizeLinear"
        if not target.takes([rounding, "MatMulInteger"], opset):
            return None
        scales = target.offers(Kernel.SCALED_INTEGERS.value)
        return Kernel.SCALED_INTEGERS if scales else Kernel.INTEGERS
    if target.offers(Kernel.BLOCKS.value):
        is_known = scheme is Scheme.BLOCKS_4 or target.takes([forms.EIGHT_BIT_BLOCKS], opset)
        return Kernel.BLOCKS if is_known else None
    has_int4 = opset >= INT4_OPSET and target.takes(["DequantizeLinear", forms.FOUR_BITS], opset)
    return Kernel.DEQUANTIZE if scheme is Scheme.BLOCKS_4 and has_int4 else None


def for_input(form: ProductForm, kernel: Kernel | None) -> ProductForm:
    """What is left to do in each run. Weights that are widened once take their gains back then."""
    preparation = form.preparation
    if kernel is not Kernel.CAST or preparation.block:
        return form
    return replace(form, preparation=replace(preparation, gains=None))


def needs_own_weights(scheme: Scheme, kernel: Kernel | None, target: Target) -> bool:
    """Unless such blocks serve one product of their own graph, every call widens them anew."""
    return scheme is Scheme.BLOCKS_4 and kernel is Kernel.DEQUANTIZE and not target.wants_pairs


def table_kernel(scheme: Scheme, target: Target, opset: int, is_tied: bool) -> Kernel | None:
    """A table's blocks are read from bytes, which only MatMulNBits can share with it."""
    kernel = product_kernel(scheme, target, opset)
    if scheme is Scheme.STORED or scheme in INTEGER:
        return kernel
    fits = kernel is Kernel.BLOCKS if is_tied else scheme is Scheme.BLOCKS_4
    can_read = opset >= INTEGER_OPSET and target.takes([forms.UNSIGNED_GATHER], opset)
    return Kernel.BLOCKS if fits and can_read else None


def weight_grid(scheme: Scheme, target: Target) -> Grid:
    if scheme in INTEGER:
        return UNSATURATED_PAIRS if target.pairs_neighbours else UNSATURATED
    if scheme is Scheme.BLOCKS_4:
        return Grid(-8, 7, BLOCK)
    return EIGHT_BITS if scheme is Scheme.STORED else EIGHT_BITS._replace(block=BLOCK)


def has_qlinear_conv(target: Target) -> bool:
    """Without a target, the result must also suit the runtimes that misread its scales."""
    return target.is_chosen and forms.SCALES_BY_CHANNEL not in target.missing_forms


def runs_in_integers(node: Node, target: Target, opset: int) -> bool:
    """Whether the target has all that this node of a region is written with."""
    if not has_qlinear_conv(target) and opset < SCALES_BY_AXIS_OPSET:
        return False
    if target.wants_pairs:  # it fuses the others by itself, and a ConvTranspose gains nothing
        return node.op == "Conv"
    needs: list[str | forms.Form] = ["QuantizeLinear", "DequantizeLinear"]
    more = {
        "Resize": [forms.INNER_TILE, forms.OPEN_ARGUMENT],
        "ConvTranspose": [forms.OPEN_ARGUMENT],
        "Slice": [forms.OF_BYTES],
    }
    return target.takes([*needs, *more.get(node.op, ())], opset)
