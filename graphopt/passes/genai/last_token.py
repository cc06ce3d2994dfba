"""Computes the logits of a prompt's last token alone, since only they choose the next one."""

import numpy as np

from graphopt.data.decoder import KEPT_LOGITS, LOGITS, MASK
from graphopt.ir import dtypes, facts
from graphopt.ir.builder import Builder
from graphopt.ir.graph import Node, Value
from graphopt.ir.proto import ValueInfoProto
from graphopt.ir.rewriter import Rewriter
from graphopt.ir.tensor import Tensor
from graphopt.ir.to_proto import info_of

_FIRST_OPSET = 12  # in which GatherND takes a batch


def keep_last_logits(rewriter: Rewriter) -> None:
    """The new input has a default of 1. Measuring a whole answer in one call takes more."""
    model, graph = rewriter.model, rewriter.model.graph
    logits = next(value for value in graph.outputs if value.name == LOGITS)
    is_possible = KEPT_LOGITS not in model.names and model.opset >= _FIRST_OPSET
    if not is_possible or not rewriter.allows("keep_last_logits", logits):
        return
    with rewriter.edit("keep_last_logits", logits) as build:
        count = Value(model.fresh_name(KEPT_LOGITS), graph, dtypes.INT64, shape=())
        count.default, count.declared = Tensor.of(np.array(1, np.int64)), info_of(count)
        graph.inputs.append(count)
        graph.initializers[count] = None

        head, rows = _head(logits)
        rows = _last_rows(build, rows, count)
        for node in reversed(head):
            operands = [each if _is_constant(each) else rows for each in node.inputs]
            rows = build.like(node, operands).output
        rewriter.set_inputs(graph.sink, [rows if v is logits else v for v in graph.outputs])
        rows.name, logits.name = LOGITS, model.fresh_name(LOGITS)

        # The library reads from this declaration that it gets one row.
        declared = ValueInfoProto()
        declared.CopyFrom(graph.declared_outputs[LOGITS])
        declared.type.tensor_type.shape.dim[1].dim_value = 1
        graph.declared_outputs[LOGITS] = declared


def _head(logits: Value) -> tuple[list[Node], Value]:
    """The last nodes, from the end, which treat each token alone, and what they start from."""
    nodes, value = [], logits
    while (node := value.made_by("MatMul", *facts.ELEMENTWISE)) is not None:
        data = [each for each in node.inputs if not _is_constant(each)]
        if len(data) != 1 or data[0].rank != 3:
            break
        others = [each.shape for each in node.inputs if each is not data[0]]
        if node.op == "MatMul":
            if data[0] is not node.inputs[0] or len(others[0] or ()) != 2:
                break
        elif any(shape is None or set(shape[:-1]) - {1} for shape in others):
            break
        nodes.append(node)
        value = data[0]
    return nodes, value


def _is_constant(value: Value) -> bool:
    return value.behind("Transpose").tensor is not None


def _last_rows(build: Builder, rows: Value, count: Value) -> Value:
    """In a batch, the library pads the shorter prompts at their ends."""
    mask = next((value for value in build.graph.inputs if value.name == MASK), None)
    first = build.Unsqueeze(build.Neg(count), axes=[0])
    end = build.ints([np.iinfo(np.int64).max])
    if mask is None:
        return build.Slice(rows, starts=first, ends=end, axes=[1])
    start = build.Neg(build.Gather(build.Shape(rows), build.ints([1])))
    is_real = build.Slice(build.cast(mask, dtypes.INT64), starts=start, ends=end, axes=[1])
    back = build.Range(build.Neg(count), np.int64(0), np.int64(1))
    places = build.Add(build.ReduceSum(is_real, axes=[1]), back)
    return build.GatherND(rows, build.Unsqueeze(places, axes=[2]), batch_dims=1)
