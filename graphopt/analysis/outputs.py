"""What the graph says of how each of its outputs is made."""

from collections.abc import Iterator
from typing import NamedTuple

from graphopt.ir import dtypes, facts
from graphopt.ir.facts import Trait
from graphopt.ir.graph import Graph, Node, Value
from graphopt.ir.needs import needed_nodes

_SELECTORS = ("NonMaxSuppression", "TopK", "NonZero", "Compress", "Unique")
_OF_SHAPE = ("Shape", "Size")
# They stand between a model's last layer and its scores: a bias, a mask, a temperature, a cap.
_AFTER_SCORES = ("Add", "Sub", "Mul", "Div", "Where", "Cast", "Tanh", "Clip", "Concat")
_PAST_OF_PRESENT = {
    "Attention": {1: 4, 2: 5},
    "com.microsoft.GroupQueryAttention": {1: 3, 2: 4},
    "com.microsoft.MultiHeadAttention": {1: 6, 2: 7},
}


class Origin(NamedTuple):
    are_scores: bool  # they come from a product, with no normalization after it
    is_selected: bool  # its rows are chosen by suppression, TopK or their like
    # The floats from which those rows, or its integers, are chosen.
    deciding: list[Value]


def origins(graph: Graph) -> dict[str, Origin]:
    """The graph must be sorted, and its types proved."""
    learned: set[Value] = set()
    for node in graph.nodes:
        reads_learned = node.op not in _OF_SHAPE and not learned.isdisjoint(node.reads())
        if (reads_learned and not _marks_packed_rows(node)) or _has_layer(node):
            learned.update(node.outputs)
    return {output.name: _origin(output, learned) for output in graph.outputs}


def _marks_packed_rows(node: Node) -> bool:
    """Rows that are gathered by NonZero and put back by CumSum, as real tokens are, all stay."""
    users = [user for value in node.outputs for user in value.uses]
    counters = (each for user in users if user.op == "Cast" for each in user.output.uses)
    return any(user.op == "NonZero" for user in users) and any(n.op == "CumSum" for n in counters)


def _origin(output: Value, learned: set[Value]) -> Origin:
    head = _since_last_layers(output, learned)
    selectors = [node for node in head if any(each.op in _SELECTORS for each in _within(node))]
    choosers = selectors
    if output.dtype not in dtypes.FLOATS and output.container is None and not selectors:
        choosers = [node for node in head if node.output.dtype not in dtypes.FLOATS]
    read = (value for node in choosers for value in node.reads() if value in learned)
    after = {value for node in choosers for value in node.outputs}
    for node in sorted(head, key=lambda node: node.position):
        after.update(node.outputs if not after.isdisjoint(node.reads()) else ())
    deciding = [v for v in dict.fromkeys(read) if v.dtype in dtypes.FLOATS and v not in after]
    return Origin(_are_scores(output), bool(selectors) or _are_queries(output), deciding)


def _since_last_layers(output: Value, learned: set[Value]) -> list[Node]:
    found: dict[Node, None] = {}
    values = [output]
    for value in values:
        node = value.producer
        if node is not None and value in learned and node not in found and not _has_layer(node):
            found[node] = None
            values += node.reads()
    return list(found)


def _are_queries(output: Value) -> bool:
    """As in DETR: further layers work on the rows that a TopK chose, in its order."""
    rows = (output.shape or ())[1:-1]
    tops = (node for node in needed_nodes([output]) if node.op == "TopK")
    return len(rows) == 1 and any(node.inputs[-1].scalar == rows[0] for node in tops)


def _are_scores(output: Value) -> bool:
    values, seen = [] if output.made_by("Tanh", "Clip") else [output], set[Node]()
    for value in (each for given in values for each in _sources(given)):
        node = value.producer
        if node is None or node in seen:
            continue
        seen.add(node)
        # A convolution's channels come first, and scores are along the last axis.
        is_turned = output.rank == 2 or any(each.op == "Transpose" for each in seen)
        traits = facts.traits(node.op)
        if traits & (Trait.MATRIX_PRODUCT | Trait.SOFTMAX) or (node.op == "Conv" and is_turned):
            return True
        if node.op in _AFTER_SCORES or facts.has(node, Trait.MOVES_DATA):
            values += node.inputs
    return False


def caches(graph: Graph) -> dict[str, str]:
    """The outputs that are a decoder's keys and values, each with the input that it extends.

    The model itself reads them, so its other outputs show their errors.
    """
    found = {}
    for output in graph.outputs:
        for value in _sources(output):
            past = _past_of(value)
            if past is not None and past in graph.inputs and past.rank == 4:
                found[output.name] = past.name
    return found if len(found) < len(graph.outputs) else {}


def _past_of(present: Value) -> Value | None:
    node = present.producer
    if node is None:
        return None
    if node.op == "Concat":
        is_read = any(not user.is_sink and user.op != "Identity" for user in present.uses)
        return node.inputs[0] if is_read else None
    place = _PAST_OF_PRESENT.get(node.op, {}).get(node.outputs.index(present))
    return None if place is None else node.input(place)


def _sources(value: Value) -> Iterator[Value]:
    """What it is a copy of, in each branch."""
    if choice := value.made_by("If"):
        for branch in choice.subgraphs:
            yield from _sources(branch.outputs[choice.outputs.index(value)])
    elif copy := value.made_by("Identity"):
        yield from _sources(copy.inputs[0])
    else:
        yield value


def _within(node: Node) -> Iterator[Node]:
    yield node
    for graph in node.subgraphs:
        yield from graph.walk()


def _has_layer(node: Node) -> bool:
    return any(facts.has(each, Trait.LAYER) for each in _within(node))
