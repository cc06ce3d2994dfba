"""Frees sizes that a model fixes, or names the node that prevents it."""

from collections.abc import Iterator

from graphopt.analysis.freed_sizes import Freed
from graphopt.errors import GraphoptError
from graphopt.ir.graph import Model, Value
from graphopt.ir.rewriter import Rewriter
from graphopt.passes.simplify.folding import fold_constant
from graphopt.passes.simplify.functions import inline_functions
from graphopt.passes.surgery.freeing.batch import Batch, Prevented
from graphopt.passes.surgery.freeing.following import follow
from graphopt.passes.surgery.freeing.lengths import require_no_fixed_length
from graphopt.passes.surgery.pins import declaration


def free(rewriter: Rewriter, freed: list[Freed]) -> None:
    model = rewriter.model
    if model.training:
        raise GraphoptError("the sizes of a training model can't be freed")
    for each in freed:
        if each.value.default is not None or each.size == 0:
            raise GraphoptError(f"{_subject(each)} can't be freed: it has a default, or is empty")
    rewriter.refresh()
    inline_functions(rewriter, may_grow=True)
    for together in _groups(freed):
        rewriter.refresh()
        try:
            if together[0].is_batch:
                rewriter.apply([fold_constant])  # more shapes are known then
                rewriter.refresh()
                names = follow(Batch(rewriter, together))
            else:
                names = require_no_fixed_length(rewriter, together)
        except Prevented as fault:
            node = f"the node {fault.node.label!r} ({fault.node.op})"
            raise GraphoptError(f"{_subject(together[0])} can't be freed: {node} {fault}") from None
        _declare(rewriter, together, names)
        rewriter.analysis.forget()


def _subject(freed: Freed) -> str:
    return f"axis {freed.axis} of the input {freed.value.name!r}"


def _groups(freed: list[Freed]) -> Iterator[list[Freed]]:
    """Lengths go first, while they can still be told by their numbers."""
    lengths = [each for each in freed if not each.is_batch]
    return filter(None, (lengths, [each for each in freed if each.is_batch]))


def _declare(rewriter: Rewriter, freed: list[Freed], names: dict[Value, dict[int, str]]) -> None:
    """`names` has the axes whose size now varies, each with its name or with none."""
    with rewriter.edit("free_size", freed[0].value):
        for each in freed:
            each.value.declared = declaration(each.value)
            each.value.declared.type.tensor_type.shape.dim[each.axis].dim_param = each.name
        _forget_interior_shapes(rewriter.model)
        graph = rewriter.model.graph
        for value in graph.outputs:
            if value.name not in graph.declared_outputs:
                continue
            info = graph.declared_outputs[value.name] = declaration(value, is_output=True)
            for axis, dim in enumerate(info.type.tensor_type.shape.dim):
                if name := names.get(value, {}).get(axis):
                    dim.dim_param = name
                elif name is not None:
                    dim.Clear()


def _forget_interior_shapes(model: Model) -> None:
    for value in model.values():
        if value.producer and value.declared and value.declared.type.HasField("tensor_type"):
            value.declared = declaration(value)
            value.declared.type.tensor_type.ClearField("shape")
