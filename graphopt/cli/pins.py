"""The spelling of pins on the command line. A name may hold colons, as in `input:0`."""

import json
import re
from collections.abc import Iterable
from typing import Any

from graphopt.cli.terminal import print_warning
from graphopt.errors import GraphoptError


def parse_shapes(given: Iterable[str]) -> dict[str, list[int | str]]:
    example = "--input-shape x:1,3,224,224"
    shapes: dict[str, list[int | str]] = {}
    for text in given:
        name, sizes = _split(text, ":", 1, example)
        parts = [part.strip() for part in sizes.strip(" []()").split(",") if part.strip()]
        # Anything else would become the name of a size: 1x3x224x224, or 1.5.
        if not all(re.fullmatch(r"-?\d{1,18}|\?|[^\W\d].*", part) for part in parts):
            raise GraphoptError(f"can't read {text!r}; write it like {example}")
        if re.search(r",\s*,", sizes):
            print_warning(f"{text!r} has an empty size, which is left out; -1 leaves a size open")
        for part in parts:
            if re.search(r"[=;]|\w\s+\d|^\w+(x\d+){2}", part):
                print_warning(f"in {text!r}, {part!r} is taken as the name of one open size")
        _pin(shapes, name, [int(p) if p.removeprefix("-").isdecimal() else p for p in parts])
    return shapes


def parse_values(given: Iterable[str]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for text in given:
        name, literal = _split(text, "=", 1, "--input-value sr=16000")
        listed = f"[{literal}]" if "," in literal and not literal.startswith("[") else literal
        try:
            value = json.loads({"True": "true", "False": "false"}.get(listed, listed))
        except ValueError:
            value = literal
        _pin(values, name, value)
    return values


def parse_layouts(given: Iterable[str], flag: str) -> dict[str, tuple[str, str]]:
    layouts: dict[str, tuple[str, str]] = {}
    for text in given:
        name, old, new = _split(text, ":", 2, f"{flag} x:NHWC:NCHW")
        _pin(layouts, name, (old, new))
    return layouts


def parse_renames(given: Iterable[str]) -> dict[str, str]:
    return _names_by_name(given, "--rename old=new", "{!r} can't be renamed to both {!r} and {!r}")


def parse_state(given: Iterable[str]) -> dict[str, str]:
    return _names_by_name(
        given, "--state output=input", "--state: {!r} can't be both {!r} and {!r}"
    )


def parse_types(given: Iterable[str]) -> dict[str, str]:
    types: dict[str, str] = {}
    for text in given:
        _pin(types, *_split(text, ":", 1, "--input-type x:uint8"))
    return types


def parse_numbers(given: Iterable[str], flag: str) -> dict[str, list[float]]:
    example = f"{flag} x:123.7,116.3,103.5"
    numbers: dict[str, list[float]] = {}
    for text in given:
        name, listed = _split(text, ":", 1, example)
        try:
            _pin(numbers, name, [float(part) for part in listed.strip(" []()").split(",")])
        except ValueError:
            raise GraphoptError(f"can't read {text!r}; write it like {example}") from None
    return numbers


def parse_names(given: Iterable[str]) -> list[str]:
    return [name.strip() for text in given for name in text.split(",") if name.strip()]


def _names_by_name(given: Iterable[str], example: str, clash: str) -> dict[str, str]:
    """`clash` words the error for a name that is given two others."""
    found: dict[str, str] = {}
    for text in given:
        name, other = _split(text, "=", 1, example)
        if found.setdefault(name, other) != other:
            raise GraphoptError(clash.format(name, found[name], other))
    return found


def _pin(pins: dict[str, Any], name: str, pin: Any) -> None:
    if name in pins and pins[name] != pin:
        print_warning(f"{name!r} is given both {pins[name]} and {pin}; the last one counts")
    pins[name] = pin


def _split(text: str, separator: str, cuts: int, example: str) -> list[str]:
    parts = text.rsplit(separator, cuts)
    if len(parts) != cuts + 1 or not parts[0]:
        raise GraphoptError(f"can't read {text!r}; write it like {example}")
    return parts
