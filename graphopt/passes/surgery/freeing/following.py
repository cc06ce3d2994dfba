"""Follows the batch from the inputs to the outputs, and proves that its rows stay apart."""

from graphopt.analysis.row_operators import FINDERS
from graphopt.analysis.rows import rows_ahead
from graphopt.ir import facts
from graphopt.ir.graph import Node, Value
from graphopt.ir.needs import needed_nodes
from graphopt.passes.surgery.freeing import reshapes
from graphopt.passes.surgery.freeing.batch import Batch, Place, Prevented, shape_of


def follow(batch: Batch) -> dict[Value, dict[int, str]]:
    """Raises Prevented. Returns the batch's axis in each output, named if it holds no more."""
    graph, places = batch.rewriter.model.graph, batch.places
    needed, measured = needed_nodes(graph.outputs, whole_subgraphs=True), set[Value]()
    for node in [node for node in graph.nodes if node in needed]:
        data = node.inputs[:1] if node.op == "CastLike" else node.reads()
        given = {value: places[value] for value in data if value in places}
        if not given:
            measured.update(() if measured.isdisjoint(data) else node.outputs)
        elif node.op in ("Shape", "Size"):
            measured.add(reshapes.measure(node, batch, given[data[0]]))
        else:
            _pass_through(node, batch, given)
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


def _pass_through(node: Node, batch: Batch, given: dict[Value, Place]) -> None:
    """Gives the results their places, and mends what the node has of the fixed size."""
    if node.op not in FINDERS or node.suspect:
        raise Prevented(node, "is not known to keep the rows of a batch apart")
    for value in filter(lambda value: value.name, (*node.inputs, *node.outputs)):
        shape_of(value, node)
    place = next(iter(given.values()))
    if given.keys().isdisjoint(node.inputs[1:]):
        if node.op in facts.VIEWS and node.op != "Identity":
            batch.places[node.output] = reshapes.view(node, batch, place)
            return
        if node.op == "Slice" and reshapes.take_whole_batch(node, batch, place):
            return
    axes = {value: each.axis for value, each in given.items()}
    found = rows_ahead(node, axes, batch.rewriter.model.opset)
    if found is None or any(each.outer != place.outer for each in given.values()):
        raise Prevented(node)
    operands, results = found
    for index, axis in operands.items():
        if node.inputs[index] not in given:
            batch.repeat(node, index, Place(axis, place.outer))
    if node.op == "Expand":
        reshapes.mend_expand(node, batch, place)
    elif node.op == "Resize":
        reshapes.mend_resize(node, batch, place)
    batch.places.update({value: Place(axis, place.outer) for value, axis in results.items()})


def _interleaver(value: Value, batch: Batch) -> Node:
    while True:
        node = value.producer
        assert node is not None
        earlier = [v for v in node.inputs if v in batch.places and batch.places[v].outer != 1]
        if not earlier:
            return node
        value = earlier[0]
