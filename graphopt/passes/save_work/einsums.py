"""An Einsum of two operands as a MatMul, which a runtime can pack weights for and fuse."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from graphopt.analysis.rounding import rounding_matters
from graphopt.ir import dims, dtypes
from graphopt.ir.builder import Builder
from graphopt.ir.dims import Dim
from graphopt.ir.graph import Node, Value
from graphopt.ir.rules import rule
from graphopt.passes.reshaping import reshaped

Letters = Sequence[str | int]  # an axis under the dots is a number, counted from their end


class Operand(NamedTuple):
    value: Value
    letters: Letters

    def size(self, letter: str | int) -> Dim:
        return (self.value.shape or ())[self.letters.index(letter)]


@rule("Einsum", if_faster=True)
def einsum_as_matmul(node: Node, build: Builder) -> Value | None:
    """Einsum<"bqd,bkd->bqk">(a, b) -> MatMul(a, Transpose(b))"""
    parsed = _parsed(node) if node.output.dtype in (dtypes.FLOAT, dtypes.DOUBLE) else None
    if parsed is None or rounding_matters(node.output, build):
        return None
    a, b, result = parsed
    # The weight goes second; or else the operand that has the result's last axis.
    is_swapped = a.value.tensor is not None or (
        b.value.tensor is None and not set(result[-1:]) <= set(b.letters)
    )
    a, b = (b, a) if is_swapped else (a, b)
    batch = [each for each in result if each in a.letters and each in b.letters]
    rows = [each for each in result if each not in b.letters]
    columns = [each for each in result if each not in a.letters]
    summed = [each for each in a.letters if each not in result]
    if {*summed} != {*b.letters} - {*result}:
        return None
    if not all(_meet(a.size(each), b.size(each), build) for each in summed):
        return None
    # Against one matrix, the rows may stay on several axes.
    row_groups = [[each] for each in rows] if rows and not batch else [rows]
    left = _grouped(a, [*([each] for each in batch), *row_groups, summed], build)
    right = _grouped(b, [*([each] for each in batch), summed, columns], build)
    if left is None or right is None:
        return None
    order = [*batch, *rows, *columns]
    product = build.MatMul(left, right)
    sizes = (*(product.shape or ())[: len(batch)], *map(a.size, rows), *map(b.size, columns))
    split = reshaped(build, product, sizes)
    return split and _transposed(Operand(split, order), result, build)


def _meet(a: Dim, b: Dim, build: Builder) -> bool:
    """An Einsum broadcasts along a summed axis too, where a MatMul refuses."""
    return a == b or (build.target.refusals_accepted and 1 not in (a, b))


def _parsed(node: Node) -> tuple[Operand, Operand, Letters] | None:
    """None unless each letter stands once in a term, so that no diagonal is taken."""
    given, arrow, wanted = node.attrs["equation"].replace(" ", "").partition("->")
    ranks = [value.rank for value in (*node.inputs, node.output)]
    if len(node.inputs) != 2 or None in ranks:
        return None
    if not arrow:
        counts = Counter(filter(str.isalpha, given))
        wanted = "..." * ("..." in given) + "".join(sorted(x for x in counts if counts[x] == 1))
    a, b, result = map(_letters, (*given.split(","), wanted), ranks)
    if any(len({*term}) != rank for term, rank in zip((a, b, result), ranks, strict=True)):
        return None
    return Operand(node.inputs[0], a), Operand(node.inputs[1], b), result


def _letters(term: str, rank: int | None) -> Letters:
    head, _, tail = term.partition("...")
    return [*head, *reversed(range((rank or 0) - len(head) - len(tail))), *tail]


def _grouped(operand: Operand, groups: Sequence[Letters], build: Builder) -> Value | None:
    """With one axis for each group of letters."""
    order = [letter for group in groups for letter in group]
    shape = tuple(dims.volume(map(operand.size, group)) for group in groups)
    fixed, weight = dims.static(shape), operand.value.tensor
    if weight is None or fixed is None:
        return reshaped(build, _transposed(operand, order, build), shape)
    if weight.shape == fixed and order == operand.letters:
        return operand.value
    turned = weight.numpy().transpose([operand.letters.index(letter) for letter in order])
    return build.constant(turned.reshape(fixed).copy(), name=operand.value.name)


def _transposed(operand: Operand, order: Letters, build: Builder) -> Value:
    perm = [operand.letters.index(letter) for letter in order]
    return operand.value if perm == sorted(perm) else build.Transpose(operand.value, perm=perm)
