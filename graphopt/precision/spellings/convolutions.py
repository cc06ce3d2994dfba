"""Gives the convolutions their forms."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from graphopt.ir import dtypes
from graphopt.ir.builder import Builder
from graphopt.ir.graph import Node, Value
from graphopt.ir.rewriter import Rewriter
from graphopt.ir.tensor import Array
from graphopt.precision.forms import IN_INTEGERS, ConvolutionForm, ProductForm
from graphopt.precision.layer import Calibration
from graphopt.precision.layers.convolutions import Convolution, calibrated, given_to
from graphopt.precision.methods.filters import Filters, corrected_bias, for_storage
from graphopt.precision.methods.ranges import Ranges
from graphopt.precision.regions.fastest import fastest_region
from graphopt.precision.regions.roles import LAYERS, images_of
from graphopt.precision.spellings.levels import Spelling
from graphopt.precision.spellings.operators import SPELLINGS
from graphopt.precision.spellings.pairs import write_pairs
from graphopt.precision.spellings.products import write_products


def write_convolutions(
    rewriter: Rewriter, chosen: Sequence[tuple[Convolution, Any]], calibration: Calibration
) -> None:
    layers = {layer.node for layer, form in chosen if form in IN_INTEGERS}
    even = {layer.node.output for layer, form in chosen if form is ConvolutionForm.INTEGERS}
    networks = dict.fromkeys(layer.network for layer, _ in chosen if layer.node in layers)
    # Subgraphs come first, since the regions around them replace the images that they read.
    for network in reversed(networks):
        roles = calibrated(network.roles, calibration)
        region = fastest_region(roles, calibration.workloads[-1], layers, layers)
        _write_integers(rewriter, Ranges(region, calibration, even))
    widened: dict[Value, Value] = {}
    for node in (layer.node for layer, form in chosen if form is ConvolutionForm.STORED):
        with rewriter.edit("store_in_eight_bits", node) as build:
            rewriter.set_inputs(node, [node.inputs[0], *_stored(node, build, calibration, widened)])
    products = [
        (layer.as_product, form if isinstance(form, ProductForm) else None)
        for layer, form in chosen
        if layer.as_product
    ]
    write_products(rewriter, products, calibration)


def _stored(
    node: Node, build: Builder, calibration: Calibration, widened: dict[Value, Value]
) -> list[Value]:
    """A runtime computes the weight once, as it loads the model."""
    filters, weight, bias = Filters.of(node), node.inputs[1], node.inputs[2:]
    (rounded, columns), given = for_storage(filters), given_to(node, calibration)
    if weight not in widened:
        build.graph = weight.graph  # so that branches still share it
        levels, *factors = (_laid_out(each, node) for each in (*rounded, columns))
        numbers = build.Cast(build.constant(levels, name=weight.name), to=dtypes.FLOAT)
        widened[weight], build.graph = reduce(build.Mul, factors, numbers), node.graph
    if node.op == "Conv" and given is not None:
        bias = [
            build.constant(
                corrected_bias(filters, rounded.widened() * columns, given),
                name=f"{weight.name}.bias",
            )
        ]
    return [widened[weight], *bias]


def _laid_out(numbers: Array, layer: Node) -> Array:
    """From the shape of filters, to one that broadcasts against the layer's weight."""
    groups, weight = layer.attrs.get("group", 1), layer.inputs[1].tensor
    assert weight is not None
    numbers = numbers if layer.op == "Conv" else numbers.swapaxes(1, 2)
    if numbers.shape[:2] != (1, 1):
        numbers = np.broadcast_to(numbers, (groups, weight.shape[0] // groups, *numbers.shape[2:]))
    taps = weight.shape[2:] if numbers.shape[3] > 1 else [1] * (len(weight.shape) - 2)
    return np.ascontiguousarray(numbers.reshape(-1, numbers.shape[2], *taps))


def _write_integers(rewriter: Rewriter, ranges: Ranges) -> None:
    write = write_pairs if rewriter.target.wants_pairs else _write_region
    with rewriter.edit("compute_in_integers", next(iter(ranges.region))) as build:
        write(rewriter, Spelling(build, ranges))
    # Rules that look at one node would take apart what the runtime makes one kernel of.
    for node in build.nodes:
        if node.alive and node.op in ("QuantizeLinear", "DequantizeLinear", "Transpose"):
            node.output.pinned = node.inputs[0].pinned = True


def _write_region(rewriter: Rewriter, spell: Spelling) -> None:
    build = spell.build
    for node, role in spell.ranges.region.items():
        build.position = node.position
        results = SPELLINGS[role](spell, node, *map(spell.levels, images_of(node, role)))
        spell.made |= zip(node.outputs, results, strict=False)
    spelled = {image.producer for image in spell.made}
    for image, levels in spell.made.items():
        if users := [user for user in image.uses if user not in spelled]:
            build.position = image.producer.position if image.producer else 0
            is_apart = any(_lies_between(user, spell) for user in users)
            rewriter.replace(image, spell.floats(levels, is_apart))


def _lies_between(node: Node, spell: Spelling) -> bool:
    """onnxruntime rounds the weights of a layer whose input and result are both quantized."""
    if node.op not in LAYERS:
        return False
    after = [user.output for user in node.output.uses if user.op in ("Relu", "Clip")]
    return any(image in spell.entered for image in (node.output, *after))
