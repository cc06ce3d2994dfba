"""Folds the rest of the constant nodes in onnxruntime, all in one session."""

import math
from collections.abc import Sequence

import numpy as np

from graphopt.ir import dims, dtypes, facts
from graphopt.ir.builder import Builder
from graphopt.ir.facts import Trait
from graphopt.ir.graph import ABSENT, Model, Node, Value
from graphopt.ir.needs import needed_nodes
from graphopt.ir.proto import ModelProto
from graphopt.ir.rewriter import Rewriter
from graphopt.ir.rules import rule
from graphopt.ir.tensor import Array
from graphopt.ir.to_proto import Writer, write_tensor
from graphopt.passes.simplify.folding import overflows_half, result_bytes
from graphopt.runtimes import Mode, Openable, OrtSession, Refused

_MAX_BYTES = 64 << 20  # of one node's inputs and outputs
_MAX_BATCH_BYTES = 512 << 20
_MAX_WORK = 1 << 34  # multiplications of one node, by a generous estimate
_LINEAR = Trait.ELEMENTWISE | Trait.MOVES_DATA | Trait.REDUCES


def fold_in_runtime(rewriter: Rewriter) -> None:
    batch = _constant_nodes(rewriter.model)
    wanted = [node for node in batch if _affordable(node, rewriter)]
    if not wanted:
        return
    needed = needed_nodes(value for node in wanted for value in node.outputs)
    results = _evaluate(rewriter.model, [node for node in batch if node in needed], wanted)
    if results is None:
        # One node spoiled the batch. Those that wait for no other can still go alone.
        results = {}
        for node in wanted:
            if all(value.tensor is not None or value is ABSENT for value in node.inputs):
                results |= _evaluate(rewriter.model, [node], [node]) or {}

    @rule(*dict.fromkeys(node.op for node in wanted))
    def fold_constant(node: Node, build: Builder) -> dict[Value, Value] | None:
        arrays = {value: results.get(value) for value in node.outputs if value.uses}
        if any(array is None or overflows_half(array, build.target) for array in arrays.values()):
            return None
        return {value: build.constant(array) for value, array in arrays.items()}

    rewriter.apply([fold_constant])


def _constant_nodes(model: Model) -> list[Node]:
    """In an order in which they can run."""
    batch: dict[Node, None] = {}
    spent = 0

    def is_known(value: Value) -> bool:
        return value.tensor is not None or value is ABSENT or value.producer in batch

    for node in sorted(model.walk(), key=lambda node: node.position):
        if node.inputs and all(map(is_known, node.inputs)):
            size = _bytes_to_run(node)
            if size is not None and spent + size <= _MAX_BATCH_BYTES:
                batch[node] = None
                spent += size
    return list(batch)


def _bytes_to_run(node: Node) -> int | None:
    """None for a node that must not run here: not safe, not bounded, or not to be folded."""
    traits = facts.traits(node.op)
    if node.suspect or node.subgraphs or Trait.DETERMINISTIC not in traits:
        return None
    if node.op == "Identity" or traits & (Trait.DEQUANTIZES | Trait.OPTIMIZER):
        return None
    if node.op in ("Div", "Mod") and node.output.dtype not in dtypes.FLOATS:
        return None  # a zero divisor could end the process; numpy has done the others
    if any(value.pinned for value in node.outputs):
        return None
    given = [value for value in node.inputs if value is not ABSENT]
    sizes = [v.tensor.nbytes if v.tensor is not None else result_bytes(v) for v in given]
    results = [result_bytes(value) for value in node.outputs if value.name]
    if Trait.SIZED_BY_DATA in traits and sizes[0] is not None:
        results = [8 * sizes[0]]
    if None in sizes or None in results or sum(filter(None, sizes + results)) > _MAX_BYTES:
        return None
    counts = sorted(math.prod(dims.static(value.shape) or ()) for value in given)
    window = math.prod(node.attrs.get("kernel_shape", ())) * (counts[-2:] or [1])[0]
    if not traits & _LINEAR and sum(filter(None, results)) * window > _MAX_WORK:
        return None
    return sum(filter(None, sizes + results))


def _affordable(node: Node, rewriter: Rewriter) -> bool:
    used = [value for value in node.outputs if value.uses]
    if node.op == "Cast" and node.output.dtype in dtypes.INTEGERS and node.inputs[0].tensor:
        return False  # numpy declined, as the result depends on the processor
    size = sum(result_bytes(value) or 0 for value in used)
    return bool(used) and rewriter.budget.growth(size, used) is not None


def _evaluate(
    model: Model, nodes: Sequence[Node], wanted: Sequence[Node]
) -> dict[Value, Array] | None:
    proto = ModelProto(ir_version=10)
    proto.opset_import.add(domain="", version=model.opset)
    writer = Writer(model)
    values = (value for node in nodes for value in (*node.inputs, *node.outputs) if value.name)
    # Values of different subgraphs may share a name.
    writer.renamed = {value: f"v{index}" for index, value in enumerate(dict.fromkeys(values))}
    for value, name in writer.renamed.items():
        if value.tensor is not None:
            write_tensor(value.tensor, proto.graph.initializer.add())
            proto.graph.initializer[-1].name = name
    for node in nodes:
        writer.node(node, proto.graph.node.add())
        proto.graph.node[-1].name = ""
    outputs = [value for node in wanted for value in node.outputs if value.uses]
    for value in outputs:
        proto.graph.output.add(name=writer.renamed[value])
    try:
        results = OrtSession(Openable(proto.SerializeToString()), Mode.REPRODUCIBLE).run({})
    except Refused:
        return None
    arrays = ((value, results[writer.renamed[value]]) for value in outputs)
    return {v: a for v, a in arrays if isinstance(a, np.ndarray) and a.dtype.kind in "biuf"}
