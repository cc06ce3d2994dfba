"""Rules that store a constant weight in the format that its user wants."""

import math

import numpy as np

from graphopt.ir import dims, facts
from graphopt.ir.builder import Builder
from graphopt.ir.graph import Node, Value
from graphopt.ir.rules import rule


@rule("Transpose")
def store_transposed(node: Node, build: Builder) -> Value | None:
    """Transpose(W) -> W'"""
    weight, perm = node.inputs[0], facts.permutation(node)
    # A weight with other users would be stored twice.
    if weight.only_user is not node or perm is None or (array := weight.array) is None:
        return None
    return build.constant(array.transpose(perm).copy())


@rule("MatMul", "Gemm")
def reorder_dense_rows(node: Node, build: Builder) -> Value | None:
    """Flatten(Transpose(x)) @ W -> Flatten(x) @ W', where W' has its rows in the order of x."""
    flatten = node.inputs[0].only_made_by("Reshape", "Flatten")
    transpose = flatten and flatten.inputs[0].only_made_by("Transpose")
    weight = node.inputs[1]
    if flatten is None or transpose is None or node.attrs.get("transA"):
        return None
    if weight.tensor is None or weight.rank != 2 or weight.only_user is not node:
        return None
    data, perm, flat = transpose.inputs[0], facts.permutation(transpose), flatten.output.shape
    features = dims.static(data.shape[1:]) if data.shape else None
    if not perm or perm[0] != 0 or not features or flat is None or len(flat) != 2:
        return None
    rows = 1 if node.attrs.get("transB") else 0
    if not 0 < math.prod(features) == flat[1] == weight.tensor.shape[rows]:
        return None
    places = np.arange(math.prod(features)).reshape(1, *features).transpose(perm).ravel()
    reordered = weight.tensor.numpy().take(np.argsort(places), rows)
    inputs = [build.Flatten(data), build.constant(reordered, name=f"{weight.name}_relaid")]
    return build.like(node, [*inputs, *node.inputs[2:]]).output
