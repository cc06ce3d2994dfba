"""The `lookup-tables` pass: finds embedding tables, and stores and reads them no more than once."""

from graphopt.ir.graph import Model
from graphopt.ir.rewriter import Rewriter
from graphopt.options import Options
from graphopt.passes import Pass, Remarks
from graphopt.passes.lookup_tables.distribution import faults, mark_distributed, protect_marked
from graphopt.passes.lookup_tables.finder import Lookup, Table, find_tables
from graphopt.passes.lookup_tables.one_hot import one_hot_to_lookup
from graphopt.passes.lookup_tables.repeats import drop_repeated_lookups
from graphopt.passes.lookup_tables.tying import tie_transposed_copies

__all__ = ["PASS", "Lookup", "Table", "faults", "find_tables", "mark_distributed", "protect_marked"]


def _run(rewriter: Rewriter, _options: Options) -> None:
    if any(node.op == "OneHot" for node in rewriter.model.walk()):
        rewriter.apply([one_hot_to_lookup])
    tables = find_tables(rewriter.model)
    for table in tables:
        drop_repeated_lookups(table, rewriter)
    tie_transposed_copies(tables, rewriter)


def _remarks(model: Model, _options: Options) -> Remarks:
    return Remarks(warnings=[fault.message for fault in faults(model)])


PASS = Pass(
    "lookup-tables",
    "Store a tied table once, make lookups of one-hot products, and drop repeated lookups",
    _run,
    _remarks,
    rules=("one_hot_to_lookup", "tie_table", "drop_repeated_lookup"),
)
