"""What `inspect` says of a model, as plain data."""

from collections import Counter
from dataclasses import asdict
from typing import Any

from graphopt.analysis.sizes import typical_shape, usual_sizes
from graphopt.analysis.work import multiply_adds
from graphopt.errors import guarded
from graphopt.ir import dims
from graphopt.ir.graph import Graph, Model
from graphopt.job.report import Census
from graphopt.passes import lookup_tables, lower_cond, momentum_inputs, variable_format
from graphopt.review import spelling
from graphopt.review.loading import Subject, load_whole
from graphopt.sources import Source, diagnose, name_of, stored_size

FORMAT_VERSION = 1
_LARGEST = 10

Facts = dict[str, Any]


def overview(source: Source) -> Facts:
    subject = load_whole(source)
    model, graph = subject.model, subject.model.graph
    with guarded(name_of(source), lambda: diagnose(source)):
        subject.infer_shapes()
        census = Census.of(model, stored_size(source, model))
        return {
            "format_version": FORMAT_VERSION,
            "bytes": census.bytes,
            "ir_version": model.header.ir_version,
            "opsets": {str(name or "ai.onnx"): v for name, v in model.opsets.items()},
            "inputs": [
                {"name": v.name, "type": spelling.input_type(v), "optional": bool(subject.data(v))}
                for v in graph.inputs
            ],
            "outputs": [
                {"name": v.name, "type": spelling.output_type(graph, v)} for v in graph.outputs
            ],
            "nodes": census.nodes,
            "operators": {str(op): n for op, n in Counter(census.operators).most_common()},
            "multiply_adds": _multiply_adds(model),
            "weights": _weights(subject),
            "formats": _formats(subject),
            "variables": _variables(model),
            "tables": _tables(model),
            "conditionals": [asdict(each) for each in lower_cond.conditionals(model)],
        }


def _multiply_adds(model: Model) -> Facts:
    """Of one run. An If counts as its larger branch, and a loop's body once."""
    inputs = model.graph.inputs
    assumed = usual_sizes(inputs)

    def counted(graph: Graph) -> Counter[str]:
        counts: Counter[str] = Counter()
        for node in graph.nodes:
            counts[node.op] += multiply_adds(node, assumed)
            counts.update(max(map(counted, node.subgraphs), key=Counter.total, default={}))
        return +counts

    by_operator = counted(model.graph)
    open_inputs = [value for value in inputs if value.shape and dims.static(value.shape) is None]
    return {
        "total": by_operator.total(),
        "operators": dict(by_operator.most_common()),
        "assumed_shapes": {
            value.name: list(typical_shape(value, assumed)) for value in open_inputs
        },
    }


def _weights(subject: Subject) -> Facts:
    sizes = {value: tensor.nbytes for value, tensor in subject.weights()}
    largest = sorted(sizes, key=lambda value: -sizes[value])[:_LARGEST]
    return {
        "count": len(sizes),
        "bytes": sum(sizes.values()),
        "largest": [
            {"name": v.name, "type": spelling.weight_type(subject, v), "bytes": sizes[v]}
            for v in largest
        ],
    }


def _formats(subject: Subject) -> list[Facts]:
    return [
        {"name": value.name, "original": str(found.original), "current": str(found.current)}
        for value, found in variable_format.infer_formats(subject.model).items()
    ]


def _variables(model: Model) -> list[Facts]:
    return [
        {
            "name": variable.value.name,
            "type": spelling.proved_type(variable.value),
            "optimizer": variable.optimizer,
            "accumulators": [value.name for value in variable.accumulators],
        }
        for variable in momentum_inputs.variables(model)
    ]


def _tables(model: Model) -> list[Facts]:
    return [
        {
            "name": t.name,
            "ids": list(t.ids),
            "outputs": list(t.outputs),
            "distributed": t.distributed,
        }
        for t in lookup_tables.find_tables(model)
    ]
