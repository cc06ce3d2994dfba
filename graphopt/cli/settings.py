"""Settings from `[tool.graphopt]` in pyproject.toml. They are defaults, so flags win."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from graphopt.cli.terminal import print_warning
from graphopt.errors import GraphoptError, about
from graphopt.options import names_code, split_output

FORMAT_VERSION = 1
_SET_IN_HOOKS = ("PRE_COMMIT", "GIT_INDEX_FILE", "GIT_EXEC_PATH")


class _Key(NamedTuple):
    command: str
    types: tuple[type, ...]
    shapes_result: bool = False  # so `check --optimized` must know it too
    opposites: tuple[str, ...] = ()  # other flags that override it
    choices: tuple[str, ...] = ()
    also_for: tuple[str, ...] = ()  # other commands


_KEYS = {
    "passes": _Key("optimize", (list,), shapes_result=True),
    "skip": _Key("optimize", (list,), shapes_result=True, opposites=("--passes",)),
    "opset": _Key("optimize", (int,), shapes_result=True),
    "dtype": _Key("optimize", (str,), shapes_result=True),
    "target": _Key("optimize", (str,), shapes_result=True, also_for=("check", "bench")),
    "keep": _Key("optimize", (str, list), opposites=("--keep",)),
    "keep-output": _Key("optimize", (str,), opposites=("--keep-output",)),
    "judge": _Key("optimize", (str,), opposites=("--judge",)),
    "time-limit": _Key("optimize", (int, float)),
    "trust-dim-names": _Key("optimize", (bool,), shapes_result=True),
    "ignore-padding": _Key("optimize", (str,), shapes_result=True),
    "verify": _Key("optimize", (bool,), opposites=("--require-verified", "--expect")),
    "require-verified": _Key("optimize", (bool,), opposites=("--no-verify",)),
    "verify-timeout": _Key("optimize", (int, float)),
    "jobs": _Key("optimize", (int,)),
    "format": _Key("check", (str,), choices=("text", "json", "github")),
    "strict": _Key("check", (bool,)),
    "ignore": _Key("check", (list,)),
    "max-size": _Key("check", (str, int)),
    "max-opset": _Key("check", (int,)),
    "forbid-op": _Key("check", (list,)),
    "optimized": _Key("check", (bool,)),
    "runtime": _Key("check", (bool,)),
    "format-version": _Key("", (int,)),
}
_TYPE_NAMES = {
    list: "a list of strings",
    int: "a whole number",
    float: "a fraction",
    str: "a string",
    bool: "true or false",
}


def defaults(command: str, arguments: Sequence[str]) -> dict[str, Any]:
    """For the parameters of a command that was given these arguments."""
    own = {name for name, key in _KEYS.items() if command in (key.command, *key.also_for)}
    if not own:
        return {}
    flags = {argument.partition("=")[0] for argument in arguments if argument}
    chosen = {
        name.replace("-", "_"): _as_flag(name, value)
        for name, value in _read().items()
        if name in own and flags.isdisjoint(_KEYS[name].opposites)
    }
    in_hook = any(name in os.environ for name in _SET_IN_HOOKS)
    if in_hook and "--trust-settings" not in flags:
        untrusted = "which a hook runs only with --trust-settings"
        if any(map(names_code, chosen.get("keep", ()))):
            raise GraphoptError(f"`keep` in the settings names a function, {untrusted}")
        if "judge" in chosen:
            raise GraphoptError(f"`judge` in the settings is a command, {untrusted}")
    return chosen


def _from_folder(keep: str, folder: Path) -> str:
    """A function's file is named from the folder of the settings."""
    output, rest = split_output(keep)
    rest = os.path.join(folder, rest) if names_code(keep) else rest
    return rest if output is None else f"{output}={rest}"


def shaping_options() -> dict[str, Any]:
    """The settings that decide what `optimize` makes of a model, as fields of Options."""
    chosen = _read().items()
    return {name.replace("-", "_"): value for name, value in chosen if _KEYS[name].shapes_result}


def _as_flag(name: str, value: Any) -> Any:
    if name.startswith("keep"):  # these flags are repeated
        return value if isinstance(value, list) else [value]
    if isinstance(value, list):
        return [",".join(value)]  # typer would take an empty list for no value
    return str(value) if str in _KEYS[name].types else value


def files() -> list[Path]:
    """Where settings are looked for: from the current folder up to the root of the repository."""
    found = []
    for folder in (Path.cwd(), *Path.cwd().parents):
        found.append(folder / "pyproject.toml")
        if (folder / ".git").exists():
            break
    return found


def _read() -> dict[str, Any]:
    """From the nearest file that has the table."""
    for path in files():
        with about(path):
            table = _table(path) if path.is_file() else None
            if table is not None:
                chosen = _checked(table)
                if keeps := chosen.get("keep"):
                    listed = [keeps] if isinstance(keeps, str) else keeps
                    chosen["keep"] = [_from_folder(each, path.parent) for each in listed]
                return chosen
    return {}


def _table(path: Path) -> Any:
    import tomllib

    try:
        document = tomllib.loads(path.read_text("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise GraphoptError("the text is not UTF-8") from error
    except tomllib.TOMLDecodeError as error:
        raise GraphoptError(f"invalid TOML: {error}") from error
    tables = {
        f"{outer}.{name}": table
        for outer, tools in document.items()
        if outer.lower() in ("tool", "tools") and isinstance(tools, dict)
        for name, table in tools.items()
    }
    for name in (*document, *tables):
        if name != "tool.graphopt" and re.fullmatch(r"(?i)(\w+\.)?graph[-_ ]?opt", name):
            print_warning(f"{path}: [{name}] is not read; settings go in [tool.graphopt]")
    return tables.get("tool.graphopt")


def _checked(table: Any) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise GraphoptError("tool.graphopt must be a table")
    chosen = {name.replace("_", "-"): value for name, value in table.items()}
    if len(chosen) < len(table):
        raise GraphoptError("[tool.graphopt] has a key twice, spelled with - and with _")
    version = chosen.get("format-version")
    if type(version) is int and version > FORMAT_VERSION:
        raise GraphoptError(f"[tool.graphopt] has format-version {version}; upgrade graphopt")
    for name, value in zip(table, chosen.values(), strict=True):
        key = _KEYS.get(name.replace("_", "-"))
        if key is None:
            known = ", ".join(_KEYS)
            raise GraphoptError(f"unknown key {name!r} in [tool.graphopt]; the keys are {known}")
        if (wanted := _unmet(key, value)) is not None:
            raise GraphoptError(f"{name} in [tool.graphopt] must be {wanted}, not {value!r}")
    return chosen


def _unmet(key: _Key, value: Any) -> str | None:
    items = value if isinstance(value, list) else ()
    if type(value) not in key.types or not all(isinstance(item, str) for item in items):
        return " or ".join(_TYPE_NAMES[each] for each in key.types)
    if type(value) in (int, float) and not value >= 1:
        return "at least 1"
    return f"one of {', '.join(key.choices)}" if key.choices and value not in key.choices else None
