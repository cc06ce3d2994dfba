"""Reads the equation of an Einsum."""

from collections import Counter
from string import ascii_letters

from graphopt.ir.graph import Node


def einsum_terms(node: Node) -> list[str] | None:
    """The term of each operand and of the result, with spare letters in the place of dots."""
    given, arrow, wanted = node.attrs["equation"].replace(" ", "").partition("->")
    if not arrow:
        counts = Counter(filter(str.isalpha, given))
        wanted = "..." * ("..." in given) + "".join(sorted(x for x in counts if counts[x] == 1))
    spare = "".join(letter for letter in ascii_letters if letter not in given)
    terms = []
    for term, value in zip((*given.split(","), wanted), (*node.inputs, node.output), strict=False):
        dotted = (value.rank or 0) - len(term.replace("...", ""))
        terms.append(term.replace("...", spare[:dotted][::-1]))
        if len(terms[-1]) != value.rank:
            return None
    return terms if len(terms) == len(node.inputs) + 1 else None
