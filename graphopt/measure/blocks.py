"""Runs a model block by block, so that only one block's weights are in memory at a time.

A block ends where a single value carries on all that the weights have made so far. In a
transformer that is the residual stream, after each attention and after each perceptron.
"""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from graphopt.io.packing import Packed
from graphopt.ir import dtypes
from graphopt.ir.proto import GraphProto, ModelProto, NodeProto, TensorProto
from graphopt.measure.protos import defaulted, subgraphs, walk
from graphopt.runtimes import Mode, Openable, OrtSession, Session, Values

LARGE_MODEL = 2 << 30  # bytes; a smaller one is held whole, which takes about half the time

Shapes = tuple[tuple[int, ...], ...]


class Block(NamedTuple):
    nodes: Sequence[NodeProto]
    reads: set[str]
    read_later: set[str]
    carrier: str | None  # the last block has none
    weights: Shapes


def session_for(model: Packed, runtime: type[Session] = OrtSession) -> type[Session]:
    is_large = model.nbytes > LARGE_MODEL
    return BlockwiseSession if is_large and runtime is OrtSession else runtime


class BlockwiseSession(Session):
    """For a packed model. onnxruntime maps a block's weights from their file, and lets them go."""

    name = module = OrtSession.name

    def run_block(self, index: int, values: Values, wanted: Collection[str] = ()) -> Values:
        """From what the block before has left, what this one leaves. Raises Refused."""
        block = self.blocks[index]
        kept = block.read_later.union(wanted)
        made = [name for node in block.nodes for name in node.output if name in kept]
        if made:
            values = values | OrtSession(self._model_of(block, values, made), Mode.PLAIN).run(
                values
            )
        return {name: value for name, value in values.items() if name in kept}

    def _open(self, model: Openable, mode: Mode) -> None:
        assert isinstance(model.content, bytes)
        self._proto, self._folder = ModelProto.FromString(model.content), model.folder
        graph = self._proto.graph
        self.inputs = [each.name for each in graph.input]
        self.outputs = [each.name for each in graph.output]
        self.blocks = list(_blocks_of(graph))

    def _run(self, names: list[str], feeds: Values, seconds: float) -> list[Any]:
        for index in range(len(self.blocks)):
            if not feeds.keys() >= set(names):
                feeds = self.run_block(index, feeds, names)
        return [feeds[name] for name in names]

    def _model_of(self, block: Block, values: Values, outputs: Sequence[str]) -> Openable:
        whole, stored = self._proto, block.reads - values.keys()
        proto = ModelProto(
            ir_version=max(whole.ir_version, 4),
            opset_import=whole.opset_import,
            functions=whole.functions,
        )
        graph, declared = proto.graph, {each.name: each for each in whole.graph.input}
        graph.node.extend(block.nodes)
        graph.initializer.extend(each for each in whole.graph.initializer if each.name in stored)
        sparse = whole.graph.sparse_initializer
        graph.sparse_initializer.extend(each for each in sparse if each.values.name in stored)
        for name in sorted(block.reads & values.keys()):
            if name in declared:
                graph.input.append(declared[name])
            else:
                dtype = dtypes.from_numpy(values[name].dtype)
                graph.input.add(name=name).type.tensor_type.elem_type = dtype
        for name in outputs:
            graph.output.add(name=name)
        return Openable(proto.SerializeToString(), self._folder)


def _blocks_of(graph: GraphProto) -> Iterator[Block]:
    weights = {each.name: tuple(each.dims) for each in graph.initializer if _is_weight(each)}
    nodes = _in_order(graph, weights)
    reads = [_reads(node) for node in nodes]
    last_read = {name: at for at, names in enumerate(reads) for name in names}
    learned, live, start = set(weights), set[str](), 0
    no_tensors = set[str]()  # or perhaps none, which can't be handed from block to block
    for at, node in enumerate(nodes):
        if not learned.isdisjoint(reads[at]) and node.op_type not in ("Shape", "Size"):
            learned.update(node.output)
            # What most of the model reads, such as a table of angles, is no part of the stream.
            live.update(n for n in node.output if last_read.get(n, at) - at < len(nodes) / 2)
        if "Sequence" in node.op_type or "Optional" in node.op_type or any(subgraphs(node)):
            no_tensors.update(node.output)
        live, no_tensors = (
            {name for name in each if last_read.get(name, at) > at} for each in (live, no_tensors)
        )
        is_last = at + 1 == len(nodes)
        if is_last or (len(live) == 1 and not no_tensors):
            own = set[str]().union(*reads[start : at + 1])
            shapes = tuple(sorted(weights[name] for name in own & weights.keys()))
            if shapes or is_last:
                later = {name for name, place in last_read.items() if place > at}
                yield Block(nodes[start : at + 1], own, later, min(live, default=None), shapes)
                start = at + 1


def _in_order(graph: GraphProto, weights: Collection[str]) -> list[NodeProto]:
    """Constants are made as late as can be, and what leads to no weight as early."""
    nodes, reads = list(graph.node), [_reads(node) for node in graph.node]
    constants, needed = defaulted(graph) - {each.name for each in graph.input}, set[str]()
    of_weights = set(weights)
    for node, names in zip(nodes, reads, strict=True):
        if names <= constants:
            constants.update(node.output)
            of_weights.update(node.output if names & of_weights else ())
    places, made_at = list(range(len(nodes))), dict[str, int]()
    is_early = [False] * len(nodes)
    for at in reversed(places):
        is_early[at] = of_weights.isdisjoint(reads[at]) and needed.isdisjoint(nodes[at].output)
        needed.update(() if is_early[at] else reads[at])
    for at, node in enumerate(nodes):
        if is_early[at]:
            places[at] = max((made_at.get(name, 0) for name in reads[at] - constants), default=0)
        made_at.update(dict.fromkeys(node.output, places[at]))
    first_read = dict[str, int]()
    for at, node in reversed(list(enumerate(nodes))):
        if reads[at] <= constants:
            places[at] = min(first_read.get(name, len(nodes)) for name in node.output)
        first_read.update({n: min(first_read.get(n, len(nodes)), places[at]) for n in reads[at]})
    return [nodes[at] for at in sorted(range(len(nodes)), key=places.__getitem__)]


def _is_weight(tensor: TensorProto) -> bool:
    return len(tensor.dims) > 1 and tensor.data_location == TensorProto.EXTERNAL


def _reads(node: NodeProto) -> set[str]:
    """With what its subgraphs read, and so with their own names, which are none of the graph's."""
    return {name for each in walk([node]) for name in each.input if name}
