"""Finds the models of an application whose answers may decide what a later model is given.

A detector's boxes say where the pictures for a recognizer are cut. An edge that moves by a pixel
keeps every floor of both, since the recognizer is measured on its recorded pictures, and yet whole
lines are read differently. Only the application can tell.
"""

from collections.abc import Sequence

from graphopt.apps.recording import RecordedModel
from graphopt.ir import dtypes
from graphopt.ir.graph import Graph
from graphopt.ir.proto import ValueInfoProto


def led_models(recorded: Sequence[RecordedModel], graphs: Sequence[Graph]) -> dict[str, str]:
    """By name, for each model that may lead another, the one of those that takes most time."""
    signals = [
        (m, graph) for m, graph in zip(recorded, graphs, strict=True) if _reads_floats(graph)
    ]
    found = {}
    for model, graph in signals:
        later = [pair for pair in signals if pair[0].first_call > model.first_call]
        # What is handed on as it is, as from an encoder to a decoder, changes smoothly.
        inputs = [declared for _, other in later for declared in _inputs(other)]
        outputs = graph.declared_outputs.values()
        if later and not any(_fits(made, taken) for made in outputs for taken in inputs):
            found[model.name] = later[0][0].name
    return found


def _inputs(graph: Graph) -> list[ValueInfoProto]:
    return [value.declared for value in graph.inputs if value.declared and value.default is None]


def _reads_floats(graph: Graph) -> bool:
    return any(each.type.tensor_type.elem_type in dtypes.FLOATS for each in _inputs(graph))


def _fits(made: ValueInfoProto, taken: ValueInfoProto) -> bool:
    """Whether the sizes that both declare agree, and say something."""
    shapes = [[axis.dim_value for axis in v.type.tensor_type.shape.dim] for v in (made, taken)]
    known = [pair for pair in zip(*shapes, strict=False) if min(pair) > 0]
    is_alike = len(shapes[0]) == len(shapes[1]) and all(a == b for a, b in known)
    return is_alike and any(a > 1 for a, _ in known)
