"""The kinds of layer that can be narrowed."""

from collections.abc import Sequence

from graphopt.ir.graph import Model
from graphopt.ir.rewriter import Rewriter
from graphopt.metadata.dtypes import record_dtype
from graphopt.options import QUANTIZED_BITS
from graphopt.passes.genai.packing import pack_projections
from graphopt.precision.guards import drop_nan_guard
from graphopt.precision.layer import Calibration, Kind, Layer, Offer, Study
from graphopt.precision.layers import lstm, products, shared_filters, stretches
from graphopt.precision.spellings.convolutions import write_convolutions
from graphopt.precision.spellings.products import write_products
from graphopt.precision.spellings.stacks import write_stacks

PRODUCTS = Kind(products.find_layers, write_products)
CONVOLUTIONS = Kind(shared_filters.find_layers, write_convolutions, shared_filters.settle)
STACKS = Kind(lstm.find_layers, write_stacks)
STRETCHES = Kind(stretches.find_layers, stretches.write_halves)


class Kinds:
    """Those of one `--dtype`. Each sequence has an item for each of `find_layers`."""

    def __init__(self, dtype: str) -> None:
        self.dtype = dtype
        self._kinds = (PRODUCTS, CONVOLUTIONS, STACKS) if dtype in QUANTIZED_BITS else (STRETCHES,)

    def find_layers(self, model: Model) -> list[Layer]:
        return [layer for kind in self._kinds for layer in kind.find(model)]

    def settle(
        self, model: Model, studies: Sequence[Study], offers: Sequence[Offer], given: Calibration
    ) -> list[Offer]:
        pairs, settled = zip(studies, offers, strict=True), []
        for kind in self._kinds:
            chosen = [(layer, *next(pairs)) for layer in kind.find(model)]
            settled += kind.settle(chosen, given) if kind.settle else [each for *_, each in chosen]
        return settled

    def apply(self, rewriter: Rewriter, offers: Sequence[Offer], given: Calibration) -> None:
        forms = (offer.form for offer in offers)
        found = [kind.find(rewriter.model) for kind in self._kinds]
        for kind, layers in zip(self._kinds, found, strict=True):
            kind.apply(rewriter, [(layer, next(forms)) for layer in layers], given)
        record_dtype(rewriter, self.dtype)
        if self.dtype in QUANTIZED_BITS:
            rewriter.apply([drop_nan_guard, pack_projections])
