"""Follows the batch from the inputs to the outputs, and proves that its rows stay apart."""

from collections.abc import Callable, Iterable

from graphopt.ir import facts
from graphopt.ir.facts import Trait
from graphopt.ir.graph import Node, Value
from graphopt.ir.needs import needed_nodes
from graphopt.passes.surgery.freeing import products, reshapes
from graphopt.passes.surgery.freeing.batch import Batch, Place, Prevented, shape_of

_Rule = Callable[[Node, Batch], Place | list[Place]]
_RuleOfData = Callable[[Node, Batch, Place], Place]


def follow(batch: Batch) -> dict[Value, dict[int, str]]:
    """Raises Prevented. Returns the batch's axis in each output, named if it holds no more."""
    graph, places = batch.rewriter.model.graph, batch.places
    needed, measured = needed_nodes(graph.outputs, whole_subgraphs=True), set[Value]()
    for node in [node for node in graph.nodes if node in needed]:
        read = [value for value in node.reads() if value in places]
        if not read:
            measured.update(() if measured.isdisjoint(node.reads()) else node.outputs)
        elif node.op in ("Shape", "Size"):
            measured.add(reshapes.measure(node, batch, places[read[0]]))
        elif node.op != "CastLike" or node.inputs[0] in places:
            if node.op not in _RULES or node.suspect:
                raise Prevented(node, "is not known to keep the rows of a batch apart")
            for value in filter(lambda value: value.name, node.outputs):
                shape_of(value)
            found = _RULES[node.op](node, batch)
            each = found if isinstance(found, list) else [found] * len(node.outputs)
            places.update(
                (v, place) for v, place in zip(node.outputs, each, strict=False) if v.name
            )
    names = {}
    for value in graph.outputs:
        if value in measured and value.producer is not None:
            raise Prevented(value.producer, "makes an output from the size of the batch")
        if value in places:
            axis, outer = places[value]
            if outer != 1:
                raise Prevented(_interleaver(value, batch), "interleaves the rows of the batch")
            names[value] = {axis: batch.first.name * (shape_of(value)[axis] == batch.size)}
    return names


def _interleaver(value: Value, batch: Batch) -> Node:
    while True:
        node = value.producer
        assert node is not None
        earlier = [v for v in node.inputs if v in batch.places and batch.places[v].outer != 1]
        if not earlier:
            return node
        value = earlier[0]


def _of_data(rule: _RuleOfData) -> _Rule:
    """For a node whose other operands must be the same for all rows."""

    def checked(node: Node, batch: Batch) -> Place:
        if any(value in batch.places for value in node.inputs[1:]):
            raise Prevented(node)
        return rule(node, batch, batch.places[node.inputs[0]])

    return checked


def _along(axes_of: Callable[[Node, int, int], Iterable[int] | None]) -> _Rule:
    """For a node that works along some axes, given its rank and opset, and may drop them."""

    def rule(node: Node, batch: Batch, place: Place) -> Place:
        rank = len(shape_of(node.inputs[0]))
        given = axes_of(node, rank, batch.rewriter.model.opset)
        axes = {place.axis} if given is None else {axis % rank for axis in given}
        if place.axis in axes:
            raise Prevented(node)
        dropped = 0 if node.output.rank == rank else sum(axis < place.axis for axis in axes)
        return place._replace(axis=place.axis - dropped)

    return _of_data(rule)


def _along_axis(default: int) -> _Rule:
    return _along(lambda node, *_: [node.attrs.get("axis", default)])


def _from_axis(node: Node, rank: int, opset: int) -> range:
    is_softmax = node.op in facts.SOFTMAXES
    first = node.attrs.get("axis", 1 if is_softmax and opset < 13 else -1) % rank
    return range(first, first + 1 if is_softmax and opset >= 13 else rank)


def _unless_resized(node: Node, _batch: Batch, place: Place) -> Place:
    """Pad and Tile. Pads that cancel would shift the rows."""
    pads = facts.ints(node, "pads", ()) if node.op == "Pad" else ()
    is_kept = shape_of(node.output)[place.axis] == shape_of(node.inputs[0])[place.axis]
    if not is_kept or min(pads or [0]) < 0:
        raise Prevented(node)
    return place


