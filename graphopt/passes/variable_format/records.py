"""What the model's metadata says about formats that were changed."""

import json
from typing import Any, TypedDict

from graphopt.errors import GraphoptError
from graphopt.ir.graph import Model
from graphopt.passes import Remarks

_VARIABLES = "graphopt.variables"
_INTERFACE = "graphopt.layouts"
_VERSION = 1


class Renamed(TypedDict):
    """`name` holds `was.transpose(perm)`."""

    name: str
    was: str
    perm: list[int]


def renamed_variables(model: Model) -> list[Renamed]:
    entries: list[Renamed] = _read(model, _VARIABLES, "renamed", name=str, was=str, perm=list)
    for entry in entries:
        axes = entry["perm"]
        if any(type(axis) is not int for axis in axes) or sorted(axes) != list(range(len(axes))):
            raise GraphoptError(f"the metadata {_VARIABLES} is damaged: {axes} is no permutation")
    return entries


def record_variable(model: Model, name: str, was: str, perm: tuple[int, ...]) -> None:
    """A variable that was renamed before is traced back to its first name."""
    entries = renamed_variables(model)
    earlier = next((e for e in entries if e["name"] == was and len(e["perm"]) == len(perm)), None)
    if earlier is None:
        entries.append(Renamed(name=name, was=was, perm=list(perm)))
    else:
        earlier["name"], earlier["perm"] = name, [earlier["perm"][axis] for axis in perm]
    _write(model, _VARIABLES, "renamed", entries)


def variable_remarks(model: Model) -> Remarks:
    entries = renamed_variables(model)
    return Remarks(details={"variables": entries} if entries else {})


def interface_layouts(model: Model) -> dict[str, tuple[str, str]]:
    """The first and the present layout of each input and output that the user changed."""
    entries = _read(model, _INTERFACE, "changed", name=str, was=str, now=str)
    return {entry["name"]: (entry["was"], entry["now"]) for entry in entries}


def record_interface(model: Model, name: str, was: str, now: str) -> None:
    changed = interface_layouts(model)
    first, latest = changed.get(name, (was, was))
    changed[name] = (first if latest == was else was, now)
    entries = [{"name": each, "was": old, "now": new} for each, (old, new) in changed.items()]
    _write(model, _INTERFACE, "changed", entries)


def _read(model: Model, key: str, listing: str, **fields: type) -> list[Any]:
    text = model.metadata(key)
    if text is None:
        return []
    try:
        document = json.loads(text)
        if document["version"] > _VERSION:
            version = document["version"]
            raise GraphoptError(f"the metadata {key} has version {version}; upgrade graphopt")
        entries = list(document[listing])
        if all(isinstance(e[name], kind) for e in entries for name, kind in fields.items()):
            return entries
    except (ValueError, KeyError, TypeError):
        pass
    raise GraphoptError(f"the metadata {key} is damaged")


def _write(model: Model, key: str, listing: str, entries: list[Any]) -> None:
    model.set_metadata(key, json.dumps({"version": _VERSION, listing: entries}))
