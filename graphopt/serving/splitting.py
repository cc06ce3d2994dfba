"""Moves lookup tables from a model to a store."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from graphopt.errors import GraphoptError, about
from graphopt.io import stage_model
from graphopt.io.exclusion import Watch
from graphopt.io.places import place, places_behind
from graphopt.ir.graph import Model
from graphopt.ir.rewriter import Rewriter
from graphopt.ir.tensor import Array
from graphopt.job import option_checks
from graphopt.job.destinations import doubts_about_output, file_uses_of, names_folder
from graphopt.job.verifying import objection, verifier_for
from graphopt.metadata import tables as table_marks
from graphopt.options import Options, StrPath
from graphopt.passes.lookup_tables import Table, find_tables
from graphopt.passes.lookup_tables.distribution import describe_reader, table_named
from graphopt.pipeline.running import plain_conversion
from graphopt.runtimes import Openable
from graphopt.serving import manifest
from graphopt.serving.detaching import Layout, arranged_rows, detach, forget_table, layout_of
from graphopt.serving.folder_store import FILE_NAMES
from graphopt.serving.manifest import Manifest, StoredTable
from graphopt.serving.opening import folder_of, open_store
from graphopt.serving.session import ServedSession
from graphopt.serving.stages import plan_stages
from graphopt.sources import read_model
from graphopt.verification import Verification

LARGE_TABLE = 1 << 20  # bytes above which a table is moved without being named


@dataclass(frozen=True)
class Split:
    output: Path | None  # None if verification kept it from being written
    size: int  # bytes of the dense model
    store: str  # without any password
    tables: list[StoredTable]
    warnings: list[str]
    verification: Verification


class _Immovable(GraphoptError):
    def __init__(self, name: str, cause: str) -> None:
        super().__init__(f"the table {name!r} can't be moved: {cause}")
        self.name = name


def split(
    source: StrPath,
    store: StrPath,
    output: StrPath | None = None,
    names: Sequence[str] = (),
    options: Options | None = None,
) -> Split:
    """Move the distributed tables and those named; if there are none, all large ones.

    Of the options, those about verification count.
    """
    path, options = Path(source), options or Options()
    options = option_checks.as_meant(options)
    target, spared = _plan(path, store, output, options)
    warnings = [*doubts_about_output(target), *option_checks.doubts(options)]
    read_files = Watch(path)
    with about(path):
        model, stored, staying = _dense_model(path, names, read_files)
    # The dense model appears last, so that it never stands without its tables.
    with closing(open_store(store)) as opened, stage_model(model, target, spared=spared) as staged:
        opened.fill(stored)
        warnings += [*staying, *opened.doubts()]
        verification = _verify(path, staged.path, store, options)
        size, accepted = staged.size, not objection(options, verification)
        if accepted:
            staged.commit(read_files)
    tables = [table for table, _ in stored]
    return Split(target if accepted else None, size, opened.label, tables, warnings, verification)


def _plan(
    path: Path, store: StrPath, output: StrPath | None, options: Options
) -> tuple[Path, frozenset[Path]]:
    """The dense model's file, and the places that its weights must not take."""
    target = path.parent / f"{path.stem}.dense.onnx"
    if output is not None:
        target = Path(output, target.name) if names_folder(output) else Path(output)
    if place(target) in places_behind(path):
        raise GraphoptError(f"{path}: the dense model must not replace the only whole one")
    uses = file_uses_of([path], options)
    uses.write_model(target, path)
    if (folder := folder_of(store)) is not None:
        uses.write_folder(folder, FILE_NAMES, "--store")
    uses.require_no_clash()
    return target, uses.data_files()


def _verify(whole: Path, dense: Path, store: StrPath, options: Options) -> Verification:
    if not options.verify:
        return Verification("skipped")
    with verifier_for(whole, options, interior=False) as verifier:
        return verifier.check_served(Openable(dense), partial(ServedSession, dense, store))


def _dense_model(
    path: Path, names: Sequence[str], read_files: Watch
) -> tuple[Model, list[tuple[StoredTable, Array]], list[str]]:
    staying: dict[str, str] = {}  # a large table that can't move -> why
    while True:
        rewriter = _read(path)
        read_files.add(rewriter.model.weight_files)
        found = find_tables(rewriter.model)
        named = [table_named(name, found) for name in names]
        asked = [table for table in found if table.distributed or table in named]
        tables = asked or [t for t in found if _is_large(t) and t.name not in staying]
        if not tables:
            none = "no lookup table is distributed or over 1 MiB; name one with --table"
            raise GraphoptError("; ".join(staying.values()) or none)
        try:
            return rewriter.model, _move_out(tables, rewriter), list(staying.values())
        except _Immovable as error:
            if asked:
                raise
            staying[error.name] = str(error)


def _read(path: Path) -> Rewriter:
    model = read_model(path)
    if model.from_paddle:
        plain_conversion(model)
    if model.metadata(manifest.KEY) is not None:
        raise GraphoptError("its tables are split off already; split the whole model instead")
    if model.training:
        raise GraphoptError("it is a training model, and a store can't be trained")
    rewriter = Rewriter(model)
    rewriter.refresh()
    return rewriter


def _is_large(table: Table) -> bool:
    tensor = table.value.tensor or table.value.default
    return tensor is not None and tensor.nbytes > LARGE_TABLE


def _move_out(tables: list[Table], rewriter: Rewriter) -> list[tuple[StoredTable, Array]]:
    model = rewriter.model
    outputs = [value.name for value in model.graph.outputs]
    forms: dict[tuple[int, Layout], int] = {}  # a table read in two layouts is stored in both
    arrays: list[tuple[str, Array]] = []
    lookups = []
    for number, table in enumerate(tables):
        with _moving(table):
            for reader in table.other_readers():
                raise GraphoptError(f"it is also read locally, by {describe_reader(reader)}")
            for lookup in table.lookups:
                layout = layout_of(lookup)
                if (number, layout) not in forms:
                    forms[number, layout] = len(arrays)
                    arrays.append((table.name, arranged_rows(table.value, layout)))
                lookups.append((lookup, table, forms[number, layout]))
    ports = []
    for lookup, table, index in sorted(lookups, key=lambda each: each[0].gather.position):
        with _moving(table):
            ports.append(detach(lookup, table.value, index, rewriter))
        if lookup.gather.graph is not model.graph:
            model.sort()
    for table in tables:
        forget_table(table.value, rewriter)
    rewriter.refresh()
    plan_stages(model, ports)  # what a session could not run is refused now
    stored = [(StoredTable.of(name, rows), rows) for name, rows in arrays]
    Manifest([table for table, _ in stored], ports, outputs).write(model)
    if model.metadata(table_marks.KEY) is not None:
        table_marks.write_marks(model, table_marks.Marks())
    return stored


@contextmanager
def _moving(table: Table) -> Iterator[None]:
    try:
        yield
    except GraphoptError as error:
        raise _Immovable(table.name, str(error)) from error
