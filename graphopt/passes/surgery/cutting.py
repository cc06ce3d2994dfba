"""`--start-at`: interior values become inputs, and what led to them goes."""

from graphopt.analysis.freed_sizes import freed_sizes
from graphopt.errors import GraphoptError, unknown_name
from graphopt.ir import dtypes
from graphopt.ir.graph import Value
from graphopt.ir.proto import ValueInfoProto
from graphopt.ir.rewriter import Rewriter
from graphopt.ir.to_proto import info_of
from graphopt.options import Options
from graphopt.passes.simplify.functions import inline_functions
from graphopt.passes.surgery.pins import drop_unused_inputs, pin_shape


def cut_and_free(rewriter: Rewriter, options: Options) -> None:
    """Sizes are freed before the cut, so that the new inputs have them, unless one is theirs."""
    graph = rewriter.model.graph
    starts = [name for name in options.start_at if name not in {v.name for v in graph.inputs}]
    pinned = [name for name in starts if name in options.input_shapes]
    ends = [name for name in options.outputs if name not in graph.declared_outputs]
    _find_types(rewriter, {*starts, *ends})
    if not pinned:
        _free(rewriter, options)
    if starts:
        _cut(rewriter, list(dict.fromkeys(starts)))
    for name in pinned:
        pin_shape(rewriter, name, options.input_shapes[name])
    if pinned:
        _free(rewriter, options)


def _find_types(rewriter: Rewriter, names: set[str]) -> None:
    """No type is proved behind a call of a local function, until that is inlined."""
    if not names or not rewriter.model.header.functions:
        return
    rewriter.refresh()
    for may_grow in (False, True):
        if any(v.name in names and v.shape is None for v in rewriter.model.graph.values()):
            inline_functions(rewriter, may_grow)


def _free(rewriter: Rewriter, options: Options) -> None:
    if freed := freed_sizes(rewriter.model.graph.inputs, options.input_shapes):
        from graphopt.passes.surgery.freeing import free

        free(rewriter, freed)


def _cut(rewriter: Rewriter, names: list[str]) -> None:
    model, graph = rewriter.model, rewriter.model.graph
    if model.training:
        raise GraphoptError("a training model can't be cut, as its steps need all of it")
    rewriter.refresh()
    values = {value.name: value for value in graph.values()}
    for name in names:
        if name not in values and name in model.names:
            raise GraphoptError(f"{name!r} lies in a subgraph, or leads to no output that is kept")
        if name not in values:
            raise unknown_name("value", name, values)
    declarations = [_declaration(values[name]) for name in names]
    fed = [value for value in graph.inputs if value.uses]
    inputs = [_make_input(rewriter, values[declared.name], declared) for declared in declarations]
    for value in inputs:
        if not value.uses:
            raise GraphoptError(f"no output needs {value.name!r} once the model is cut")
    graph.inputs[:0] = inputs
    drop_unused_inputs(rewriter, fed)


def _declaration(value: Value) -> ValueInfoProto:
    """The file is believed for the rank alone, and only where none was proved."""
    if value.producer is None or value.tensor is not None:
        raise GraphoptError(f"{value.name!r} is a weight, so the model can't start at it")
    if value.dtype == dtypes.UNKNOWN and value.container is None:
        raise GraphoptError(f"the type of {value.name!r} is not known; declare it in value_info")
    info = info_of(value, named_dims=True)
    said = value.declared or value.graph.declared_outputs.get(value.name)
    if value.shape is None and said is not None:
        for _ in said.type.tensor_type.shape.dim:
            info.type.tensor_type.shape.dim.add()
    return info


def _make_input(rewriter: Rewriter, value: Value, declared: ValueInfoProto) -> Value:
    new = Value(value.name, value.graph, value.dtype)
    new.declared, new.annotations = declared, value.annotations
    with rewriter.edit("start_at", value):
        rewriter.substitute(value, new)
    # Its node stays if another of its results is needed.
    value.name, value.declared, value.annotations = rewriter.model.fresh_name(new.name), None, ()
    return new
