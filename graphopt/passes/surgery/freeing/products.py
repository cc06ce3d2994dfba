"""Follows the batch through the nodes where operands meet: by broadcasting, or in products."""

from collections.abc import Iterable

from graphopt.ir.einsum import einsum_terms
from graphopt.ir.graph import Node
from graphopt.passes.surgery.freeing.batch import Batch, Place, Prevented, shape_of

# Of a recurrent layer: the batch's axis in the data, the lengths and the first states.
_BATCH_AXES = {0: 1, 4: 0, 5: 1, 6: 1}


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
    *terms, result = einsum_terms(node) or [""]
    held = {
        (term[batch.places[value].axis], batch.places[value].outer)
        for value, term in zip(node.inputs, terms, strict=False)
        if value in batch.places
    }
    if len(held) != 1:
        raise Prevented(node)
    label, outer = held.pop()
    if label not in result or any(term.count(label) > 1 for term in terms):
        raise Prevented(node)
    axes = {index: term.index(label) for index, term in enumerate(terms) if label in term}
    place = Place(result.index(label), outer)
    for index, axis in list(axes.items()):
        if shape_of(node.inputs[index], node)[axis] != shape_of(node.output)[place.axis]:
            del axes[index]  # it is broadcast
    return in_step(node, batch, axes, place)


def attention(node: Node, batch: Batch) -> Place:
    axes = {index: 0 for index in range(len(node.inputs)) if node.input(index)}
    mask = node.input(3)
    if mask is not None and (mask.rank != 4 or shape_of(mask)[0] != shape_of(node.output)[0]):
        shape_of(mask, node)
        del axes[3]  # it is broadcast
    first = next(value for value in node.inputs if value in batch.places)
    return in_step(node, batch, axes, batch.places[first]._replace(axis=0))


def in_step(node: Node, batch: Batch, axes: dict[int, int], result: Place) -> Place:
    """These operands have the rows on these axes, and no other operand has any."""
    for index, value in enumerate(node.inputs):
        wanted = result._replace(axis=axes[index]) if index in axes else None
        if value in batch.places:
            if batch.places[value] != wanted:
                raise Prevented(node)
        elif wanted is not None:
            batch.repeat(node, index, wanted)
    return result


def recurrent(node: Node, batch: Batch) -> list[Place]:
    axis = 1 - node.attrs.get("layout", 0)
    axes = {index: axis * usual for index, usual in _BATCH_AXES.items() if node.input(index)}
    first = next(value for value in node.inputs if value in batch.places)
    place = in_step(node, batch, axes, batch.places[first]._replace(axis=axis))
    return [place._replace(axis=2 * axis), place, place]
