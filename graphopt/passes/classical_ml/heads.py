"""A linear model in any of its spellings."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from graphopt.analysis.columns import width
from graphopt.analysis.learned import is_learned
from graphopt.analysis.rounding import rounding_matters
from graphopt.ir import dtypes, facts
from graphopt.ir.attributes import length, listed
from graphopt.ir.builder import Builder
from graphopt.ir.graph import Node, Value
from graphopt.ir.tensor import Array, Tensor

CLASSIFIER, REGRESSOR = facts.ml("LinearClassifier LinearRegressor")
HEADS = (CLASSIFIER, REGRESSOR, *facts.MATRIX_PRODUCTS)


@dataclass(frozen=True)
class Head:
    """table @ weights + bias, and whatever else the node does with that."""

    node: Node
    read_weights: Callable[[], Array]
    bias: Array

    @property
    def table(self) -> Value:
        return self.node.inputs[0]

    @property
    def is_product(self) -> bool:
        return self.node.op in facts.MATRIX_PRODUCTS

    @cached_property
    def weights(self) -> Array:
        """A row for each column of the table. This may read the disk, so ask last."""
        return self.read_weights().astype(np.float64)

    def may_round_otherwise(self, build: Builder) -> bool:
        """A classifier's label is a step, as ArgMax is."""
        if not np.isfinite(self.weights).all():
            return False
        if is_learned(Tensor.of(self.weights[self.weights != 0].astype(np.float32))):
            return True
        return self.node.op != CLASSIFIER and not rounding_matters(self.node.output, build)

    def rebuilt(self, table: Value, weights: Array, bias: Array, build: Builder) -> Node:
        weights, bias = weights.astype(np.float32), bias.astype(np.float32)
        if self.is_product:
            op, inputs = ("Gemm", [weights, bias]) if bias.any() else ("MatMul", [weights])
            return build.node(op, [table, *inputs])
        coefficients = weights.T.ravel().tolist()
        return build.like(self.node, [table], coefficients=coefficients, intercepts=bias.tolist())


def head_of(node: Node) -> Head | None:
    """Only of a table of floats that some node computes."""
    table = node.inputs[0]
    if table.producer is None or table.dtype != dtypes.FLOAT or table.rank != 2 or not width(table):
        return None
    return _product(node) if node.op in facts.MATRIX_PRODUCTS else _model(node)


def _model(node: Node) -> Head | None:
    bias = listed(node, "intercepts", float).astype(np.float64)
    count = len(bias) if node.op == CLASSIFIER else node.attrs.get("targets", 1)
    if not count or length(node, "coefficients") != count * width(node.inputs[0]):
        return None
    if len(bias) not in (0, count) or not isinstance(node.attrs["coefficients"][0], float):
        return None

    def read() -> Array:
        return listed(node, "coefficients", float).reshape(count, -1).T

    return Head(node, read, bias if len(bias) else np.zeros(count))


def _product(node: Node) -> Head | None:
    tensor, term, attrs = node.inputs[1].tensor, node.input(2), node.attrs
    if tensor is None or len(tensor.shape) != 2 or len(node.inputs[1].uses) > 1:
        return None
    if attrs.get("transA") or attrs.get("alpha", 1) != 1 or attrs.get("beta", 1) != 1:
        return None
    is_turned = bool(attrs.get("transB"))
    count, bias = tensor.shape[not is_turned], np.zeros(1) if term is None else term.array
    if bias is None or bias.shape not in ((), (1,), (count,), (1, count)) or not count:
        return None

    def read() -> Array:
        return tensor.numpy().T if is_turned else tensor.numpy()

    return Head(node, read, np.zeros(count) + bias.ravel())
