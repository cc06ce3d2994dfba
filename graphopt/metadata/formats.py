"""What the model's metadata says about formats that were changed."""

from collections.abc import Callable, Mapping
from typing import Any, TypedDict, TypeVar

from graphopt.ir.graph import Model
from graphopt.metadata.versioned import dumps, list_of, reading, typed

_VARIABLES = "graphopt.variables"
_INTERFACE = "graphopt.layouts"
_VERSION = 1

_T = TypeVar("_T")


class Renamed(TypedDict):
    """`name` holds `was.transpose(perm)`."""

    name: str
    was: str
    perm: list[int]


def renamed_variables(model: Model) -> list[Renamed]:
    return _entries(model, _VARIABLES, "renamed", _parse_renamed)


def record_variable(model: Model, name: str, was: str, perm: tuple[int, ...]) -> None:
    """A variable that was renamed before is traced back to its first name."""
    entries = renamed_variables(model)
    earlier = next((e for e in entries if e["name"] == was and len(e["perm"]) == len(perm)), None)
    if earlier is None:
        entries.append(Renamed(name=name, was=was, perm=list(perm)))
    else:
        earlier["name"], earlier["perm"] = name, [earlier["perm"][axis] for axis in perm]
    model.set_metadata(_VARIABLES, dumps(_VERSION, renamed=entries))


def interface_layouts(model: Model) -> dict[str, tuple[str, str]]:
    """The first and the present layout of each input and output that the user changed."""
    return dict(_entries(model, _INTERFACE, "changed", _parse_changed))


def record_interface(model: Model, name: str, was: str, now: str) -> None:
    changed = interface_layouts(model)
    first, latest = changed.get(name, (was, was))
    changed[name] = (first if latest == was else was, now)
    _write_interface(model, changed)


def rename_interface(model: Model, names: Mapping[str, str]) -> None:
    changed = interface_layouts(model)
    if changed.keys() & names:
        _write_interface(model, {names.get(name, name): both for name, both in changed.items()})


def _write_interface(model: Model, changed: dict[str, tuple[str, str]]) -> None:
    entries = [{"name": each, "was": old, "now": new} for each, (old, new) in changed.items()]
    model.set_metadata(_INTERFACE, dumps(_VERSION, changed=entries))


def _entries(model: Model, key: str, listing: str, parse: Callable[[Any], _T]) -> list[_T]:
    text = model.metadata(key)
    if text is None:
        return []
    with reading(text, _VERSION, f"the metadata {key}") as document:
        return [parse(entry) for entry in list_of(document[listing], dict)]


def _parse_renamed(entry: Any) -> Renamed:
    perm = list_of(entry["perm"], int)
    if sorted(perm) != list(range(len(perm))):
        raise ValueError("no permutation")
    return Renamed(name=typed(entry["name"], str), was=typed(entry["was"], str), perm=perm)


def _parse_changed(entry: Any) -> tuple[str, tuple[str, str]]:
    return typed(entry["name"], str), (typed(entry["was"], str), typed(entry["now"], str))
