"""Which tables are distributed. The marks are JSON in the model's metadata."""

import json
from dataclasses import dataclass, field

from graphopt.errors import GraphoptError
from graphopt.ir.graph import Model

KEY = "graphopt.tables"
VERSION = 1


@dataclass
class Marks:
    distributed: list[str] = field(default_factory=list)
    local: list[tuple[str, str]] = field(default_factory=list)  # (table, output) of a local lookup


def read_marks(model: Model) -> Marks:
    text = model.metadata(KEY)
    if text is None:
        return Marks()
    try:
        stored = json.loads(text)
        if stored["version"] > VERSION:
            raise GraphoptError(
                f"the metadata {KEY} has version {stored['version']}; upgrade graphopt to read it"
            )
        names = stored.get("distributed", [])
        local = [(entry["table"], entry["output"]) for entry in stored.get("local", [])]
        if not all(isinstance(name, str) for name in names + [n for pair in local for n in pair]):
            raise TypeError("a name is not text")
    except (ValueError, KeyError, TypeError) as error:
        raise GraphoptError(f"the metadata {KEY} is damaged") from error
    return Marks(names, local)


def write_marks(model: Model, marks: Marks) -> None:
    stored: dict[str, object] = {"version": VERSION, "distributed": marks.distributed}
    if marks.local:
        stored["local"] = [{"table": table, "output": output} for table, output in marks.local]
    model.set_metadata(KEY, json.dumps(stored))
