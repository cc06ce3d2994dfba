"""Gives the convolutions their forms."""

from collections.abc import Sequence

from graphopt.ir import dtypes
from graphopt.ir.builder import Builder
from graphopt.ir.graph import Node, Value
from graphopt.ir.rewriter import Rewriter
from graphopt.precision.convolutions.images import seen_of
from graphopt.precision.convolutions.layer import Convolution, Form
from graphopt.precision.convolutions.ranges import Ranges, calibrated
from graphopt.precision.convolutions.regions import fastest_region
from graphopt.precision.convolutions.roles import Roles, find_roles
from graphopt.precision.convolutions.spelling import Spelling
from graphopt.precision.convolutions.weights import Filters, corrected_bias, for_storage
from graphopt.precision.layer import Workshop


def apply_forms(
    rewriter: Rewriter, chosen: Sequence[tuple[Convolution, Form | None]], shop: Workshop
) -> None:
    if in_integers := {layer.node for layer, form in chosen if form is Form.INTEGERS}:
        roles = calibrated(find_roles(rewriter.model), shop)
        _write_region(
            rewriter, fastest_region(roles, shop.workloads[-1], in_integers, in_integers), shop
        )
    widened: dict[tuple[Value, int], Value] = {}
    for node in (layer.node for layer, form in chosen if form is Form.STORED):
        with rewriter.edit("store_in_eight_bits", node) as build:
            rewriter.set_inputs(node, [node.inputs[0], *_stored(node, build, shop, widened)])


def _stored(
    node: Node, build: Builder, shop: Workshop, widened: dict[tuple[Value, int], Value]
) -> list[Value]:
    """A runtime computes the weight once, as it loads the model."""
    filters, weight, bias = Filters.of(node), node.inputs[1], node.inputs[2:]
    (rounded, columns), given = for_storage(filters), seen_of(node.inputs[0], shop)
    assert weight.tensor is not None
    if (key := (weight, id(node.graph))) not in widened:
        shape = weight.tensor.shape
        levels = build.constant(rounded.levels.reshape(shape), name=weight.name)
        taps = [1] * (len(shape) - 2)
        numbers = build.Mul(
            build.Cast(levels, to=dtypes.FLOAT), rounded.scales.reshape(-1, 1, *taps)
        )
        widened[key] = build.Mul(numbers, columns.reshape(1, -1, *taps))
    if node.op == "Conv" and given is not None:
        bias = [
            build.constant(
                corrected_bias(filters, rounded.widened() * columns, given),
                name=f"{weight.name}.bias",
            )
        ]
    return [widened[key], *bias]


def _write_region(rewriter: Rewriter, region: Roles, shop: Workshop) -> None:
    with rewriter.edit("compute_in_integers", next(iter(region))) as build:
        spell = Spelling(build, Ranges(region, shop))
        for node, role in region.items():
            spell.add(node, role)
        spelled = {image.producer for image in spell.made}
        for image, levels in spell.made.items():
            if users := [user for user in image.uses if user not in spelled]:
                build.position = image.producer.position if image.producer else 0
                is_apart = any(_lies_between(user, spell) for user in users)
                rewriter.replace(image, spell.floats(levels, is_apart))
    # Rules that look at one node would take apart what the runtime makes one kernel of.
    for node in build.nodes:
        if node.alive and node.op in ("QuantizeLinear", "DequantizeLinear", "Transpose"):
            node.output.pinned = node.inputs[0].pinned = True


def _lies_between(node: Node, spell: Spelling) -> bool:
    """onnxruntime rounds the weights of a layer whose input and result are both quantized."""
    if node.op not in ("Conv", "ConvTranspose"):
        return False
    after = [user.output for user in node.output.uses if user.op in ("Relu", "Clip")]
    return any(image in spell.entered for image in (node.output, *after))
