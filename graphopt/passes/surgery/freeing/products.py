"""Follows the batch through the nodes where operands meet: by broadcasting, or in products."""

from collections.abc import Iterable

from graphopt.ir.graph import Node
from graphopt.passes.surgery.freeing.batch import Batch, Place, Prevented, shape_of

_STATES = {4: 0, 5: 1, 6: 1}  # of a recurrent layer: the batch's axis in lengths and first states


def elementwise(node: Node, batch: Batch) -> Place:
    given = [index for index in range(len(node.inputs)) if node.input(index)]
    first = next(value for value in node.inputs if value in batch.places)
    place = batch.places[first]
    result = place._replace(axis=place.axis + len(shape_of(node.output)) - len(shape_of(first)))
    return _broadcast(node, batch, given, result)


def _broadcast(node: Node, batch: Batch, operands: Iterable[int], result: Place) -> Place:
    """Rows must meet their own rows, or what is the same for all."""
    shape = shape_of(node.output)
    for index in operands:
        value = node.inputs[index]
        own = shape_of(value, node)
        place = result._replace(axis=result.axis + len(own) - len(shape))
        if value in batch.places:
            is_spread = isinstance(own[place.axis], int) and own[place.axis] != shape[result.axis]
            if batch.places[value] != place or is_spread:
                raise Prevented(node)
        elif place.axis >= 0 and own[place.axis] != 1:
            batch.repeat(node, index, place)
    return result


def matmul(node: Node, batch: Batch) -> Place:
    a, b = node.inputs[:2]
    side = int(a not in batch.places)
    value, other = (b, a) if side else (a, b)
    if value not in batch.places or any(v in batch.places for v in node.inputs[2:]):
        raise Prevented(node)
    place, rank = batch.places[value], len(shape_of(value))
    from_end, is_vector = rank - place.axis, len(shape_of(other, node)) == 1
    if rank == 1 or from_end == 1 + side or (is_vector and side):
        raise Prevented(node)
    result = place._replace(axis=len(shape_of(node.output)) + is_vector - from_end)
    if from_end > 2 and not is_vector:
        return _broadcast(node, batch, range(2), result)
    if other in batch.places:
        raise Prevented(node)
    return result


def gemm(node: Node, batch: Batch) -> Place:
    sides = [side for side in range(2) if node.inputs[side] in batch.places]
    if len(sides) != 1:
        raise Prevented(node)
    side, place = sides[0], batch.places[node.inputs[sides[0]]]
    if place.axis != side ^ bool(node.attrs.get("transB" if side else "transA")):
        raise Prevented(node)
    return _broadcast(node, batch, [2] if node.input(2) else [], place._replace(axis=side))


def einsum(node: Node, batch: Batch) -> Place:
    left, _, right = node.attrs["equation"].replace(" ", "").partition("->")
    terms = list(zip(node.inputs, left.split(","), strict=True))
    held = {
        (term[batch.places[v].axis :][:1], batch.places[v].outer)
        for v, term in terms
        if v in batch.places
    }
    (letter, outer), *others = held
    if others or "." in left or letter not in right:
        raise Prevented(node)
    if any(term.count(letter) != (value in batch.places) for value, term in terms):
        raise Prevented(node)
    return Place(right.index(letter), outer)


def recurrent(node: Node, batch: Batch) -> list[Place]:
    is_batch_first = node.attrs.get("layout", 0)
    place = batch.places.get(node.inputs[0])
    if place is None or place.axis != 1 - is_batch_first:
        raise Prevented(node)
    for index, value in enumerate(node.inputs[1:], 1):
        wanted = place._replace(axis=_STATES[index] * place.axis) if index in _STATES else None
        if value in batch.places:
            if batch.places[value] != wanted:
                raise Prevented(node)
        elif wanted is not None and node.input(index):
            batch.repeat(node, index, wanted)
    return [place._replace(axis=2 * place.axis), place, place]
