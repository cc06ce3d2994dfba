"""The kinds of layer that can be quantized."""

from collections.abc import Sequence

from graphopt.ir.graph import Model
from graphopt.ir.rewriter import Rewriter
from graphopt.precision.layer import Calibration, Kind, Layer, Offer, Study
from graphopt.precision.layers import convolutions, products
from graphopt.precision.spellings.convolutions import write_convolutions
from graphopt.precision.spellings.products import write_products

PRODUCTS = Kind(products.find_layers, write_products)
CONVOLUTIONS = Kind(convolutions.find_layers, write_convolutions, convolutions.settle)
KINDS = (PRODUCTS, CONVOLUTIONS)


def find_layers(model: Model) -> list[Layer]:
    return [layer for kind in KINDS for layer in kind.find(model)]


def settle_offers(
    model: Model, studies: Sequence[Study], offers: Sequence[Offer], calibration: Calibration
) -> list[Offer]:
    """One study and one offer for each of `find_layers`."""
    pairs, settled = zip(studies, offers, strict=True), []
    for kind in KINDS:
        chosen = [(layer, *next(pairs)) for layer in kind.find(model)]
        settled += (
            kind.settle(chosen, calibration) if kind.settle else [offer for *_, offer in chosen]
        )
    return settled


def apply_offers(rewriter: Rewriter, offers: Sequence[Offer], calibration: Calibration) -> None:
    """One offer for each of `find_layers`."""
    forms = (offer.form for offer in offers)
    chosen = [[(layer, next(forms)) for layer in kind.find(rewriter.model)] for kind in KINDS]
    for kind, pairs in zip(KINDS, chosen, strict=True):
        kind.apply(rewriter, pairs, calibration)
