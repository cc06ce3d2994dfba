"""`--rename`. It comes last, so that all other options know values by the original's names."""

from collections.abc import Mapping

from graphopt.errors import GraphoptError, unknown_name
from graphopt.ir.graph import Model, Value
from graphopt.ir.rewriter import Rewriter
from graphopt.metadata.formats import rename_interface
from graphopt.metadata.tables import read_marks, write_marks
from graphopt.options import Options


def rename(rewriter: Rewriter, options: Options) -> None:
    """All at once, so two may swap their names. An interior value gives up its own."""
    if not options.rename:
        return
    model, graph = rewriter.model, rewriter.model.graph
    interface = {value.name: value for value in (*graph.inputs, *graph.outputs)}
    _require_distinct(interface, options.rename)
    names = {interface[old]: new for old, new in options.rename.items() if old != new}
    taken = set(names.values())
    model.names.update(taken)
    for value in model.values():
        if value.name in taken and value not in names:
            names[value] = model.fresh_name(value.name)
    _require_unbound(model, names)
    changes = {value.name: new for value, new in names.items() if value.graph is graph}
    for each in model.graphs():
        own = {value.name: names[value] for value in each.outputs if value in names}
        each.declared_outputs = {own.get(n, n): info for n, info in each.declared_outputs.items()}
    for value, new in names.items():
        with rewriter.edit("rename", value):
            value.name = new
    rename_interface(model, changes)
    if (marks := read_marks(model)).local:
        marks.local = [(table, changes.get(output, output)) for table, output in marks.local]
        write_marks(model, marks)


def _require_distinct(interface: Mapping[str, Value], asked: Mapping[str, str]) -> None:
    for old, new in asked.items():
        if old not in interface:
            raise unknown_name("input or output", old, interface, "inputs and outputs")
        if not new or not isinstance(new, str):
            raise GraphoptError(f"{new!r} is no name for {old!r}")
    owners: dict[str, str] = {}
    for old in interface:
        new = asked.get(old, old)
        if owners.setdefault(new, old) != old:
            raise GraphoptError(f"{owners[new]!r} and {old!r} would both be named {new!r}")


def _require_unbound(model: Model, names: Mapping[Value, str]) -> None:
    bindings = (b for t in model.training for b in (t.update_binding, t.initialization_binding))
    bound = {name for binding in bindings for pair in binding.items() for name in pair}
    for value in names:
        if value.protected or value.name in bound or (value.pinned and value not in model.scales):
            fault = "must keep its name, by which the training information or metadata knows it"
            raise GraphoptError(f"{value.name!r} {fault}")
