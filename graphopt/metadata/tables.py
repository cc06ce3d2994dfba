"""Which tables are distributed. The marks are JSON in the model's metadata."""

from dataclasses import dataclass, field

from graphopt.ir.graph import Model
from graphopt.metadata.versioned import dumps, list_of, reading, typed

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
    with reading(text, VERSION, f"the metadata {KEY}") as stored:
        entries = list_of(stored.get("local", []), dict)
        local = [(typed(entry["table"], str), typed(entry["output"], str)) for entry in entries]
        return Marks(list_of(stored.get("distributed", []), str), local)


def write_marks(model: Model, marks: Marks) -> None:
    stored: dict[str, object] = {"distributed": marks.distributed}
    if marks.local:
        stored["local"] = [{"table": table, "output": output} for table, output in marks.local]
    model.set_metadata(KEY, dumps(VERSION, **stored))
