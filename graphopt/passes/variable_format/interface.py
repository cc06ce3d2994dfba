"""`--input-layout` and `--output-layout`."""

from graphopt.errors import GraphoptError, unknown_name
from graphopt.ir.graph import Model, Value
from graphopt.ir.rewriter import Rewriter
from graphopt.ir.tensor import Tensor
from graphopt.metadata.formats import record_interface
from graphopt.options import Options
from graphopt.passes.variable_format.layouts import Permutation, inverse, permuted_declaration
from graphopt.passes.variable_format.state import states


def change_layouts(rewriter: Rewriter, options: Options) -> None:
    """Each input and output keeps its name and place, and gets a Transpose behind it."""
    if not options.input_layouts and not options.output_layouts:
        return
    model = rewriter.model
    for kind, asked, change in (
        ("input", options.input_layouts, _change_input),
        ("output", options.output_layouts, _change_output),
    ):
        for name, (old, new) in asked.items():
            value = _find(model, kind, name)
            old, new = old.upper(), new.upper()
            perm = _permutation(value, f"the {kind} {name!r}", old, new)
            if old != new:
                change(rewriter, value, perm)
                with rewriter.edit("record_layout", value):
                    record_interface(model, name, old, new)
    rewriter.refresh()


def _find(model: Model, kind: str, name: str) -> Value:
    graph = model.graph
    values = {value.name: value for value in (graph.inputs if kind == "input" else graph.outputs)}
    if name not in values:
        raise unknown_name(kind, name, values)
    value, variables = values[name], states(model)
    bound = any(name in info.update_binding.values() for info in model.training)
    for fault, holds in (
        ("is not a tensor", value.container is not None),
        ("has a sparse value", value in graph.sparse),
        ("is both an input and an output", value.is_output and value in graph.inputs),
        ("is named by the training information", value.pinned or bound or value in variables),
    ):
        if holds:
            raise GraphoptError(f"the {kind} {name!r} {fault}, so its layout can't change")
    return value


def _permutation(value: Value, subject: str, old: str, new: str) -> Permutation:
    if not old or sorted(old) != sorted(new) or len(set(old)) != len(old):
        fault = "must be the same letters in another order, each once"
        raise GraphoptError(f"the layouts {old!r} and {new!r} of {subject} {fault}")
    declared = value.graph.declared_outputs.get(value.name) or value.declared
    rank = value.rank if value.default is None else len(value.default.shape)
    if rank is None and declared is not None and declared.type.tensor_type.HasField("shape"):
        rank = len(declared.type.tensor_type.shape.dim)
    if rank not in (None, len(old)):
        raise GraphoptError(f"{subject} has rank {rank}, but the layout {old} has {len(old)} axes")
    return tuple(old.index(letter) for letter in new)


def _change_input(rewriter: Rewriter, value: Value, perm: Permutation) -> None:
    with rewriter.edit("input_layout", value) as build:
        users = list(value.uses)
        value.declared, value.shape = permuted_declaration(value.declared, perm), None
        if value.default is not None:
            value.default = Tensor.of(value.default.numpy().transpose(perm).copy())
        rewriter.substitute(value, build.Transpose(value, perm=inverse(perm)), users)


def _change_output(rewriter: Rewriter, value: Value, perm: Permutation) -> None:
    graph, name = value.graph, value.name
    with rewriter.edit("output_layout", value) as build:
        new = build.Transpose(value, perm=perm)
        value.name, new.name = build.model.fresh_name(name), name
        rewriter.substitute(value, new, [graph.sink])
        declared = permuted_declaration(graph.declared_outputs.pop(name, None), perm)
        if declared is not None:
            graph.declared_outputs[name] = declared
