"""Prints many lines quickly, each in one style, and JSON that is as harmless as they are."""

import json
import textwrap
from collections.abc import Iterable
from itertools import islice
from typing import Any

from rich.segment import Segment, Segments

from graphopt.cli.terminal import console, print_plain, printable

Line = tuple[str, str]  # the text, and its style

REMOVED, ADDED = "red", "green"
_BATCH = 1000


def print_lines(lines: Iterable[Line], wrap: bool = True) -> None:
    """Only a terminal gets long lines wrapped."""
    out, remaining = console(), iter(lines)
    if wrap and out.is_terminal:
        width = out.width
        remaining = ((part, style) for text, style in lines for part in _wrapped(text, width))
    while batch := list(islice(remaining, _BATCH)):
        styles = {style: out.get_style(style or "none") for _, style in batch}
        pairs = ((Segment(printable(text), styles[style]), Segment.line()) for text, style in batch)
        out.print(Segments(segment for pair in pairs for segment in pair))


def _wrapped(text: str, width: int) -> list[str]:
    if len(text) <= width:
        return [text]
    indent = " " * (len(text) - len(text.lstrip(" +-~")) + 4)
    return textwrap.wrap(
        printable(text),
        width,
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    )


def print_json(content: Any) -> None:
    # GitHub's runner obeys `##[command]` anywhere in a line.
    print_plain(json.dumps(content, indent=2).replace("##[", "##\\u005b") + "\n")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
