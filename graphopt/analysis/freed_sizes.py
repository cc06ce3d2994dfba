"""The sizes that a model fixes, and that `--input-shape` frees by giving them a name."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from graphopt.ir.graph import Value


class Freed(NamedTuple):
    value: Value
    axis: int
    size: int  # as it was fixed
    name: str
    is_batch: bool  # its rows must stay apart, unlike those of a length or an image's side


def freed_sizes(values: Iterable[Value], pins: Mapping[str, Sequence[int | str]]) -> list[Freed]:
    """A name stands for the batch if it is given to a first axis, or else to a size of 1."""
    found = []
    for value in values:
        sizes, pin = _fixed_sizes(value), pins.get(value.name, ())
        for axis, (size, name) in enumerate(zip(sizes, pin, strict=False)):
            if size is not None and isinstance(name, str) and name != "?":
                found.append(Freed(value, axis, size, name, is_batch=False))
    ones = [each.name for each in found if each.size == 1]
    batches = ones[:1] if not any(e.axis == 0 and e.size == 1 for e in found) else []
    first_axes = [each.name for each in found if each.axis == 0 and (each.size == 1 or not ones)]
    return [each._replace(is_batch=each.name in (*batches, *first_axes)) for each in found]


def _fixed_sizes(value: Value) -> list[int | None]:
    if value.producer is not None or value.declared is None:
        return [size if isinstance(size, int) else None for size in value.shape or ()]
    declared = value.declared.type.tensor_type.shape.dim
    return [d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else None for d in declared]
