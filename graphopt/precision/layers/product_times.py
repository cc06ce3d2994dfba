"""Estimates the time of products in each form, for one run of the model."""

from collections.abc import Sequence
from dataclasses import replace

from graphopt.analysis.time import Estimate
from graphopt.ir.graph import Value
from graphopt.precision.forms import BLOCKS, ProductForm, Scheme
from graphopt.precision.kernels import Kernel, for_input
from graphopt.precision.layers.matrices import Matrix, Product
from graphopt.precision.methods.smoothing import Preparation

# How often each goes over its input, to find its range and to round it.
_PASSES = {Scheme.STORED: 0, Scheme.DYNAMIC: 2, Scheme.BY_TOKEN: 4}


def float_time(products: Sequence[Product], estimate: Estimate) -> float:
    nodes = (each for p in products for each in {p.node, p.result.producer} if each)
    return sum(map(estimate.overall, nodes))


def narrow_time(
    matrices: Sequence[Matrix], form: ProductForm, kernel: Kernel | None, estimate: Estimate
) -> float:
    products = [product for matrix in matrices for product in matrix.products]
    time, form = 0.0, for_input(form, kernel)
    for data, graph in dict.fromkeys((each.data, each.node.graph) for each in products):
        inside, left = estimate.inside(graph), _unfolded(form, data, products)
        time += estimate.runs(graph) * _input_time(left, kernel, inside, inside.count(data))
    if form.scheme is Scheme.STORED:
        return time + float_time(products, estimate)
    for matrix in matrices:
        for product in matrix.products:
            graph = product.node.graph
            once = _product_time(matrix, product, form, kernel, estimate.inside(graph))
            time += estimate.runs(graph) * once
    return time


def _product_time(
    matrix: Matrix, product: Product, form: ProductForm, kernel: Kernel | None, estimate: Estimate
) -> float:
    (inputs, outputs), bits = matrix.shape, form.bits if form.scheme in BLOCKS else 0
    rows = max(estimate.count(product.data) // inputs, 1)
    time = estimate.narrow_product(rows, inputs * outputs, form.bytes(inputs, outputs), bits)
    time += estimate.passes(_passes_after(form, kernel, product), rows * outputs)
    if form.fitted is not None and form.fitted.has_zeros:
        time += inputs // form.fitted.size * outputs * estimate.speeds.zero_point
    if product.is_of_pixels:  # its channels go last and back, and nothing is fused
        time += estimate.edge(product.data) + estimate.edge(product.result)
        time += estimate.passes(2, rows * (inputs + outputs))
    return time


def _unfolded(form: ProductForm, data: Value, products: Sequence[Product]) -> ProductForm:
    """Without the steps that go into the weights of a normalization that nothing else reads."""
    norm, preparation = data.made_by("LayerNormalization", "RMSNormalization"), form.preparation
    if norm is None or not {each.node for each in products}.issuperset(data.uses):
        return form
    if norm.op == "RMSNormalization" and preparation.centre is not None:  # it has no bias
        return form
    return replace(form, preparation=Preparation(block=preparation.block))


def _input_time(form: ProductForm, kernel: Kernel | None, estimate: Estimate, count: int) -> float:
    """To prepare and round so many numbers."""
    each = form.preparation
    passes = _PASSES.get(form.scheme, 1) + (each.centre is not None) + (each.gains is not None)
    mixing = 3 * estimate.speeds.node + count * each.block * estimate.speeds.multiply_add
    is_guarded = form.scheme is Scheme.BY_TOKEN and kernel is Kernel.INTEGERS  # against 0 / 0
    return (
        estimate.passes(passes, count)
        + mixing * bool(each.block)
        + is_guarded * estimate.speeds.node
    )


def _passes_after(form: ProductForm, kernel: Kernel | None, product: Product) -> float:
    """Over the result: to write it, to cast and scale it, to scale its rows, and to add a bias."""
    is_one_kernel = (
        kernel in (Kernel.SCALED_INTEGERS, Kernel.PAIRS) or form.scheme is Scheme.DYNAMIC
    )
    by_token = form.scheme is Scheme.BY_TOKEN
    passes = 1.0 + 2 * (kernel is Kernel.INTEGERS and not is_one_kernel)
    passes += by_token * (0.6 if is_one_kernel else 1)  # that kernel scales its rows in place
    if product.bias is None and form.preparation.centre is None:
        return passes
    return passes + (0.3 if is_one_kernel and not by_token else 1)  # a guess for a fused bias
