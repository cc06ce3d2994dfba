"""Finds a program and its parameters among the files that Paddle saves."""

import codecs
import re
from pathlib import Path

from graphopt.errors import GraphoptError

_PROGRAM_NAMES = ("__model__", "model")
_COMBINED_NAMES = ("__params__", "params")
WEIGHTS = ".pdiparams"


def is_pir(path: Path) -> bool:
    """Whether this is the JSON of Paddle 3, which starts with keys that ONNX's doesn't have."""
    if path.suffix.lower() != ".json" or not path.is_file():
        return False
    with path.open("rb") as file:
        head = file.read(256).removeprefix(codecs.BOM_UTF8)
    return re.match(rb'\s*\{\s*"(base_code|program)"', head) is not None


def is_program(path: Path) -> bool:
    return path.name == _PROGRAM_NAMES[0] or path.suffix.lower() == ".pdmodel" or is_pir(path)


def holds_parameters(path: Path) -> bool:
    return path.name.lower().endswith(
        (WEIGHTS, f"{WEIGHTS}.info", ".pdparams", ".pdopt", "__params__")
    )


def has_paddle_program(folder: Path) -> bool:
    return bool(_programs_in(folder))


def _programs_in(folder: Path) -> list[Path]:
    files = sorted(file for file in folder.iterdir() if file.is_file())
    # macOS leaves a `._name` beside each file of an archive.
    found = [file for file in files if is_program(file) and not file.name.startswith("._")]
    return found or [file for file in files if file.name in _PROGRAM_NAMES]


def program_file(path: Path) -> Path:
    if holds_parameters(path) and not path.is_dir():
        raise GraphoptError("this holds parameters alone; give the .pdmodel or .json program")
    if not path.is_dir():
        return path
    found = _programs_in(path)
    if not found:
        raise GraphoptError("the folder has no Paddle program (__model__, .pdmodel or .json)")
    if len(found) > 1:
        names = ", ".join(file.name for file in found)
        raise GraphoptError(f"the folder has several Paddle programs, so name one: {names}")
    return found[0]


def combined_file(program: Path) -> Path | None:
    """The one file with all parameters, if they were saved that way."""
    folder = program.parent
    candidates = [program.with_suffix(WEIGHTS), *(folder / name for name in _COMBINED_NAMES)]
    return next((file for file in candidates if file.is_file()), None)


def separate_file(program: Path, name: str) -> Path:
    """The file of one parameter, which has its name."""
    relative = Path(name)
    if relative.anchor or ".." in relative.parts or "\0" in name:
        raise GraphoptError(f"the parameter {name!r} names a file outside the model's folder")
    return program.parent / relative
