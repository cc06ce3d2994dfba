"""Reshapes that a runtime's own rewrite would make fail on an empty input.

Of a target that is a Concat with one computed size, it makes a constant with -1 for that size, and
0 for each size that stays. A -1 can't be worked out beside a size that is empty.
"""

from collections.abc import Iterable, Mapping

from graphopt.ir import dims
from graphopt.ir.graph import Node, Value
from graphopt.ir.shapes import items

_REACH = 4  # nodes of shape arithmetic in front of a target
_MOST_VALUES = 64

Swaps = Mapping[Value, Value]


def invites_guess(swaps: Swaps) -> bool:
    """Whether these replacements would make such a Reshape, where there was none."""
    for old, new in swaps.items():
        if _is_guessed(new.producer, {}) and not new.uses and not _is_guessed(old.producer, {}):
            return True
    # What the runtime would fold anyway makes no difference to it.
    sizes = [old for old in swaps if old.elements is not None and not _is_constant(old, {}, _REACH)]
    return any(_is_guessed(each, swaps) and not _is_guessed(each, {}) for each in _readers(sizes))


def _readers(values: Iterable[Value]) -> list[Node]:
    """The Reshapes whose targets these values go into."""
    reached = [(value, 0) for value in values]
    found = []
    for value, distance in reached:
        for user in value.uses:
            if user.op == "Reshape":
                found.append(user)
            if distance < _REACH and len(reached) < _MOST_VALUES:
                reached += [(v, distance + 1) for v in user.outputs if v.elements is not None]
    return found


def _is_guessed(node: Node | None, swaps: Swaps) -> bool:
    if node is None or node.op != "Reshape" or node.attrs.get("allowzero"):
        return False
    concat, shape = _maker(node.inputs[-1], "Concat", swaps), node.inputs[0].shape or ()
    if concat is None:
        return False
    entries: list[int] = []
    for part in (swaps.get(value, value) for value in concat.inputs):
        held = items(part)
        numbers = dims.static(held)
        if numbers is not None and _is_constant(part, swaps, _REACH):
            entries += numbers
        elif part.shape == (1,):
            stays = held == [*shape[len(entries) :][:1]] and _is_exported_size(part, swaps)
            entries.append(0 if stays else -1)
        else:
            return False
    copied = (shape[axis] if axis < len(shape) else 0 for axis, n in enumerate(entries) if n == 0)
    return entries.count(-1) == 1 and not all(map(dims.positive, copied))


def _is_constant(value: Value, swaps: Swaps, reach: int) -> bool:
    """To a runtime that folds constants, and the Shape of a value whose sizes are all fixed."""
    value = swaps.get(value, value)
    node = value.producer
    if value.tensor is not None or node is None or not reach:
        return value.tensor is not None
    if node.op == "Shape":
        return dims.static(node.inputs[0].shape) is not None
    return all(_is_constant(given, swaps, reach - 1) for given in node.inputs)


def _is_exported_size(value: Value, swaps: Swaps) -> bool:
    """Unsqueeze(Gather(Shape(x), axis)), the one spelling in which it sees that a size stays."""
    for op in ("Unsqueeze", "Gather", "Shape"):
        if (node := _maker(value, op, swaps)) is None:
            return False
        value = node.inputs[0]
    return True


def _maker(value: Value, op: str, swaps: Swaps) -> Node | None:
    return swaps.get(value, value).made_by(op)
