"""Distances to stored points, as nearest neighbours and Gaussian processes take them."""

import numpy as np

from graphopt.analysis.columns import REALS, width
from graphopt.ir import dtypes, facts
from graphopt.ir.builder import Builder
from graphopt.ir.graph import Graph, Node, Value
from graphopt.ir.rules import rule

_FEWEST_POINTS = 128  # with fewer, a turn of the loop takes longer to start than it saves


@rule("Transpose", since=11)
def loop_over_queries(node: Node, build: Builder) -> Value | None:
    """A Scan that takes a turn for each stored point becomes a Loop with a turn for each query.

    The points are many, so each turn has long runs of numbers. Sums keep their order.
    """
    scan = node.inputs[0].only_made_by("Scan")
    if scan is None or facts.permutation(node) != (1, 0) or not _takes_rows(scan, node.inputs[0]):
        return None
    queries, stored = _queries_of(scan), scan.inputs[-1].tensor
    if queries is None or stored is None or queries.dtype not in REALS or queries.rank != 2:
        return None
    if stored.shape[1:] != (width(queries),) or stored.shape[0] < _FEWEST_POINTS:
        return None
    points = build.constant(np.ascontiguousarray(stored.numpy().T))
    columns = build.Unsqueeze(queries, axes=[2])
    body = Graph("distances", node.graph)
    for name, dtype in (("query", dtypes.INT64), ("goes_on", dtypes.BOOL)):
        body.inputs.append(Value(build.model.fresh_name(name), body, dtype, shape=()))
    with build.inside(body):
        gaps = build.Sub(build.Gather(columns, body.inputs[0]), points)
        sums = build.ReduceSum(build.Mul(gaps, gaps), axes=[0], keepdims=0)
        body.sink.connect([build.Identity(body.inputs[1]), sums])
    count = build.Gather(build.Shape(queries), build.ints(0))
    rows = build.Loop(count, build.constant(True), body=body)
    # A Loop that takes no turn doesn't know the width of its result.
    return build.Reshape(rows, shape=[-1, stored.shape[0]])


def _takes_rows(scan: Node, result: Value) -> bool:
    """Whether it goes forward through its last input, and only this, its last result, is used."""
    is_plain = not any(any(given) for name, given in scan.attrs.items() if name.startswith("scan_"))
    is_alone = result is scan.outputs[-1] and not any(each.uses for each in scan.outputs[:-1])
    return is_plain and is_alone and scan.attrs["num_scan_inputs"] == 1


def _queries_of(scan: Node) -> Value | None:
    """The x of a body that gives ReduceSumSquare(x - point), where x is the same in each turn."""
    body: Graph = scan.attrs["body"]
    *states, point = body.inputs
    if len(body.outputs) != len(states) + 1:
        return None
    squares = body.outputs[-1].behind("Identity").made_by("ReduceSumSquare")
    gaps = squares and squares.inputs[0].made_by("Sub")
    if not squares or not gaps or squares.attrs.get("keepdims", 1):
        return None
    others = [each for each in gaps.inputs if each is not point]
    if len(others) != 1 or facts.ints(squares, "axes") not in ((1,), (-1,)):
        return None
    if others[0] not in states:
        return None if others[0].graph is body else others[0]
    place = states.index(others[0])
    return scan.inputs[place] if body.outputs[place].behind("Identity") is others[0] else None
