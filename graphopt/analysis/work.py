"""How many multiply-adds a layer takes."""

import math

from graphopt.analysis.sizes import Assumed, typical_shape
from graphopt.ir import facts
from graphopt.ir.facts import Trait
from graphopt.ir.graph import Node

Sizes = tuple[int, ...]

# The places of the data and the weight. The integer forms count as the float ones do.
_PRODUCTS = {"MatMul": 1, "MatMulInteger": 1, "QLinearMatMul": 3}
_CONVOLUTIONS = {"Conv": 1, "DeformConv": 1, "ConvInteger": 1, "QLinearConv": 3}


def multiply_adds(node: Node, assumed: Assumed) -> int:
    """0 for an operator that is no layer, and for one whose ranks are unknown."""
    if node.suspect or len(node.inputs) < 2 or not node.outputs:
        return 0
    shapes = [typical_shape(value, assumed) for value in node.inputs]
    data, results = shapes[0], math.prod(typical_shape(node.output, assumed))
    if not data:
        return 0
    if node.op in _PRODUCTS:
        return results * data[-1]
    if node.op == "Gemm":
        return results * data[0 if node.attrs.get("transA") else -1]
    if node.op in _CONVOLUTIONS:
        return results * math.prod(shapes[_CONVOLUTIONS[node.op]][1:])
    if node.op == "ConvTranspose":
        return math.prod(data) * math.prod(shapes[1][1:])
    if facts.has(node, Trait.RECURRENT):
        return math.prod(data[:-1]) * sum(map(math.prod, shapes[1:3]))
    if node.op == "Attention":
        return _attention(shapes, results)
    return _einsum(node.attrs["equation"], shapes) if node.op == "Einsum" else 0


def _attention(shapes: list[Sizes], results: int) -> int:
    lengths = [shape[-2] for shape in (*shapes[1:2], *shapes[4:5]) if len(shape) > 2]
    return (math.prod(shapes[0]) + results) * sum(lengths)


def _einsum(equation: str, shapes: list[Sizes]) -> int:
    """Each combination of the letters, once."""
    sizes: dict[str, int] = {}
    terms = equation.replace(" ", "").partition("->")[0].split(",")
    for term, shape in zip(terms, shapes, strict=False):
        head, _, tail = term.partition("...")
        rest = len(shape) - len(tail)
        named = (*zip(head, shape, strict=False), *zip(tail, shape[rest:], strict=False))
        for letter, size in (*named, ("...", math.prod(shape[len(head) : rest]))):
            sizes[letter] = max(size, sizes.get(letter, 1))
    return math.prod(sizes.values())
