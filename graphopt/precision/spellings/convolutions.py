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
from graphopt.precision.layers.convolutions import calibrated, given_to
from graphopt.precision.layers.shared_filters import ConvolutionLayer
from graphopt.precision.methods.filters import Filters, Rounded, corrected_bias, for_storage
from graphopt.precision.methods.ranges import Ranges
from graphopt.precision.regions.fastest import fastest_region
from graphopt.precision.regions.roles import LAYERS, images_of, shares_weight
from graphopt.precision.spellings.levels import Spelling
from graphopt.precision.spellings.operators import SPELLINGS
from graphopt.precision.spellings.pairs import write_pairs
from graphopt.precision.spellings.products import write_products
from graphopt.precision.spellings.qlinear import sharing_key

_Shared = dict[tuple[Value, int], tuple[Value, Rounded]]


def write_convolutions(
    rewriter: Rewriter, chosen: Sequence[tuple[ConvolutionLayer, Any]], calibration: Calibration
) -> None:
    forms = {member: form for layer, form in chosen for member in layer.members}
    allowed = {member.node for member, form in forms.items() if form in IN_INTEGERS}
    required = {node for node in allowed if not shares_weight(node)}
    even = {each.node.output for each, form in forms.items() if form is ConvolutionForm.INTEGERS}
    stored = {each.node: None for each, form in forms.items() if isinstance(form, ConvolutionForm)}
    networks = dict.fromkeys(member.network for member in forms if member.node in allowed)
    shared = _Shared()
    # Subgraphs come first, since the regions around them replace the images that they read.
    for network in reversed(networks):
        roles = calibrated(network.roles, calibration)
        region = fastest_region(roles, calibration.workloads[-1], allowed, required)
        stored = {node: None for node in stored if node not in region}
        if region:
            shared |= _write_integers(rewriter, Ranges(region, calibration, even))
    widened: dict[Value, tuple[Value, Array]] = {}
    for node in stored if calibration.target.computes_constants else ():
        with rewriter.edit("store_in_eight_bits", node) as build:
            if (weight := node.inputs[1]) not in widened:
                widened[weight] = _widened(node, build, shared)
            value, numbers = widened[weight]
            rewriter.set_inputs(
                node, [node.inputs[0], value, *_bias(node, build, numbers, calibration)]
            )
    products = [
        (layer.as_product, form if isinstance(form, ProductForm) else None)
        for layer, form in chosen
        if layer.as_product
    ]
    write_products(rewriter, products, calibration)


def _widened(node: Node, build: Builder, shared: _Shared) -> tuple[Value, Array]:
    """The weight that a runtime computes once, as it loads the model, and its numbers."""
    build.graph = node.inputs[1].graph  # so that branches still share it
    if node.op == "Conv" and sharing_key(node) in shared:
        levels, rounded = shared[sharing_key(node)]
        factors = [_laid_out(rounded.scales, node)]
    else:
        rounded, columns = for_storage(Filters.of(node))
        levels = build.constant(_laid_out(rounded.levels, node), name=node.inputs[1].name)
        factors = [_laid_out(each, node) for each in (rounded.scales, columns)]
    value = reduce(build.Mul, factors, build.Cast(levels, to=dtypes.FLOAT))
    build.graph = node.graph
    return value, reduce(np.multiply, factors, np.asarray(levels.array))


def _bias(node: Node, build: Builder, widened: Array, calibration: Calibration) -> list[Value]:
    filters, given = Filters.of(node), given_to(node, calibration)
    if node.op != "Conv" or given is None:
        return node.inputs[2:]
    bias = corrected_bias(filters, widened.reshape(filters.weight.shape), given)
    return [build.constant(bias, name=f"{node.inputs[1].name}.bias")]


def _laid_out(numbers: Array, layer: Node) -> Array:
    """From the shape of filters, to one that broadcasts against the layer's weight."""
    groups, weight = layer.attrs.get("group", 1), layer.inputs[1].tensor
    assert weight is not None
    numbers = numbers if layer.op == "Conv" else numbers.swapaxes(1, 2)
    if numbers.shape[:2] != (1, 1):
        numbers = np.broadcast_to(numbers, (groups, weight.shape[0] // groups, *numbers.shape[2:]))
    taps = weight.shape[2:] if numbers.shape[3] > 1 else [1] * (len(weight.shape) - 2)
    return np.ascontiguousarray(numbers.reshape(-1, numbers.shape[2], *taps))


def _write_integers(rewriter: Rewriter, ranges: Ranges) -> _Shared:
    write = write_pairs if rewriter.target.wants_pairs else _write_region
    with rewriter.edit("compute_in_integers", next(iter(ranges.region))) as build:
        write(rewriter, spell := Spelling(build, ranges))
    # Rules that look at one node would take apart what the runtime makes one kernel of.
    for node in build.nodes:
        if node.alive and node.op in ("QuantizeLinear", "DequantizeLinear", "Transpose"):
            node.output.pinned = node.inputs[0].pinned = True
    return spell.shared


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
