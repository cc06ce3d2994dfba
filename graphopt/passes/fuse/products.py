"""MatMul and Gemm, each in the form that takes fewer nodes."""

from graphopt.analysis.rounding import rounding_matters
from graphopt.ir import dtypes, facts
from graphopt.ir.builder import Builder
from graphopt.ir.graph import Node, Value
from graphopt.ir.rules import rule
from graphopt.ir.shapes.common import spreads_to
from graphopt.passes.matching import either_order, is_unscaled_product
from graphopt.passes.reshaping import viewed

_QUANTIZED = facts.ops_with(facts.Trait.DEQUANTIZES)


def _is_plain_product(node: Node) -> bool:
    """Of two float matrices. Runtimes have their own kernels for a MatMul of quantized ones."""
    matrices = all(value.rank == 2 and not value.made_by(*_QUANTIZED) for value in node.inputs[:2])
    return matrices and node.output.dtype in dtypes.FLOATS and node.input(2) is None


@rule("Add", since=7)
def fuse_gemm(node: Node, build: Builder) -> Value | None:
    """MatMul(a, b) + c -> Gemm(a, b, c)"""
    for result, bias in either_order(node):
        product = result.only_made_by("MatMul", "Gemm")
        if product is None or bias is result or not _is_plain_product(product):
            continue
        if rounding_matters(node.output, build):
            return None  # Gemm starts its sum from the bias
        # Gemm takes a bias of the result's own sizes or 1, and won't broadcast the product.
        if spreads_to(bias.shape, result.shape or ()):
            gemm = build.node("Gemm", [*product.inputs[:2], bias], product.attrs | {"beta": None})
            build.ancestors[gemm] = product
            return gemm.output
    return None


@rule("Gemm", "MatMul", since=11)
def absorb_transpose(node: Node, build: Builder) -> Value | None:
    """MatMul(Transpose(a), b) -> Gemm(a, b, transA=1)"""
    if node.op == "MatMul" and not _is_plain_product(node):
        return None
    for index, flag in enumerate(("transA", "transB")):
        transpose = node.inputs[index].only_made_by("Transpose")
        if transpose is not None and facts.permutation(transpose) == (1, 0):
            inputs = [*node.inputs[:index], transpose.inputs[0], *node.inputs[index + 1 :]]
            return build.node(
                "Gemm", inputs, node.attrs | {flag: 1 - node.attrs.get(flag, 0)}
            ).output
    return None


@rule(*facts.VIEWS)
def unflatten_product(node: Node, build: Builder) -> Value | None:
    """Reshape(Gemm(Reshape(x), w, b)) -> MatMul(x, w) + b, if the rows go back where they were."""
    product = node.inputs[0].only_made_by("Gemm", "MatMul")
    x = None if product is None else viewed(product.inputs[0])
    if product is None or x is None or not x.shape or not node.output.shape or (x.rank or 0) < 3:
        return None
    weight, bias = product.inputs[1], product.input(2)
    if not is_unscaled_product(product) or product.attrs.get("transB") or weight.rank != 2:
        return None
    inner, width = weight.shape or ()
    if x.shape[-1] != inner or node.output.shape != (*x.shape[:-1], width):
        return None
    if bias is not None and bias.shape not in ((), (width,), (1, width)):
        return None
    result = build.MatMul(x, weight)
    return build.if_fewer(node.output, result if bias is None else build.Add(result, bias))
