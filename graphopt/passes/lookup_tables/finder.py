"""Finds the lookup tables: weights of which a Gather reads rows."""

from dataclasses import dataclass, field

from graphopt.ir import dtypes, facts
from graphopt.ir.facts import Trait
from graphopt.ir.graph import Model, Node, Value
from graphopt.metadata.tables import read_marks

# What may stand between a table and its Gather.
CONVERSIONS = (*facts.VIEWS, *facts.ops_with(Trait.DEQUANTIZES), "Cast", "CastLike", "Transpose")


@dataclass(frozen=True)
class Lookup:
    gather: Node
    conversions: tuple[Node, ...]  # from the table to the Gather
    ids: Value  # before any reshaping, casting or range guard
    output: Value  # after the zeroing of padding rows
    local: bool  # its importer says that it does not go to the parameter server


@dataclass(eq=False)
class Table:
    value: Value
    distributed: bool
    lookups: list[Lookup] = field(default_factory=list)  # in node order

    @property
    def name(self) -> str:
        return self.value.name

    @property
    def ids(self) -> list[str]:
        return [lookup.ids.name for lookup in self.lookups if not lookup.local]

    @property
    def outputs(self) -> list[str]:
        return [lookup.output.name for lookup in self.lookups if not lookup.local]

    def other_readers(self) -> list[Node]:
        """The nodes that need the table's data and are no lookups. A sink stands for an output."""
        gathers = {lookup.gather for lookup in self.lookups}
        readers: dict[Node, None] = {}
        forms = [self.value]
        for form in forms:
            for user in form.uses:
                places = [place for place, value in enumerate(user.inputs) if value is form]
                if places == [0] and user.op in CONVERSIONS:
                    forms.append(user.output)
                elif places != [0 if user in gathers else facts.NO_NEED_BUFFER.get(user.op)]:
                    readers[user] = None
        return sorted(readers, key=lambda node: node.position)


def find_tables(model: Model) -> list[Table]:
    """The tables of a model whose shapes are inferred, in the order of their first lookups."""
    marks = read_marks(model)
    tables: dict[Value, Table] = {}
    gathers = [node for node in model.nodes_of("Gather") if len(node.inputs) == 2]
    behind = {gather: _weight_behind(gather.inputs[0]) for gather in gathers}
    # Once a weight is a table, a Gather of one fixed row is a lookup like the others.
    looked_up = {
        weight
        for gather, (weight, _) in behind.items()
        if _is_weight(weight) and (weight.name in marks.distributed or _looks_up_rows(gather))
    }
    for gather, (weight, conversions) in behind.items():
        if weight not in looked_up:
            continue
        distributed = weight.name in marks.distributed
        ids = source_of_ids(gather.inputs[1])
        output = _after_padding(gather.output, ids)
        local = distributed and (weight.name, output.name) in marks.local
        table = tables.setdefault(weight, Table(weight, distributed))
        table.lookups.append(Lookup(gather, conversions, ids, output, local))
    return list(tables.values())


def source_of_ids(ids: Value) -> Value:
    while (node := ids.producer) is not None:
        if node.op in facts.VIEWS or node.op == "Cast" or _clips(node):
            ids = node.inputs[0]
        elif node.op == "Where" and (node.inputs[1].tensor is None) != (
            node.inputs[2].tensor is None
        ):
            ids = node.inputs[1 if node.inputs[1].tensor is None else 2]
        else:
            break
    return ids


def _clips(node: Node) -> bool:
    return node.op == "Clip" and node.output.dtype in dtypes.INDICES


def _weight_behind(value: Value) -> tuple[Value, tuple[Node, ...]]:
    conversions: list[Node] = []
    while (node := value.producer) is not None and node.op in CONVERSIONS and node.inputs:
        conversions.append(node)
        value = node.inputs[0]
    return value, tuple(reversed(conversions))


def _is_weight(value: Value) -> bool:
    return value.tensor is not None or value.default is not None


def _looks_up_rows(gather: Node) -> bool:
    """Exporters also use Gather to pick a size from a shape, or one fixed slice from a weight."""
    data, ids = gather.inputs
    if ids.tensor is not None:
        return ids.rank != 0 and data.rank == 2
    return not (ids.rank == 0 and data.rank == 1 and data.dtype in dtypes.INDICES)


def _after_padding(rows: Value, ids: Value) -> Value:
    """Where(<a test of the ids>, 0, rows), with its sides either way round, is part of a lookup."""
    user = rows.only_user
    if user is None or user.op != "Where" or rows is user.inputs[0]:
        return rows
    filler = user.inputs[1 if rows is user.inputs[2] else 2].array
    test = source_of_ids(user.inputs[0]).producer
    if filler is None or filler.any() or test is None:
        return rows
    return user.output if any(source_of_ids(value) is ids for value in test.inputs) else rows
