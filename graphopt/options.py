"""What a user can ask of `optimize`. Each field is a flag of the command."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from itertools import filterfalse
from pathlib import Path
from types import UnionType
from typing import Any, TypeVar, get_args, get_origin

from graphopt.errors import GraphoptError

StrPath = str | os.PathLike[str]
Feeds = Mapping[str, Any]
Floor = str | tuple[str | Callable[[Any, Any], float], float]

_Chosen = TypeVar("_Chosen")

QUANTIZED_BITS = {"int8": 8, "int4": 4}
JUDGE_MEASURES = ("words", "score")
NARROW_BITS = {"fp16": 16, **QUANTIZED_BITS}


@dataclass(frozen=True, kw_only=True)
class Options:
    passes: Sequence[str] | None = None
    skip: Sequence[str] = ()

    input_shapes: Mapping[str, Sequence[int | str]] = field(default_factory=dict)
    input_values: Mapping[str, Any] = field(default_factory=dict)
    constant_weights: bool = False
    outputs: Sequence[str] = ()
    trust_dim_names: bool = False
    ignore_padding: str | None = None

    start_at: Sequence[str] = ()
    rename: Mapping[str, str] = field(default_factory=dict)
    input_types: Mapping[str, Any] = field(default_factory=dict)
    input_means: Mapping[str, Sequence[float] | float] = field(default_factory=dict)
    input_stds: Mapping[str, Sequence[float] | float] = field(default_factory=dict)
    external_data: bool | None = None
    custom_ops: Sequence[StrPath] = ()

    target: str | None = None
    tune: bool = False
    opset: int | None = None
    dtype: str | None = None
    keep: Floor | list[Floor] | Mapping[str, Floor | list[Floor]] | None = None
    keep_output: str | None = None
    state: Mapping[str, str] = field(default_factory=dict)
    judge: str | None = None
    time_limit: float | None = None
    input_layouts: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    output_layouts: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    as_step: bool = False
    distributed: Sequence[str] = ()

    verify: bool = True
    require_verified: bool = False
    verify_timeout: float | None = None
    inputs: Sequence[Feeds | StrPath] = ()
    expect: Sequence[Feeds | StrPath] = ()

    diff: bool = False
    dump_passes: StrPath | None = None

    def __post_init__(self) -> None:
        if self.require_verified and not self.verify:
            raise GraphoptError("a verified result can't be required with verification off")

    @property
    def changes_interface(self) -> bool:
        """Whether the result may take or give something other than the original."""
        cuts = self.outputs or self.start_at or self.as_step or self.distributed
        pins = self.input_shapes or self.input_values
        raw = self.input_types or self.input_means or self.input_stds
        return bool(cuts or pins or raw or self.rename or self.input_layouts or self.output_layouts)

    @property
    def has_floor(self) -> bool:
        """Whether the outputs' quality is measured: a quantized model has default floors."""
        is_asked = self.keep is not None or self.judge is not None
        return bool(self.inputs) and (self.dtype in QUANTIZED_BITS or is_asked)


def from_keywords(kind: type[_Chosen], given: Mapping[str, Any]) -> _Chosen:
    """A dataclass of options, from a caller's keywords. One item may stand for a list of one."""
    types = {each.name: each.type for each in fields(kind)}  # type: ignore[arg-type]
    chosen = {}
    for name, value in given.items():
        if name not in types:
            raise GraphoptError(f"there is no option {name!r}; the options are {', '.join(types)}")
        alone = _is_list(types[name]) and isinstance(value, str | os.PathLike | Mapping)
        chosen[name] = [value] if alone else value
    return kind(**chosen)


def _is_list(annotation: Any) -> bool:
    origin = get_origin(annotation)
    return any(map(_is_list, get_args(annotation))) if origin is UnionType else origin is Sequence


def one_by_one(sets: Sequence[Feeds | StrPath]) -> list[Feeds | StrPath]:
    """With each folder replaced by its .npz files, in the order of their names."""
    listed: list[Feeds | StrPath] = []
    for given in sets:
        if isinstance(given, Mapping) or not os.path.isdir(given):
            listed.append(given)
            continue
        # macOS leaves a hidden `._name` beside each file that it copies to another disk.
        visible = (path for path in Path(given).iterdir() if not path.name.startswith("."))
        files = sorted((path for path in visible if path.suffix.lower() == ".npz"), key=_counted)
        if not files:
            raise GraphoptError(f"{given}: the folder holds no .npz files")
        listed += files
    return listed


def _counted(path: Path) -> tuple[list[str | int], str]:
    """Sorts 2.npz before 10.npz, as a loop wrote them."""
    parts = enumerate(re.split(r"([0-9]+)", path.name))
    return [int(part) if place % 2 else part for place, part in parts], path.name


def names_code(keep: str) -> bool:
    """Whether a floor's measure is FILE.py:FUNCTION."""
    return split_output(keep)[1].count(":") > 1


def split_output(keep: str) -> tuple[str | None, str]:
    """The output that a floor names, if any, and the rest. A file's path may hold a `=` too."""
    output, has_output, rest = keep.partition("=")
    is_file = rest.count(":") > 1 and os.path.isfile(keep.rsplit(":", 2)[0])
    return (output, rest) if has_output and not is_file else (None, keep)


def split_judge_floor(options: Options) -> tuple[Options, Any]:
    """The options with only the floors on outputs, and the floor that is for the judge, if any."""
    keep = options.keep
    is_pair = isinstance(keep, list | tuple) and len(keep) == 2 and isinstance(keep[1], int | float)
    keeps: list[Any] = list(keep) if isinstance(keep, list) and not is_pair else [keep]

    def is_judged(each: Any) -> bool:
        name = each[0] if isinstance(each, list | tuple) else str(each).rpartition(":")[0]
        return name in JUDGE_MEASURES

    judged, others = list(filter(is_judged, keeps)), list(filterfalse(is_judged, keeps))
    if not judged:
        return options, None
    if options.judge is None:
        raise GraphoptError(
            "the measures words and score need --judge, the command that prints them"
        )
    if len(judged) > 1:
        raise GraphoptError("a judge has one floor: words:F or score:F")
    return replace(options, keep=others or None), judged[0]
