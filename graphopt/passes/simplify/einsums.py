"""Axes along which an Einsum broadcasts."""

from graphopt.ir.builder import Builder
from graphopt.ir.einsum import einsum_terms
from graphopt.ir.graph import Node, Value
from graphopt.ir.rules import rule


@rule("Einsum")
def squeeze_broadcast_axes(node: Node, build: Builder) -> Value | None:
    """Einsum<"ij,ij->i">(a[1,3], b[3,3]) -> Einsum<"j,ij->i">(Squeeze(a), b)

    onnx takes each size of the result from the first operand with that letter, also if that is a 1.
    A runtime then refuses a model in which folding shows that the size is another.
    """
    spelled = einsum_terms(node)
    if spelled is None:
        return None
    *terms, result = spelled
    sizes = dict(zip(result, node.output.shape or (), strict=True))
    inputs, seen = list(node.inputs), set[str]()
    for index, (term, value) in enumerate(zip(terms, node.inputs, strict=True)):
        ones = {letter for letter, size in zip(term, value.shape or (), strict=True) if size == 1}
        idle = {letter for letter in ones - seen if sizes.get(letter, 1) != 1}
        seen |= set(term) - idle
        if idle:
            axes = [axis for axis, letter in enumerate(term) if letter in idle]
            inputs[index] = build.Squeeze(value, axes=axes)
            terms[index] = "".join(letter for letter in term if letter not in idle)
    if not build.nodes:
        return None
    return build.like(node, inputs, equation=f"{','.join(terms)}->{result}").output
