"""Writes the table of supported operators into paddle.md."""

import re
from pathlib import Path

from graphopt.paddle.call import CONVERTERS
from graphopt.paddle.ops import FAMILIES

PAGE = Path(__file__).with_name("paddle.md")


def with_operators(page: str) -> str:
    rows = ["| Family | Operators |", "|---|---|"]
    for family, title in FAMILIES.items():
        names = (
            n for n, entry in CONVERTERS.items() if entry.convert.__module__.endswith(f".{family}")
        )
        rows.append(f"| {title} | {', '.join(f'`{name}`' for name in sorted(names))} |")
    between = r"(?s)(?<=<!-- operators: start -->).*(?=<!-- operators: end -->)"
    return re.sub(between, "\n\n" + "\n".join(rows) + "\n\n", page)


if __name__ == "__main__":
    PAGE.write_text(with_operators(PAGE.read_text()))
