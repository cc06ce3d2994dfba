from collections.abc import Sequence

from graphopt.ir.log import Edit


def print_pass_diff(edits: Sequence[Edit], full: bool) -> None:
    pass
