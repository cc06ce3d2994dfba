"""Makes a model tell which branches of its Ifs it took."""

from collections.abc import Mapping
from typing import Any

from graphopt.ir import dtypes
from graphopt.ir.proto import AttributeProto, GraphProto, ModelProto, NodeProto
from graphopt.measure.protos import walk

_TRAIL = "#trail"
_UNEQUAL_BRANCHES = 11  # the opset from which the results of two branches may differ in shape


class Branches:
    """Each If gets one more output: the numbers of the branches that ran, nested ones included."""

    def __init__(self, proto: ModelProto) -> None:
        self.labels: list[str] = []
        self.taken: set[int] = set()
        opset = max((e.version for e in proto.opset_import if e.domain == ""), default=0)
        self.trails = self._mark_ifs(proto.graph) if opset >= _UNEQUAL_BRANCHES else []
        bodies = (proto.graph.node, *(function.node for function in proto.functions))
        ifs = sum(_is_if(node) for body in bodies for node in walk(body))
        self.untracked = ifs - len(self.labels) // 2

    @property
    def untaken(self) -> list[str]:
        return [label for number, label in enumerate(self.labels) if number not in self.taken]

    def read(self, values: Mapping[str, Any]) -> set[int]:
        return {int(number) for trail in self.trails for number in values[trail]}

    def takes_another(self, values: Mapping[str, Any]) -> bool:
        return not self.read(values) <= self.taken

    def _mark_ifs(self, graph: GraphProto) -> list[str]:
        trails: list[str] = []
        for node in filter(_is_if, graph.node):
            first, label = len(self.labels), node.name or node.output[0]
            for attribute in node.attribute:
                self._mark_branch(attribute.g, f"{attribute.name.split('_')[0]} of {label}")
            trails.append(f"{_TRAIL}{first}")
            node.output.append(trails[-1])
        return trails

    def _mark_branch(self, graph: GraphProto, label: str) -> None:
        number = len(self.labels)
        self.labels.append(label)
        own, whole = f"{_TRAIL}{number}.own", f"{_TRAIL}{number}.whole"
        parts = [own, *self._mark_ifs(graph)]
        constant = graph.node.add(op_type="Constant", output=[own])
        tensor = constant.attribute.add(name="value", type=AttributeProto.TENSOR).t
        tensor.data_type = dtypes.INT64
        tensor.dims.append(1)
        tensor.int64_data.append(number)
        concat = graph.node.add(op_type="Concat", input=parts, output=[whole])
        concat.attribute.add(name="axis", type=AttributeProto.INT, i=0)
        graph.output.add(name=whole).type.tensor_type.elem_type = dtypes.INT64


def _is_if(node: NodeProto) -> bool:
    return node.op_type == "If" and not node.domain and len(node.output) > 0
