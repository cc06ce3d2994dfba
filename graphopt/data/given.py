"""The inputs and expected outputs that the user brings."""

import zipfile
from collections.abc import Hashable, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from graphopt.data.dataset import Dataset, InputSet
from graphopt.data.raw import are_raw, as_normalized
from graphopt.data.raw_inputs import raw_inputs
from graphopt.data.texts import text_sets
from graphopt.errors import GraphoptError, about, unknown_name
from graphopt.ir import dtypes
from graphopt.ir.graph import Model, Value
from graphopt.options import Feeds, Options, StrPath, one_by_one
from graphopt.runtimes import Values


def given_sets(original: Model, options: Options, path: Path | None = None) -> Dataset:
    """As the original takes them. Reading a set that doesn't fit raises GraphoptError.

    Texts need the model's `path`, to find its tokenizer.
    """
    reader = _Reader(original, options, path)
    return Dataset([partial(reader.read, index) for index in range(len(reader.sources))])


def is_text(source: Feeds | StrPath) -> bool:
    return not isinstance(source, Mapping) and Path(source).suffix.lower() == ".txt"


class _Reader:
    """It keeps nothing of the model that a pass may change."""

    def __init__(self, model: Model, options: Options, path: Path | None) -> None:
        self.options, self.raw_inputs = options, raw_inputs(options)
        self.sources: list[Feeds | StrPath] = []
        self.texts: dict[int, tuple[str, Hashable]] = {}  # the label and group of such a source
        for source in one_by_one(options.inputs):
            if not is_text(source):
                self.sources.append(source)
                continue
            if path is None:
                raise GraphoptError("text as inputs needs a model's path, to find its tokenizer")
            for label, group, feeds in text_sets(path, model.graph.inputs, Path(str(source))):
                self.texts[len(self.sources)] = label, (str(source), group)
                self.sources.append({n: feeds[n] for n in feeds if n not in options.input_values})
        self.expect = one_by_one(options.expect)
        if len(self.expect) > len(self.sources):
            raise GraphoptError("each --expect needs the --inputs that it belongs to")
        self.types = {value.name: _dtype(value) for value in model.graph.inputs}
        self.required = [value.name for value in model.graph.inputs if value.default is None]
        self.constants = self.types.keys() - self.required if options.constant_weights else set()
        states = (v for v in model.graph.inputs if v.name in options.state.values())
        self.empty_states = {value.name: _zeros(value) for value in states}
        self.outputs = [value.name for value in model.graph.outputs]
        self.names = set(model.names) if self.expect else set()
        self.floats_are_raw = cache(self._floats_are_raw)

    def read(self, index: int) -> InputSet:
        source = self.sources[index]
        label = f"given set {index + 1}" if isinstance(source, Mapping) else Path(source).name
        label, group = self.texts.get(index, (label, None))
        floats_are_raw = {name: self.floats_are_raw(name) for name in self.raw_inputs}
        with about(label if isinstance(source, Mapping) else source):
            feeds = self._feeds(_arrays(source), floats_are_raw)
        if index >= len(self.expect):
            return InputSet(label, feeds, group=group)
        answers = self.expect[index]
        with about("the expected outputs" if isinstance(answers, Mapping) else answers):
            return InputSet(label, feeds, self._expected(_arrays(answers)))

    def _floats_are_raw(self, name: str) -> bool:
        def array_in(source: Feeds | StrPath) -> Any:
            with about("the given sets" if isinstance(source, Mapping) else source):
                return self._with_channels(name, _arrays(source).get(name, 0))

        raw = self.raw_inputs[name]
        return raw.normalizes and are_raw(map(array_in, self.sources), raw)

    def _feeds(self, arrays: Values, floats_are_raw: Mapping[str, bool]) -> Values:
        pins = self.options.input_shapes
        feeds = {}
        for name, array in arrays.items():
            if name not in self.types:
                raise unknown_name("input", name, self.types)
            if name in self.constants:
                raise GraphoptError(
                    f"{name!r} is given, but --constant-weights makes it a constant"
                )
            if name in pins and not fits_pin(shape := np.shape(array), pins[name]):
                cause = f"{name!r} has the shape {list(shape)}, but is pinned to another"
                raise GraphoptError(cause)
            feeds[name] = as_input(name, array, self.types[name])
            if raw := self.raw_inputs.get(name):
                array, dtype = self._with_channels(name, array), feeds[name].dtype
                feeds[name] = as_normalized(name, array, raw, dtype, floats_are_raw[name])
        for name in self.required:
            if name not in arrays and name in self.empty_states:
                feeds[name] = self.empty_states[name]
            elif name not in arrays and name not in self.options.input_values:
                raise GraphoptError(f"the input {name!r} is missing")
        return feeds

    def _with_channels(self, name: str, given: Any) -> Any:
        array, raw = np.asarray(given), self.raw_inputs[name]
        channels = max(len(raw.mean), len(raw.std))
        if channels > 1 and array.ndim and array.shape[raw.axis : raw.axis + 1] != (channels,):
            raise GraphoptError(f"{name!r} does not have one channel for each mean")
        return array

    def _expected(self, arrays: Values) -> Values:
        if not arrays:
            raise GraphoptError("it holds no arrays")
        for name in arrays:
            if name not in self.names and name.removesuffix(".next") not in self.names:
                raise unknown_name("output", name, self.outputs)
        return {name: np.asarray(array) for name, array in arrays.items()}


def as_input(name: str, given: Any, dtype: int) -> Any:
    """In the input's own type: numpy makes float64 and int64 unless it is told otherwise."""
    if dtype == dtypes.STRING:
        return np.asarray(given).astype(str).astype(object)
    if dtype not in dtypes.NATIVE:
        return given
    array, wanted = np.asarray(given), dtypes.NATIVE[dtype]
    if array.dtype.kind in "biuf":
        with np.errstate(all="ignore"):
            cast = array.astype(wanted)
        if wanted.kind == "f" or np.array_equal(cast, array):
            return cast
    raise GraphoptError(f"{name!r} holds {array.dtype}, but the input is {dtypes.name(dtype)}")


def _arrays(source: Feeds | StrPath) -> dict[str, Any]:
    if isinstance(source, Mapping):
        return dict(source)
    with Path(source).open("rb") as file:
        if not zipfile.is_zipfile(file):
            raise GraphoptError("not an .npz file; write one with numpy.savez(path, name=array)")
        file.seek(0)
        try:
            return dict(np.load(file, allow_pickle=False))
        except (ValueError, EOFError, zipfile.BadZipFile) as error:
            raise GraphoptError(f"the .npz file is damaged, or holds pickles: {error}") from error


def fits_pin(shape: Sequence[int], pin: Sequence[int | str]) -> bool:
    sizes = zip(shape, pin, strict=False)
    return len(shape) == len(pin) and not any(isinstance(b, int) and a != b >= 0 for a, b in sizes)


def _zeros(state: Value) -> Any:
    """For a set that leaves its state out. An open size is taken for a batch of one."""
    declared = state.declared.type.tensor_type.shape.dim if state.declared else ()
    return np.zeros([max(dim.dim_value, 1) for dim in declared], dtypes.to_numpy(_dtype(state)))


def _dtype(value: Value) -> int:
    return value.declared.type.tensor_type.elem_type if value.declared else value.dtype
