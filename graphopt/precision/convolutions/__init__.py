"""Quantizes convolutions, and keeps the images between them in integers."""

from collections.abc import Sequence
from typing import Any

from graphopt.ir.rewriter import Rewriter
from graphopt.passes.save_work.upsampled_convolutions import convolve_rows_before_resize
from graphopt.precision import products
from graphopt.precision.convolutions.applying import apply_forms
from graphopt.precision.convolutions.layer import Convolution, ConvolutionForm, find_layers, settle
from graphopt.precision.layer import Calibration, Kind


def _apply(
    rewriter: Rewriter, chosen: Sequence[tuple[Convolution, Any]], calibration: Calibration
) -> None:
    """A form that is not of this kind is that of a product."""
    own = [(layer, form if isinstance(form, ConvolutionForm) else None) for layer, form in chosen]
    others = [
        (layer.as_product, None if isinstance(form, ConvolutionForm) else form)
        for layer, form in chosen
    ]
    apply_forms(rewriter, own, calibration)
    products.KIND.apply(rewriter, others, calibration)


KIND = Kind(find_layers, _apply, settle)

# They cut a layer into parts that are faster in float, but not worth running in integers.
RULES_FOR_FLOAT_ONLY = (convolve_rows_before_resize.name,)
