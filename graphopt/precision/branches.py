"""How often calibration ran each subgraph and at which sizes, for the estimate of time."""

import math
from collections.abc import Sequence

from graphopt.analysis.time import Estimate, Visits
from graphopt.ir import dims, dtypes, facts
from graphopt.ir.facts import Trait
from graphopt.ir.graph import Graph, Model, Value
from graphopt.measure.probes import Place, Probe, Reduction
from graphopt.precision.store import Store


def branch_probes(model: Model) -> list[Probe]:
    return [_probe(value) for values in _watched(model).values() for value in values]


def with_branches(
    workloads: Sequence[Estimate], model: Model, store: Store, sets: int
) -> list[Estimate]:
    """The last workload gets each subgraph's median visit, and any other its lightest one."""
    seen = {
        graph: {value: sorted(store.recall(_probe(value)), key=math.prod) for value in values}
        for graph, values in _watched(model).items()
    }
    if not any(shapes for each in seen.values() for shapes in each.values()):
        return list(workloads)  # probes don't reach into the subgraphs of an old opset
    found = []
    for workload in workloads:
        is_median = workload is workloads[-1]
        visits = {graph: _visits(shapes, sets, is_median) for graph, shapes in seen.items()}
        found.append(Estimate(workload.speeds, workload.assumed, visits))
    return found


def _visits(seen: dict[Value, list[Sequence[int]]], sets: int, is_median: bool) -> Visits:
    sizes = dict[dims.Atom, int]()
    for value, shapes in seen.items():
        shape = shapes[len(shapes) // 2 * is_median] if shapes else ()
        pairs = zip(map(dims.as_atom, value.shape or ()), shape, strict=False)
        sizes |= {atom: int(size) for atom, size in pairs if atom is not None}
    return Visits(max(map(len, seen.values())) / sets, sizes)


def _watched(model: Model) -> dict[Graph, list[Value]]:
    """The results of the layers in each subgraph that probes can reach."""
    found: dict[Graph, list[Value]] = {}
    for node in model.graph.walk():
        if node.graph.owner and facts.has(node, Trait.LAYER) and _is_in_reach(node.graph):
            result = node.output
            if result.name and result.dtype == dtypes.FLOAT:
                found.setdefault(node.graph, []).append(result)
    return found


def _is_in_reach(graph: Graph) -> bool:
    owner = graph.owner
    return owner is None or (owner.op in ("If", "Loop") and _is_in_reach(owner.graph))


def _probe(value: Value) -> Probe:
    return Probe(Place.of(value), Reduction.SHAPE)
