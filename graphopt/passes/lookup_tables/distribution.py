"""Marks tables as distributed, and checks what a parameter server needs of them."""

from graphopt.errors import GraphoptError
from graphopt.ir.graph import Model, Node
from graphopt.ir.rewriter import Rewriter
from graphopt.metadata.tables import read_marks, write_marks
from graphopt.options import Options
from graphopt.passes import Fault
from graphopt.passes.lookup_tables.finder import Table, find_tables


def mark_distributed(rewriter: Rewriter, options: Options) -> None:
    """Add the marks that the user asked for."""
    if not options.distributed:
        return
    marks, tables = read_marks(rewriter.model), find_tables(rewriter.model)
    for name in options.distributed:
        if name not in marks.distributed:
            with rewriter.edit("mark_distributed", table_named(name, tables).value):
                marks.distributed.append(name)
                write_marks(rewriter.model, marks)


def protect_marked(rewriter: Rewriter, _options: Options) -> None:
    """Others know these tables by name, so no rule may fold one or make it go."""
    names = read_marks(rewriter.model).distributed
    for value in rewriter.model.values() if names else ():
        if value.name in names:
            rewriter.protect(value)


def table_named(name: str, tables: list[Table]) -> Table:
    for table in tables:
        if table.name == name:
            return table
    known = ", ".join(repr(table.name) for table in tables)
    others = f"the tables are {known}" if tables else "the model has none"
    raise GraphoptError(f"there is no lookup table {name!r}; {others}")


def faults(model: Model) -> list[Fault]:
    """What would keep a parameter server from serving the distributed tables."""
    marks = read_marks(model)
    if not marks.distributed:
        return []
    tables = [table for table in find_tables(model) if table.distributed]
    found = [
        Fault(
            table.name,
            f"the tables {tables[0].name!r} and {table.name!r} are both distributed, "
            "but all distributed lookups must share one table",
        )
        for table in tables[1:]
    ]
    for table in tables:
        # The mark decides, because merging equal lookups may have taken the local one's name.
        readers = [f"the lookup {output!r}" for name, output in marks.local if name == table.name]
        readers += map(describe_reader, table.other_readers())
        if readers:
            message = f"the distributed table {table.name!r} is also read locally, by "
            found.append(Fault(table.name, message + ", ".join(readers)))
    return found


def describe_reader(node: Node) -> str:
    return "an output of the graph" if node.is_sink else f"the {node.op} node {node.label!r}"
