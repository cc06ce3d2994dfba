"""Folds the rest of the constant nodes in onnxruntime, a batch of bounded size at a time."""

import math
from collections.abc import Container, Iterable, Sequence

import numpy as np

from graphopt.ir import dims, dtypes, facts
from graphopt.ir.builder import Builder
from graphopt.ir.facts import Trait
from graphopt.ir.graph import ABSENT, Model, Node, Value
from graphopt.ir.proto import ModelProto
from graphopt.ir.rewriter import Rewriter
from graphopt.ir.rules import rule
from graphopt.ir.tensor import Array
from graphopt.ir.to_proto import Writer, write_tensor
from graphopt.passes.simplify.folding import overflows_half, result_bytes
from graphopt.runtimes import Mode, Openable, OrtSession, Refused
from graphopt.targets import onnxruntime_of

_MAX_BYTES = 64 << 20  # of one node's inputs and outputs
_MAX_BATCH_BYTES = 256 << 20  # of all that one session may hold at once
_COPIES = 3  # of a constant on its way there: in the message, serialized, and in the runtime
_MAX_WORK = 1 << 34  # multiplications of one node, by a generous estimate
# Between these opsets, the other operators only gained types and attributes.
_COMMON_OPSET, _SAME_MEANING_UNTIL = 22, 28
_CHANGED = frozenset({"Mod"})
_LINEAR = Trait.ELEMENTWISE | Trait.MOVES_DATA | Trait.REDUCES


def fold_in_runtime(rewriter: Rewriter) -> None:
    batch: dict[Node, None] = {}
    wanted: list[Node] = []
    spent = 0
    for node in _constant_nodes(rewriter.model):
        if not node.alive or not _affordable(node, rewriter):
            continue
        steps, size = _steps_to(node, batch)
        if size <= _MAX_BATCH_BYTES < spent + size:
            _fold(rewriter, batch, wanted)
            batch, wanted, spent = {}, [], 0
            steps, size = _steps_to(node, batch)
        if size <= _MAX_BATCH_BYTES:
            batch |= steps
            wanted.append(node)
            spent += size
    if wanted:
        _fold(rewriter, batch, wanted)


def _steps_to(last: Node, batch: Container[Node]) -> tuple[dict[Node, None], int]:
    """What must join the batch for this node to run, and its bytes. Gives up past the limit."""
    steps: dict[Node, None] = {}
    work, size = [last], 0
    while work and size <= _MAX_BATCH_BYTES:
        node = work.pop()
        if node in steps or node in batch:
            continue
        steps[node] = None
        size += sum(filter(None, _result_sizes(node)))
        for value in dict.fromkeys(node.inputs):
            if value.tensor is not None:
                size += _COPIES * value.tensor.nbytes
            elif value.producer is not None:
                work.append(value.producer)
    return steps, size


def _fold(rewriter: Rewriter, batch: Iterable[Node], wanted: Sequence[Node]) -> None:
    results = _evaluate(rewriter.model, sorted(batch, key=lambda node: node.position), wanted)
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
    found: dict[Node, None] = {}

    def is_known(value: Value) -> bool:
        return value.tensor is not None or value is ABSENT or value.producer in found

    for node in sorted(model.walk(), key=lambda node: node.position):
        if node.inputs and all(map(is_known, node.inputs)) and _may_run(node):
            found[node] = None
    return list(found)


def _may_run(node: Node) -> bool:
    """Not if it is unsafe, unbounded, or not to be folded."""
    traits = facts.traits(node.op)
    if node.suspect or node.subgraphs or Trait.DETERMINISTIC not in traits:
        return False
    if node.op == "Identity" or traits & (Trait.DEQUANTIZES | Trait.OPTIMIZER):
        return False
    if node.op in ("Div", "Mod") and node.output.dtype not in dtypes.FLOATS:
        return False  # a zero divisor could end the process; numpy has done the others
    if any(value.pinned for value in (*node.inputs, *node.outputs)):
        return False
    given = [value for value in node.inputs if value is not ABSENT]
    sizes, results = list(map(_bytes_of, given)), _result_sizes(node)
    if None in sizes or None in results or sum(filter(None, sizes + results)) > _MAX_BYTES:
        return False
    counts = sorted(math.prod(dims.static(value.shape) or ()) for value in given)
    window: int = math.prod(node.attrs.get("kernel_shape", ())) * (counts[-2:] or [1])[0]
    return bool(traits & _LINEAR) or sum(filter(None, results)) * window <= _MAX_WORK


def _bytes_of(value: Value) -> int | None:
    return result_bytes(value) if value.tensor is None else value.tensor.nbytes


def _result_sizes(node: Node) -> list[int | None]:
    data = _bytes_of(node.inputs[0]) if facts.has(node, Trait.SIZED_BY_DATA) else None
    return [result_bytes(v) for v in node.outputs if v.name] if data is None else [8 * data]


def _affordable(node: Node, rewriter: Rewriter) -> bool:
    used = [value for value in node.outputs if value.uses]
    if node.op == "Cast" and node.output.dtype in dtypes.INTEGERS and node.inputs[0].tensor:
        return False  # numpy declined, as the result depends on the processor
    size = sum(result_bytes(value) or 0 for value in used)
    return bool(used) and rewriter.budget.growth(size, used) is not None


def _opset_to_fold_in(model: Model, nodes: Sequence[Node]) -> int:
    """An older runtime must fold what the newest does, or the result would depend on it."""
    if not _COMMON_OPSET < model.opset <= _SAME_MEANING_UNTIL:
        return model.opset
    is_old = model.opset > onnxruntime_of(OrtSession.version()).newest_opset
    return _COMMON_OPSET if is_old and _CHANGED.isdisjoint(n.op for n in nodes) else model.opset


def _evaluate(
    model: Model, nodes: Sequence[Node], wanted: Sequence[Node]
) -> dict[Value, Array] | None:
    proto = ModelProto(ir_version=10)
    proto.opset_import.add(domain="", version=_opset_to_fold_in(model, nodes))
    if facts.ML_DOMAIN in model.opsets:
        proto.opset_import.add(domain=facts.ML_DOMAIN, version=model.opsets[facts.ML_DOMAIN])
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
    # A copy, since each result keeps all of the session's memory.
    return {v: a.copy() for v, a in arrays if isinstance(a, np.ndarray) and a.dtype.kind in "biuf"}
