"""Makes a model tell which branches of its Ifs it took."""

from collections.abc import Iterator

import numpy as np

from graphopt.ir import dtypes
from graphopt.ir.proto import GraphProto, ModelProto
from graphopt.measure.probes import Place, Probe, Probes, Scope, control_flow
from graphopt.measure.protos import add_node, walk
from graphopt.runtimes import Values

_MARK, _ZERO = "#branch", np.zeros(1, np.int64)


class Branches:
    """Each branch gets a constant, which a probe sees if it runs."""

    def __init__(self, proto: ModelProto) -> None:
        self._labels = dict(_marked(proto.graph, ()))
        self.probes = Probes(proto, self._labels)
        self.taken: set[Probe] = set()
        bodies = (proto.graph.node, *(function.node for function in proto.functions))
        ifs = sum(node.op_type == "If" for body in bodies for node in walk(body))
        self.untracked = ifs - len(self.probes.reached) // 2

    @property
    def untaken(self) -> list[str]:
        return [self._labels[each] for each in self.probes.reached if each not in self.taken]

    def read(self, values: Values) -> set[Probe]:
        return {probe for probe, visits in self.probes.read(values).items() if visits}

    def takes_another(self, values: Values) -> bool:
        return not self.read(values) <= self.taken


def _marked(graph: GraphProto, scope: Scope) -> Iterator[tuple[Probe, str]]:
    for node, bodies in control_flow(graph, scope):
        for body, inner in bodies:
            if node.op_type == "If":
                name = add_node(body, "Constant", [], f"{_MARK}{len(inner)}", value=_ZERO)
                side = inner[-1][1].removesuffix("_branch")
                probe = Probe(Place(name, inner), dtype=dtypes.INT64)
                yield probe, f"{side} of {node.name or node.output[0]}"
            yield from _marked(body, inner)
