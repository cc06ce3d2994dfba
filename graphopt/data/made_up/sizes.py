"""Proposes sizes for the open dimensions of a model's inputs, the likeliest first."""

import re
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from graphopt.ir import dims, dtypes
from graphopt.ir.graph import Value

Shapes = dict[str, tuple[int, ...]]

OFFSETS = re.compile(r"(.+)\.lod(\d+)")  # the input that holds the offsets of a ragged batch

_LENGTHS = (5, 8, 16, 12, 32, 64, 3, 128, 256, 512, 1024, 4096, 16000, 60, 2, 1)
_SIDES = (32, 64, 48, 96, 128, 224, 256, 384, 8, 28, 512, 640, 299, 320, 3, 1)  # in pairs
_RANKS = (2, 1, 3, 4, 0)
_MAX_ODD_GROUPS = 6


@dataclass(frozen=True)
class Recipe:
    batch: int = 2
    rung: int = 0  # of the ladders of lengths and image sides
    distinct: bool = True  # whether groups get different sizes
    summed: Hashable = None  # the group that is as long as the others together, as a cache's mask
    batched: Hashable = None  # a group that is the batch, although it is not the first axis
    rank: int = _RANKS[0]  # of the inputs that declare none
    forced: tuple[tuple[Hashable, int], ...] = ()  # groups with a size of their own

    def climbed(self, rungs: int) -> "Recipe":
        return replace(self, rung=(self.rung + rungs) % len(_LENGTHS))


class Sizer:
    """Open axes fall into groups of one size: by name, or because an operator demands it."""

    def __init__(self, inputs: Sequence[Value], pins: Mapping[str, Sequence[int | str]]) -> None:
        self.axes: dict[str, list[int | Hashable] | None] = {}
        self.batches: dict[Hashable, None] = {}
        self.sides: dict[Hashable, None] = {}
        self.lengths: dict[Hashable, None] = {}
        ragged = {match[1] for value in inputs if (match := OFFSETS.fullmatch(value.name))}
        groups: dict[Hashable, Hashable] = {}
        for value in inputs:
            self.axes[value.name] = _axes(value, pins.get(value.name), groups, value.name in ragged)
        for value in inputs:
            axes = self.axes[value.name] or []
            if axes and value.name not in ragged and not isinstance(axes[0], int):
                self.batches[axes[0]] = None
        for value in inputs:
            axes = self.axes[value.name] or []
            for group in axes:
                if not isinstance(group, int) and group not in self.batches:
                    (self.sides if _is_image(value, axes) else self.lengths)[group] = None
        self.sides = {group: None for group in self.sides if group not in self.lengths}

    def _likeliest(self) -> Recipe:
        """With a cache, a mask covers both the cached and the new tokens."""
        masks = [axes[-1] for name, axes in self.axes.items() if axes and "mask" in name.lower()]
        cached = len(self.lengths) > 2 and masks and masks[0] in self.lengths
        return Recipe(summed=masks[0] if cached else None)

    def recipes(self) -> Iterator[Recipe]:
        """From the likeliest to the least likely; several may give the same shapes."""
        odd = [*self.lengths, *self.sides, *list(self.batches)[1:]][:_MAX_ODD_GROUPS]
        like = Recipe()
        forms = [self._likeliest(), like, replace(like, distinct=False)]
        forms += [replace(like, summed=group) for group in odd if len(odd) > 1]
        forms += [replace(like, batched=group) for group in odd if len(odd) > 1]
        ranks = _RANKS if None in self.axes.values() else (like.rank,)
        for step in range(len(_LENGTHS)):
            for batch in (like.batch, 1):
                yield from (
                    replace(f, batch=batch, rank=r).climbed(step) for r in ranks for f in forms
                )
        # The only open axis may be a length, though it comes first.
        yield from (replace(like, batch=length, distinct=False) for length in _LENGTHS)

    def shapes(self, recipe: Recipe) -> Shapes:
        step = int(recipe.distinct)
        length = _LENGTHS[recipe.rung]
        sizes = {group: recipe.batch + step * (n % 16) for n, group in enumerate(self.batches)}
        sizes |= {group: length + step * (2 * n % 7) for n, group in enumerate(self.lengths)}
        sizes |= {group: _SIDES[recipe.rung ^ (step * n % 2)] for n, group in enumerate(self.sides)}
        sizes |= dict(recipe.forced)
        if recipe.summed is not None:
            others = [g for g in (*self.lengths, *self.sides) if g != recipe.summed]
            sizes[recipe.summed] = sum(sizes[group] for group in others) or length
        if recipe.batched is not None:
            sizes[recipe.batched] = recipe.batch
        unranked = (recipe.batch, *[length] * 3)[: recipe.rank]
        shapes = {
            name: unranked if axes is None else tuple(_size(axis, sizes) for axis in axes)
            for name, axes in self.axes.items()
        }
        for name in shapes:
            if match := OFFSETS.fullmatch(name):
                shapes[name] = (recipe.batch + int(match[2]) + 1,)
        return shapes

    def unequal(self, shapes: Shapes) -> Iterator[Shapes]:
        """Variations in which one axis, of a group of several, is 1 and so may broadcast."""
        places: dict[Hashable, list[tuple[str, int]]] = {}
        for name, axes in self.axes.items():
            for index, group in enumerate(axes or ()):
                if not isinstance(group, int) and shapes[name][index] > 1:
                    places.setdefault(group, []).append((name, index))
        for members in places.values():
            for name, index in (members[0], members[-1]) if len(members) > 1 else ():
                yield shapes | {name: (*shapes[name][:index], 1, *shapes[name][index + 1 :])}


def _size(axis: int | Hashable, sizes: dict[Hashable, int]) -> int:
    return axis if isinstance(axis, int) else sizes[axis]


def _is_image(value: Value, axes: Sequence[Hashable]) -> bool:
    """A cache of keys has four axes too, but only one of them is open after the batch."""
    open_axes = sum(not isinstance(axis, int) for axis in axes[1:])
    few_channels = any(axis in (1, 3) for axis in axes[1:])
    pixels = value.dtype in dtypes.FLOATS or value.dtype == dtypes.UINT8
    return pixels and len(axes) >= 4 and (open_axes > 1 or few_channels)


def _axes(
    value: Value, pin: Sequence[int | str] | None, groups: dict[Hashable, Hashable], ragged: bool
) -> list[int | Hashable] | None:
    proved: Sequence[dims.Dim | None] | None = value.shape
    if proved is None and pin is not None:
        proved = [None] * len(pin)
    if proved is None:
        return None
    declared = value.declared.type.tensor_type.shape.dim if value.declared else ()
    axes: list[int | Hashable] = []
    for index, size in enumerate(proved):
        pinned = pin[index] if pin is not None and index < len(pin) else -1
        if isinstance(pinned, int) and pinned >= 0:
            size = pinned
        if isinstance(size, int):
            axes.append(size)
            continue
        name = declared[index].dim_param if index < len(declared) else ""
        if name in ("", "?", "-1") or ragged or OFFSETS.fullmatch(value.name):
            name = f"#rows{index}" if ragged else f"#{index}/{len(proved)}" if index else "#batch"
        group = groups.get(size) or groups.get(name) or name
        groups.setdefault(name, group)
        if size is not None:
            groups.setdefault(size, group)
        axes.append(group)
    return axes
