"""Runs a dense model, and fetches the rows of its tables from a store."""

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import numpy as np

from graphopt.errors import GraphoptError, about
from graphopt.ir.graph import Graph, Model
from graphopt.ir.proto import ModelProto, TensorProto
from graphopt.ir.rewriter import Rewriter
from graphopt.ir.tensor import Array, Tensor
from graphopt.ir.to_proto import Writer, place_in_file, place_inline
from graphopt.options import StrPath
from graphopt.runtimes import Mode, Openable, Refused, Session, Values
from graphopt.runtimes.onnxruntime import CallersOrtSession
from graphopt.serving.manifest import Manifest, NoiseSite, StoredTable
from graphopt.serving.opening import open_store
from graphopt.serving.stages import plan_stages
from graphopt.sources import read_model


class TableSession:
    """Answers as onnxruntime does on the model that `graphopt tables split` was given.

    `store` is the folder or Redis URL that holds the tables. `sess_options` and `providers` go to
    onnxruntime. Raises GraphoptError if the store is down, incomplete or from another model.
    """

    def __init__(
        self, dense: StrPath, store: StrPath, sess_options: Any = None, providers: Any = None
    ) -> None:
        with about(dense):
            model = read_model(dense)
            manifest = Manifest.read(model)
            Rewriter(model).refresh()
            stages = plan_stages(model, manifest.ports)
        self._tables = manifest.tables
        own = {name for port in manifest.ports for name in port.inputs}
        inputs = [value for value in model.graph.inputs if value.name not in own]
        self._optional = {value.name for value in inputs if value.default is not None}
        self.input_names = [value.name for value in inputs if value.default is None]
        self.output_names = manifest.outputs
        self._store = open_store(store)
        with ExitStack() as on_failure:
            on_failure.callback(self.close)
            for table in self._tables:
                self._store.require(table)
            with about(dense):
                self._stages = [
                    (_Runner(model, stage.graph, sess_options, providers), stage.ports)
                    for stage in stages
                ]
            on_failure.pop_all()

    def run(self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any]) -> list[Any]:
        """The named outputs, or all of them for None. An id out of range is a GraphoptError."""
        names = list(output_names or self.output_names)
        _require_among(names, self.output_names, "the model has no output")
        _require_among(input_feed, [*self.input_names, *self._optional], "the model has no input")
        _require_among(self.input_names, input_feed, "there is no value for the input")
        values = dict(input_feed)
        strays: list[str] = []
        for runner, ports in self._stages:
            try:
                values |= runner.run(values)
            except GraphoptError as error:
                raise GraphoptError("; ".join([*strays, str(error)])) from error
            for index in dict.fromkeys(port.table for port in ports):
                same_table = [port for port in ports if port.table == index]
                strays += self._fetch(self._tables[index], same_table, values)
        return [values[name] for name in names]

    def close(self) -> None:
        """Let go of the store's connections and files."""
        self._store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _fetch(
        self, table: StoredTable, ports: list[NoiseSite], values: dict[str, Any]
    ) -> list[str]:
        """Add the inputs of these lookups to `values`.

        A subgraph may never read an id that is out of range, so that is returned and not raised.
        """
        count, wanted, strays = table.shape[0], [], []
        for port in ports:
            ids = np.asarray(values[port.ids]).ravel()
            if ids.size and ids.dtype.kind not in "iu":
                raise GraphoptError(f"the ids {port.ids!r} must be integers, not {ids.dtype}")
            inside = (ids >= -count) & (ids < count)
            if not inside.all():
                where = f"the table {table.name!r}, which has {count} rows"
                strays.append(f"the id {ids[~inside][0]} is out of range for {where}")
                if port.slots is not None:
                    raise GraphoptError(strays[-1])
            wanted.append(ids[inside].astype(np.int64))
        keys = np.unique(np.concatenate(wanted))
        keys = keys if keys.size else np.zeros(1, np.int64)  # not all operators take no rows
        distinct, places = np.unique(keys % count, return_inverse=True)
        rows: Array = self._store.fetch(table, distinct)[places]
        for port in ports:
            values[port.rows] = rows
            if port.keys is not None:
                values[port.keys] = keys
            if port.slots is not None:
                values[port.slots] = np.asarray(np.searchsorted(keys, values[port.ids]), np.int64)
        return strays


class ServedSession(Session):
    """A dense model with its store, in the form in which verification runs a model."""

    name = "TableSession"

    def __init__(self, dense: Path, store: StrPath) -> None:
        self._store = store
        super().__init__(Openable(dense))

    def _open(self, model: Openable, mode: Mode) -> None:
        assert isinstance(model.content, Path)
        self._served = served = TableSession(model.content, self._store)
        self.inputs, self.outputs = [*served.input_names, *served._optional], served.output_names

    def _run(self, names: list[str], feeds: Values, seconds: float) -> list[Any]:
        return self._served.run(names, feeds)


class _Runner:
    """One stage in onnxruntime."""

    def __init__(self, model: Model, graph: Graph, options: Any, providers: Any) -> None:
        self.session: Session | None = None
        if not graph.outputs:
            return
        folders = [path.parent for path in model.weight_files]
        folder = Path(os.path.commonpath(folders)) if folders else None
        stage = Openable(_serialize(model, graph, folder), str(folder or ""))
        try:
            self.session = CallersOrtSession(stage, options, providers)
        except Refused as refusal:
            raise GraphoptError(f"onnxruntime can't load the model: {refusal}") from refusal

    def run(self, values: Mapping[str, Any]) -> dict[str, Any]:
        try:
            return {} if self.session is None else self.session.run(values)
        except Refused as refusal:
            raise GraphoptError(f"onnxruntime failed: {refusal}") from refusal


def _serialize(model: Model, graph: Graph, folder: Path | None) -> bytes:
    """Weights in files of their own stay there, since they may not fit in a message."""

    def place(tensor: Tensor, message: TensorProto) -> None:
        span = tensor.span
        if folder is None or span is None or span.path not in model.weight_files:
            place_inline(tensor, message)
        else:
            place_in_file(message, span.path.relative_to(folder), span.offset, span.length)

    for value in graph.inputs:
        if value.producer is not None:
            value.declared = None  # onnxruntime would hold an input to a stale shape
    proto = ModelProto()
    proto.CopyFrom(model.header)
    proto.ir_version = max(proto.ir_version, 4)  # so that weights need not be listed as inputs
    Writer(model, place).graph(graph, proto.graph)
    return proto.SerializeToString()


def _require_among(names: Any, known: Any, complaint: str) -> None:
    for name in names:
        if name not in known:
            raise GraphoptError(f"{complaint} {name!r}")
