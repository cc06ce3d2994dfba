"""Finds the products and lookups that read each matrix of weights."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from graphopt.ir import dtypes, facts
from graphopt.ir.graph import Model, Node, Value
from graphopt.ir.tensor import Array
from graphopt.passes.matching import either_order

_SMALLEST = 1024  # weights; fewer take less room than the nodes that would widen them


class Product(NamedTuple):
    node: Node
    bias: Value | None  # a constant, with one number for each output
    result: Value  # with the bias

    @property
    def data(self) -> Value:
        return self.node.inputs[0]

    @property
    def addend(self) -> Value | None:
        """Any other third input of a Gemm. It is looked up anew, as an edit may replace it."""
        return self.node.input(2) if self.bias is None else None

    @property
    def is_of_pixels(self) -> bool:
        """A pointwise convolution is a product too, but its channels come first."""
        return self.node.op == "Conv"

    @property
    def has_one_row(self) -> bool:
        """Whether the shapes prove it, so that there is no other row, token or pixel."""
        sizes = list(self.data.shape or ())
        if sizes:
            del sizes[1 if self.is_of_pixels else -1]
        return bool(self.data.shape) and all(size == 1 for size in sizes)


@dataclass(eq=False)
class Matrix:
    weight: Value
    is_turned: bool  # stored as [outputs, inputs], as a table is
    products: list[Product] = field(default_factory=list)
    lookups: list[Node] = field(default_factory=list)

    @property
    def shape(self) -> tuple[int, int]:
        """[inputs, outputs]"""
        assert self.weight.tensor is not None
        rows, columns = self.weight.tensor.shape[:2]
        return (columns, rows) if self.is_turned else (rows, columns)

    def numbers(self) -> Array:
        weight = np.asarray(self.weight.array)
        stored = weight.reshape(weight.shape[:2])
        return stored.T if self.is_turned else stored


def find_matrices(model: Model) -> list[Matrix]:
    """Only those that nothing else reads, since their floats must leave the file."""
    weights = (value for graph in model.graphs() for value in graph.values() if _is_weight(value))
    found = [matrix for weight in weights if (matrix := _as_matrix(weight)) is not None]
    return sorted(found, key=lambda matrix: min(user.position for user in matrix.weight.uses))


def pointwise_matrix(node: Node) -> Matrix | None:
    """For a convolution that has its weights to itself, if it only mixes each pixel's channels."""
    weight, bias, attrs = node.inputs[1], node.input(2), node.attrs
    if node.op != "Conv" or weight.tensor is None or node.inputs[0].rank != weight.rank:
        return None
    sizes = (*weight.tensor.shape[2:], *attrs.get("strides", ()), attrs.get("group", 1))
    if set(sizes) != {1} or any(attrs.get("pads", ())) or weight.tensor.size < _SMALLEST:
        return None
    if bias is not None and bias.tensor is None:
        return None
    return Matrix(weight, True, [Product(node, bias, node.output)])


def _is_weight(value: Value) -> bool:
    tensor = value.tensor
    if tensor is None or value.pinned or value.protected or not value.uses:
        return False
    return tensor.dtype == dtypes.FLOAT and len(tensor.shape) == 2 and tensor.size >= _SMALLEST


def _as_matrix(weight: Value) -> Matrix | None:
    readers = []  # each node, the value that it reads, and whether that is transposed
    for user in weight.uses:
        if user.op == "Transpose" and facts.permutation(user) == (1, 0):
            readers += [(each, user.output, True) for each in user.output.uses]
        else:
            readers.append((user, weight, False))
    matrices: dict[bool, Matrix] = {}
    for node, read, is_transposed in sorted(readers, key=lambda reader: reader[0].position):
        is_lookup = node.op == "Gather" and node.attrs.get("axis", 0) in (0, -2)
        if node.suspect or not (is_lookup or _is_product(node, read)):
            return None
        is_turned = is_transposed != (is_lookup or bool(node.attrs.get("transB")))
        matrix = matrices.setdefault(is_turned, Matrix(weight, is_turned))
        if is_lookup:
            matrix.lookups.append(node)
        else:
            matrix.products.append(_product(node, matrix.shape[1]))
    if len(matrices) != 1 or any(node.inputs[1].rank is None for node in matrix.lookups):
        return None
    return matrix


def _is_product(node: Node, weight: Value) -> bool:
    if node.op not in facts.MATRIX_PRODUCTS or node.inputs.count(weight) != 1:
        return False
    attrs, data = node.attrs, node.inputs[0]
    is_plain = attrs.get("alpha", 1) == attrs.get("beta", 1) == 1 and not attrs.get("transA")
    return is_plain and node.inputs[1] is weight and data.tensor is None


def _product(node: Node, outputs: int) -> Product:
    third, user = node.input(2), node.output.only_user
    if third is not None:
        is_bias = third.tensor is not None and third.shape in ((outputs,), (1, outputs))
        return Product(node, third if is_bias else None, node.output)
    if user is not None and user.op == "Add" and user.graph is node.graph:
        for _, other in either_order(user):
            is_row = other.tensor is not None and other.tensor.size == outputs
            keeps_rank = other.rank == 1 or user.output.rank == node.output.rank is not None
            if is_row and keeps_rank and (other.shape or ())[-1:] == (outputs,):
                return Product(node, other, user.output)
    return Product(node, None, node.output)
