"""A folder of results, whose manifest says which file replaces which model."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from graphopt.apps.manifests import encode, inside, model_digest, optional_path, reading, typed
from graphopt.errors import GraphoptError
from graphopt.io.atomic import replace_file

FORMAT_VERSION = 1
MANIFEST = "replacements.json"


@dataclass(frozen=True)
class Entry:
    digest: str  # of the original
    source: Path | None  # from where the application loaded the original
    result: str | None  # a file in the folder; None if the original is to run as it is


def write_manifest(folder: Path, entries: Iterable[Entry]) -> Path:
    """The results must be in the folder already. It may be moved afterwards."""
    models = [
        {
            "digest": entry.digest,
            "source": entry.source and str(entry.source.absolute()),
            "result": entry.result,
            "result_digest": entry.result and model_digest(folder / entry.result),
        }
        for entry in entries
    ]
    replace_file(folder / MANIFEST, encode(FORMAT_VERSION, models=models))
    return folder / MANIFEST


def read_manifest(folder: Path) -> list[Entry]:
    """Raises GraphoptError unless each result is the file that was written."""
    if not folder.is_dir():
        raise GraphoptError(f"{folder}: there is no such folder")
    if not (folder / MANIFEST).is_file():
        cause = f"it has no {MANIFEST}; give the folder that `optimize` wrote for a recording"
        raise GraphoptError(f"{folder}: {cause}")
    entries, digests = [], {}
    with reading(folder / MANIFEST, FORMAT_VERSION) as manifest:
        for model in typed(manifest["models"], list):
            source, result = optional_path(model["source"]), model["result"]
            entries.append(Entry(typed(model["digest"], str), source, result))
            if result is not None:
                digests[inside(folder, result)] = model["result_digest"]
    for path, digest in digests.items():
        if model_digest(path) != digest:
            raise GraphoptError(f"{path}: it is damaged, or has changed since it was written")
    return entries
