"""Builds tables from the columns of others."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from graphopt.analysis.columns import width
from graphopt.ir import facts
from graphopt.ir.builder import Builder
from graphopt.ir.graph import Node, Value
from graphopt.ir.size_budget import freed_by
from graphopt.ir.tensor import Array


def ml_node(build: Builder, op_type: str, *inputs: Any, **attrs: Any) -> Value:
    return build.node(op_type, inputs, attrs, domain=facts.ML_DOMAIN).output


def picked(build: Builder, table: Value, columns: Array) -> Value:
    """Just these columns, with two axes."""
    table = table if table.rank == 2 else build.Flatten(table)
    if np.array_equal(columns, np.arange(width(table))):
        return table
    return ml_node(build, "ArrayFeatureExtractor", table, build.ints(columns))


def joined(build: Builder, tables: Sequence[Value]) -> Value:
    return tables[0] if len(tables) == 1 else build.Concat(*tables, axis=1)


def results_of(old: Iterable[Node], new: Iterable[Node]) -> dict[Value, Value]:
    pairs = (zip(a.outputs, b.outputs, strict=True) for a, b in zip(old, new, strict=True))
    return {before: after for each in pairs for before, after in each}


def nodes_freed(results: Mapping[Value, Value]) -> list[Node]:
    return freed_by(results, set(results.values()), np.inf)[0]