def _quantized(node: Node, _batch: Batch, place: Place) -> Place:
    if node.inputs[1].rank != 0 and node.inputs[1].shape != (1,):
        axis = node.attrs.get("axis", 1) % len(shape_of(node.output))
        if axis == place.axis or node.attrs.get("block_size"):
            raise Prevented(node)
    return place


def _transpose(node: Node, _batch: Batch, place: Place) -> Place:
    return place._replace(axis=(facts.permutation(node) or ()).index(place.axis))


def _on_images(node: Node, _batch: Batch, place: Place) -> Place:
    """Further results are statistics of the batch, or indices that count through it."""
    has_more = any(value.uses for value in node.outputs[1:]) or node.attrs.get("training_mode")
    if place.axis != 0 or has_more or node.op in ("RoiAlign", "MaxUnpool"):
        raise Prevented(node)
    return place


def _side_by_side(node: Node, batch: Batch) -> Place:
    """All operands have the batch, at one place."""
    place, *others = {batch.places[value] for value in node.inputs if value in batch.places}
    if node.op == "GridSample":
        is_apart = place.axis == 0
    elif node.op == "GatherND":
        is_apart = place.axis < node.attrs.get("batch_dims", 0)
    else:
        is_apart = place.axis != node.attrs.get("axis", 0) % len(shape_of(node.output))
    if others or not is_apart:
        raise Prevented(node)
    for index, value in enumerate(node.inputs):
        if shape_of(value, node)[place.axis] != shape_of(node.output)[place.axis]:
            raise Prevented(node)
        if value not in batch.places:
            batch.repeat(node, index, place)
    return place


def _gather(node: Node, batch: Batch) -> Place:
    data, indices = node.inputs
    axis = node.attrs.get("axis", 0) % len(shape_of(data, node))
    if data not in batch.places:
        return batch.places[indices]._replace(axis=axis + batch.places[indices].axis)
    place = batch.places[data]
    if indices in batch.places or place.axis == axis:
        raise Prevented(node)
    moved = len(shape_of(indices, node)) - 1 if place.axis > axis else 0
    return place._replace(axis=place.axis + moved)


_KEPT = _of_data(lambda _node, _batch, place: place)
_RULES: dict[str, _Rule] = {
    **dict.fromkeys(facts.ELEMENTWISE, products.elementwise),
    **dict.fromkeys(facts.VIEWS, _of_data(reshapes.view)),
    **dict.fromkeys(facts.REDUCTIONS, _along(lambda node, *_: facts.ints(node, "axes") or None)),
    **dict.fromkeys(facts.ops_with(Trait.CHANNELS_FIRST), _of_data(_on_images)),
    **dict.fromkeys(facts.ops_with(Trait.RECURRENT), products.recurrent),
    **dict.fromkeys(facts.SOFTMAXES, _along(_from_axis)),
    **dict.fromkeys(("LayerNormalization", "RMSNormalization"), _along(_from_axis)),
    **dict.fromkeys(("ArgMax", "ArgMin", "Split"), _along_axis(0)),
    **dict.fromkeys(("TopK", "LpNormalization"), _along_axis(-1)),
    **dict.fromkeys(("Identity", "Dropout", "RandomNormalLike", "RandomUniformLike"), _KEPT),
    **dict.fromkeys(("QuantizeLinear", "DequantizeLinear"), _of_data(_quantized)),
    **dict.fromkeys(("Resize", "Upsample"), _of_data(reshapes.resize)),
    **dict.fromkeys(("Pad", "Tile"), _of_data(_unless_resized)),
    **dict.fromkeys(("Concat", "GatherElements", "ScatterElements"), _side_by_side),
    **dict.fromkeys(("GatherND", "GridSample"), _side_by_side),
    **dict.fromkeys(("MatMul", "MatMulInteger"), products.matmul),
    "Attention": products.attention,
    "CastLike": lambda node, batch: batch.places[node.inputs[0]],
    "CumSum": _along(lambda n, *_: None if n.inputs[1].scalar is None else [n.inputs[1].scalar]),
    "Einsum": products.einsum,
    "Expand": _of_data(reshapes.expand),
    "Gather": _gather,
    "Gemm": products.gemm,
    "Slice": _of_data(reshapes.slice_),
    "Transpose": _of_data(_transpose),
    "Trilu": _along(lambda *_: [-2, -1]),
}
