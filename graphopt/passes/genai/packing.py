"""One quantized product gives the queries, keys and values, which saves time on each token."""

from collections.abc import Sequence

from graphopt.ir.builder import Builder
from graphopt.ir.graph import Node, Value
from graphopt.ir.rules import rule
from graphopt.passes.genai.attention import GROUPED_ATTENTION


@rule(GROUPED_ATTENTION)
def pack_projections(node: Node, build: Builder) -> Sequence[Value] | None:
    """MatMulNBits has its outputs along the first axis of its weights, scales and zero points."""
    if not build.target.generates or None in (node.input(1), node.input(2)):
        return None
    results, biases = node.inputs[:3], []
    adds = [add for each in results if (add := each.only_made_by("Add"))]
    if len(adds) == len(results):
        results, biases = ([add.inputs[place] for add in adds] for place in (0, 1))
    products = [each for v in results if (each := v.only_made_by("com.microsoft.MatMulNBits"))]
    if len(products) != len(results) or not _are_alike(products):
        return None
    sizes = [each.attrs["N"] for each in products]
    if biases and [bias.shape for bias in biases] != [(size,) for size in sizes]:
        return None
    data, *stored = zip(*(each.inputs for each in products), strict=True)
    joined = [build.Concat(*parts, axis=0) for parts in stored]
    packed = build.like(products[0], [data[0], *joined], N=sum(sizes)).output
    packed = build.Add(packed, build.Concat(*biases, axis=0)) if biases else packed
    return build.like(node, [packed, None, None, *node.inputs[3:]]).outputs


def _are_alike(products: Sequence[Node]) -> bool:
    first = products[0]
    return all(
        each.inputs[0] is first.inputs[0]
        and {**each.attrs, "N": 0} == {**first.attrs, "N": 0}
        and len(each.inputs) == len(first.inputs) <= 4
        and [v.dtype for v in each.inputs] == [v.dtype for v in first.inputs]
        for each in products
    )
