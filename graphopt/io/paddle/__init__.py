from pathlib import Path

from graphopt.ir.graph import Model


def is_paddle(path: Path) -> bool:
    return False


def read_paddle(path: Path) -> Model:
    raise NotImplementedError
