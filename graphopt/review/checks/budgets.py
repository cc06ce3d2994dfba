"""Checks against limits that the user sets."""

import re
from collections.abc import Iterator

from graphopt.errors import GraphoptError
from graphopt.ir.graph import Model
from graphopt.ir.log import Log
from graphopt.options import Options
from graphopt.pipeline.running import transform_unmeasured
from graphopt.review.findings import Fault, and_others

_SIZE = re.compile(r"(\d{1,20}(?:\.\d+)?)\s*(?:([kmgt])(i?))?b?", re.IGNORECASE)


def parse_size(given: int | str) -> int:
    """Bytes, from a number or from text such as `50MB` or `1.5 GiB`."""
    match = _SIZE.fullmatch(str(given).strip().replace("_", ""))
    if match is None:
        raise GraphoptError(f"can't read the max-size {given!r}; write it like 50MB or 1.5GiB")
    number, prefix, binary = match.groups()
    power = " kmgt".index((prefix or " ").lower())
    unit: int = (1024 if binary else 1000) ** power
    return round(float(number) * unit)


def size(stored: int, limit: int) -> Iterator[Fault]:
    if stored > limit:
        yield Fault("max-size", "", f"the model has {stored:,} bytes, over the limit of {limit:,}")


def opset(model: Model, limit: int) -> Iterator[Fault]:
    if model.opset > limit:
        yield Fault(
            "max-opset", "", f"the model has opset {model.opset}, over the limit of {limit}"
        )


def optimized(model: Model, options: Options) -> Iterator[Fault]:
    """This optimizes `model` itself, so it comes last."""
    log = Log()
    transform_unmeasured(model, options, log)
    for edit in log.edits[:1]:
        first = f"{edit.rule} at {edit.node!r}{and_others(len(log.edits), 'edit')}"
        yield Fault("not-optimized", edit.node, f"optimize would change the graph: {first}")
