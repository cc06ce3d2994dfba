"""Finds an attention: two products, and between them a softmax of scaled and masked scores."""

from collections.abc import Iterator
from typing import NamedTuple

from graphopt.ir import dims, dtypes, facts
from graphopt.ir.builder import Builder
from graphopt.ir.graph import Node, Value
from graphopt.passes.matching import either_order
from graphopt.passes.scalars import scalar_step

_MOST_STEPS = 8  # between the first product and the softmax

Order = tuple[int, ...]


class Product(NamedTuple):
    """A batch of matrix products. Each order takes an operand, or the result, to MatMul's."""

    left: Value
    right: Value
    left_order: Order = ()
    right_order: Order = ()
    result_order: Order = ()


class Step(NamedTuple):
    """A node on the way from the first product to the second, and its input on that way."""

    node: Node
    scores: Value


class Pattern(NamedTuple):
    first: Product  # of the queries and the turned keys
    steps: list[Step]  # from there to the softmax
    second: Product  # of the weights and the values
    guarded: bool  # a row of NaN among the weights becomes 0
    heads: int | None  # if views part the heads from the batch, or join them to it


def find_attention(node: Node) -> Pattern | None:
    """The attention that ends in this node, if nothing else reads its scores or weights."""
    for second in _products(node):
        weights, views = second.left, []
        if second.left_order or weights.only_user is not node:
            continue
        if (view := weights.made_by(*facts.VIEWS)) and view.inputs[0].only_user is view:
            weights, views = view.inputs[0], [view]
        unguarded = without_nan_guard(weights, 0)
        softmax = (unguarded or weights).made_by("Softmax")
        if softmax is None or not _is_along_keys(softmax):
            continue
        for first, steps in _ways_to(softmax.inputs[0], _MOST_STEPS):
            views += [step.node for step in steps if step.node.op in facts.VIEWS]
            heads = {_heads_of(view) for view in views}
            if len(heads) > 1 or None in heads:
                return None
            return Pattern(first, steps, second, unguarded is not None, next(iter(heads), None))
    return None


def without_nan_guard(value: Value, number: float | None = None) -> Value | None:
    """x, for Where(IsNaN(x), number, x) with no other reader of x."""
    where = value.made_by("Where")
    test = where and where.inputs[0].only_made_by("IsNaN")
    if where is None or test is None or test.inputs[0] is not where.inputs[2]:
        return None
    x = where.inputs[2]
    filled = number is None or (where.inputs[1].scalar == number and value.rank == x.rank)
    return x if filled and len(x.uses) == 2 else None


def in_order(build: Builder, value: Value, order: Order) -> Value:
    return build.Transpose(value, perm=order) if order else value


def _is_along_keys(softmax: Node) -> bool:
    rank = softmax.output.rank or 0
    is_last = softmax.attrs.get("axis", -1) in (-1, rank - 1)
    return is_last and rank in (3, 4) and softmax.output.dtype == dtypes.FLOAT


def _ways_to(scores: Value, reach: int) -> Iterator[tuple[Product, list[Step]]]:
    node = scores.producer
    if node is None or not reach or not scores.only_made_by(node.op):
        return
    yield from ((first, []) for first in _products(node) if not first.result_order)
    for earlier in _scores_among_inputs(node):
        if earlier.rank == scores.rank or node.op in facts.VIEWS:
            for first, steps in _ways_to(earlier, reach - 1):
                yield first, [*steps, Step(node, earlier)]


def _scores_among_inputs(node: Node) -> list[Value]:
    if node.op in facts.VIEWS:
        return node.inputs[:1]
    if node.op in ("Mul", "Div"):
        step = scalar_step(node)
        return [step.source] if step is not None and 2**-20 < step.scale < 2**20 else []
    if node.op == "Add":
        return [a for a, b in either_order(node) if a is not b]
    if node.op == "Where" or (node.op == "Max" and len(node.inputs) == 2):
        a, b = node.inputs[-2:]
        return [scores for scores, fill in ((a, b), (b, a)) if fill.scalar is not None]
    return []


def _heads_of(view: Node) -> int | None:
    """For a view between [batch * heads, rows, columns] and [batch, heads, rows, columns]."""
    before, after = view.inputs[0].shape or (), view.output.shape or ()
    joined, parted = sorted((before, after), key=len)
    # Adding a mask leaves sizes that are only known to be the mask's or the scores'.
    pairs = zip(before[-2:], after[-2:], strict=False)
    stay = all(
        a == b or (b != 1 and not isinstance(a, int) and dims.broadcast(a, b) == a)
        for a, b in pairs
    )
    if (len(joined), len(parted)) != (3, 4) or not stay:
        return None
    return parted[1] if isinstance(parted[1], int) and parted[1] else None


def _products(node: Node) -> Iterator[Product]:
    """Each way to read a node as a batch of matrix products, with operands of its own rank."""
    if node.op not in ("MatMul", "Einsum") or len(node.inputs) != 2:
        return
    rank = node.output.rank
    if rank not in (3, 4) or any(value.rank != rank for value in node.inputs):
        return
    if node.op == "MatMul":
        yield Product(node.inputs[0], node.inputs[1])
        return
    operands, _, result = node.attrs["equation"].replace(" ", "").partition("->")
    terms = operands.split(",")
    if all(term.isalpha() and len(set(term)) == len(term) == rank for term in (*terms, result)):
        yield from _einsum(node.inputs, terms, result)
        yield from _einsum(node.inputs[::-1], terms[::-1], result)


def _einsum(operands: list[Value], terms: list[str], result: str) -> Iterator[Product]:
    left, right = terms
    row, column, inner = set(left) - set(right), set(right) - set(left), set(left) - set(result)
    if not len(row) == len(column) == len(inner) == 1 or row == inner or not column <= set(result):
        return
    batch = [letter for letter in left if letter in right and letter in result]
    orders = (
        _order(left, [*batch, *row, *inner]),
        _order(right, [*batch, *inner, *column]),
        _order(result, [*batch, *row, *column]),
    )
    yield Product(operands[0], operands[1], *orders)


def _order(letters: str, wanted: list[str]) -> Order:
    """Empty if they are in that order already."""
    return () if list(letters) == wanted else tuple(map(letters.index, wanted))
