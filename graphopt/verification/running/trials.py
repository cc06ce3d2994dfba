"""Which input sets are made up, and in which order they are tried."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from graphopt.data.made_up.filling import Filler, Style, other_default
from graphopt.data.made_up.padding import PADDINGS, is_mask, padded
from graphopt.data.made_up.sizes import Recipe, Shapes
from graphopt.data.made_up.tables import with_gaps
from graphopt.ir import dtypes, facts
from graphopt.ir.facts import Trait
from graphopt.ir.target import Quirk
from graphopt.runtimes import OrtSession, Values
from graphopt.targets import onnxruntime_of
from graphopt.verification.running.original import (
    EMPTY_AXIS,
    EMPTY_BATCH,
    NAN,
    OVERRIDDEN,
    UNEQUAL,
    Case,
    Original,
)
from graphopt.verification.running.programs import NEXT
from graphopt.verification.task import CannotVerify

_STEPS = 3
_ROWS = 256
_MAX_SWITCHES = 8
_MAX_INPUT_ELEMENTS = 1 << 24
_ENOUGH_WORK = 96 << 20  # from here on, only the sets that matter most are still tried


def run_trials(original: Original, start: Values) -> None:
    """Fill `original.cases`. `start` is the state that the initialization graphs gave."""
    trials = _Trials(original)
    if trials.first():
        trials.ordinary()
        trials.steps(start)
        # onnx.reference takes much that is not valid, so its edges prove nothing.
        if original.runner.runtime is OrtSession:
            trials.edges()
    if not original.cases:
        advice = "; --inputs gives it real ones" if trials.filler.inputs else ""
        raise CannotVerify(f"the original ran on no made-up inputs ({original.refusal}){advice}")
    original.finish()


class _Trials:
    base: Case  # the first case that the original accepted

    def __init__(self, original: Original) -> None:
        self.original, self.policy = original, original.task.policy
        self.sizer, self.filler = original.sizer, Filler(original.required)
        self.recipe, self.style = Recipe(), Style.PLAIN  # those of `base`

    def first(self) -> bool:
        sizes = enumerate(self._distinct(self.sizer.recipes()), 1)
        styles = {Style.PLAIN: 1, Style.ONES: 5, Style.LOW: 25}
        # Numbers are to blame less often than sizes are, so the other styles come in slowly.
        plans = [(n * delay, recipe, s) for n, recipe in sizes for s, delay in styles.items()]
        for _, recipe, style in sorted(plans, key=lambda plan: plan[0]):
            if self.original.refusal and self.original.seconds_left <= 0:
                break
            if case := self.original.attempt("random", self._feeds(recipe, style)):
                self.recipe, self.style, self.base = recipe, style, case
                return True
        return False

    def ordinary(self) -> None:
        self._overridden()
        if self.filler.inputs:
            single = self._distinct([replace(self.recipe, batch=1), self.recipe])
            self._branches()
            self._many_rows()
            self._try("zeros", (self._feeds(recipe, Style.ZEROS) for recipe in single))
            self._other_sizes()
            self._try("opposite signs", [self._feeds(self.recipe, Style.OPPOSITE)])
            self._padding()

    def steps(self, start: Values) -> None:
        """Feed each step's state to the next, from the defaults and from the initialization."""
        state = self.original.program.state
        after_first = {name: self.base.values[name + NEXT] for name in state}
        for kind, values in (("later steps", after_first), ("steps after initialization", start)):
            for step in range(_STEPS if values and state else 0):
                feeds = self._feeds(self.recipe, self.style, step + 2) | values
                if (case := self.original.attempt(kind, feeds)) is None:
                    break
                values = values | {name: case.values[name + NEXT] for name in state}

    def edges(self) -> None:
        ops = {node.op for node in self.original.model.walk()}
        if self._takes_nan():
            self._try(NAN, [self._feeds(self.recipe, Style.NAN)])
        lengths = list(self.sizer.lengths)[:3]
        ones = replace(self.recipe, batch=1, forced=tuple((group, 1) for group in lengths))
        self._try("sizes of 1", self._resized([ones]))
        if not self.policy.names_are_sizes:
            unequal = islice(self.sizer.unequal(self.sizer.shapes(self.recipe)), 4)
            self._try(UNEQUAL, (self.filler.feeds(each, self.style) for each in unequal), most=2)
        installed = onnxruntime_of(OrtSession.version())
        is_sound = not installed.has(Quirk.MISHANDLES_EMPTY_INPUTS)
        if is_sound and ops.isdisjoint(installed.crashes_on_empty_batch):
            emptied = (replace(self.recipe, forced=((group, 0),)) for group in lengths[::-1])
            self._try(EMPTY_AXIS, self._resized(emptied))
            self._try(EMPTY_BATCH, self._resized([replace(self.recipe, batch=0)]), always=True)

    def _other_sizes(self) -> None:
        costly = self.original.work > _ENOUGH_WORK / 5
        recipe = replace(self.recipe, batch=1 if costly else 3)
        # A big net has large activations of its own, and half precision has no room for more.
        style = Style.QUIET if costly or self.policy.modest_inputs else Style.WIDE
        for each in self._distinct([recipe.climbed(1), recipe, self.recipe]):
            kind = "other sizes" if self._is_resized(each) else "random"
            for feeds in (self._feeds(each, s, 1) for s in (style, self.style)):
                if not self._has_room(always=True):
                    return
                if self.original.attempt(kind, feeds, lambda got: costly or self._in_range(got)):
                    return

    def _many_rows(self) -> None:
        """Each row takes one path through a tree, and has one category and a few terms."""
        if not self.filler.columns.are_found:
            return
        row = sum(getattr(each, "nbytes", 0) for each in self.base.values.values()) // 2 + 1
        rows = max(min(_ROWS, _ENOUGH_WORK // 4 // row), self.recipe.batch)
        recipes = self._distinct([self.recipe, replace(self.recipe, batch=rows)])
        feeds = self._feeds(list(recipes)[-1], self.style, 2)
        self._try("many rows", [feeds], always=True)
        if self._takes_nan():
            rng = np.random.default_rng(0)
            self._try(NAN, [{name: with_gaps(array, rng) for name, array in feeds.items()}])

    def _takes_nan(self) -> bool:
        has_floats = any(value.dtype in dtypes.FLOATS for value in self.filler.inputs)
        # A new layout changes the order in which such an operator meets a NaN.
        steady = not self.original.model.nodes_of(*facts.ops_with(Trait.ORDER_DEPENDENT))
        return has_floats and not self.policy.modest_inputs and steady

    def _padding(self) -> None:
        """Under a target, or where it is ignored, the result may skip the padding."""
        masks = [v.name for v in self.filler.inputs if is_mask(v, self.policy.ignored_padding)]
        may_skip = self.policy.target is not None or self.policy.ignored_padding is not None
        for kind, ways in PADDINGS.items() if masks and self.recipe.summed is None else ():
            feeds = self._feeds(replace(self.recipe, batch=len(ways)), self.style, 1)
            feeds |= {name: padded(feeds[name], ways) for name in masks}
            self._try(kind, [feeds], always=may_skip)

    def _in_range(self, values: Values) -> bool:
        """Reassociation moves the point of overflow, so large inputs must not come near it."""
        return all(_is_huge(self.base.values[name]) for name in values if _is_huge(values[name]))

    def _branches(self) -> None:
        """This comes before the zeros, which may take a branch but show little of it."""
        changes = self.filler.switches(self.base.feeds)[:_MAX_SWITCHES]
        sets = [self.base.feeds | change for change in changes]
        for feeds in (*sets, *self._resized([replace(self.recipe, batch=1)])):
            if self.original.branches.untaken and self._has_room():
                self.original.attempt("other branches", feeds, self.original.branches.takes_another)

    def _overridden(self) -> None:
        state, inputs = self.original.program.state, self.original.model.graph.inputs
        # An integer may be a size, which the model accepts no other of; so they go apart.
        for types in (dtypes.FLOATS | {dtypes.BOOL}, dtypes.INTEGERS):
            changes = {
                value.name: other_default(value.default.numpy())
                for value in inputs
                if value.default and value.default.dtype in types and value.name not in state
            }
            if changes and not self.policy.pins_defaults:
                self._try(OVERRIDDEN, [self.base.feeds | changes])

    def _try(self, kind: str, sets: Iterable[Values], most: int = 1, always: bool = False) -> int:
        """Try the sets until `most` are accepted. Returns how many were."""
        accepted = 0
        for feeds in sets:
            if accepted == most or not self._has_room(always):
                break
            accepted += self.original.attempt(kind, feeds) is not None
        return accepted

    def _feeds(self, recipe: Recipe, style: Style, seed: int = 0) -> Values:
        return self.filler.feeds(self.sizer.shapes(recipe), style, seed)

    def _resized(self, recipes: Iterable[Recipe]) -> Iterator[Values]:
        return (self._feeds(recipe, self.style) for recipe in recipes if self._is_resized(recipe))

    def _is_resized(self, recipe: Recipe) -> bool:
        return self.sizer.shapes(recipe) != self.sizer.shapes(self.recipe)

    def _distinct(self, recipes: Iterable[Recipe]) -> Iterator[Recipe]:
        seen: list[Shapes] = []
        for recipe in recipes:
            shapes = self.sizer.shapes(recipe)
            elements = sum(map(math.prod, shapes.values()))
            if shapes not in seen and (not seen or elements <= _MAX_INPUT_ELEMENTS):
                seen.append(shapes)
                yield recipe

    def _has_room(self, always: bool = False) -> bool:
        return self.original.seconds_left > 0 and (always or self.original.work < _ENOUGH_WORK)


def _is_huge(value: object) -> bool:
    """Whether its square overflows."""
    if not isinstance(value, np.ndarray) or value.dtype.kind != "f":
        return False
    return bool((np.abs(value) > np.sqrt(np.finfo(value.dtype).max)).any())
