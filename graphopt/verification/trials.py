"""Which input sets are made up, and in which order they are tried."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from graphopt.verification.filling import Filler, Style, other_default
from graphopt.verification.hints import RECURRENT
from graphopt.verification.original import Case, Original
from graphopt.verification.programs import NEXT
from graphopt.verification.runners import OrtRunner, Values
from graphopt.verification.sizes import Recipe, Shapes, Sizer
from graphopt.verification.task import CannotVerify

_STEPS = 3
_MAX_INPUT_ELEMENTS = 1 << 24
# Work is counted in bytes, not seconds, so that a model gets the same sets on every machine:
# those of the results, and a share of the weights for each run.
_WEIGHT_DISCOUNT = 10
_ENOUGH_WORK = 96 << 20


def run_trials(original: Original, start: Values) -> None:
    """Fill `original.cases`. `start` is the state that an initialization graph gave, if any."""
    trials = _Trials(original)
    if trials.first():
        trials.others()
        trials.steps(start)
    if not original.cases:
        raise CannotVerify(
            f"the original ran on no made-up inputs (give real ones with --inputs): "
            f"{original.refusal}"
        )
    original.finish()


class _Trials:
    def __init__(self, original: Original) -> None:
        self.original, self.options = original, original.task.options
        inputs = [v for v in original.model.graph.inputs if v.name in original.runner.required]
        self.sizer = Sizer(inputs, self.options.input_shapes)
        self.filler = Filler(inputs)
        self.recipe, self.style = Recipe(), Style.PLAIN  # the first that the original accepted
        self.base: Case  # the case that they gave

    def first(self) -> bool:
        styles = (Style.PLAIN, Style.ONES, Style.LOW)
        shapes = list(self._distinct(self.sizer.recipes(self.recipe)))
        # Numbers are to blame less often than sizes are, so other styles come in slowly.
        plans = [
            ((n + 1) * 5**k, plan, s) for n, plan in enumerate(shapes) for k, s in enumerate(styles)
        ]
        for _, (recipe, sizes), style in sorted(plans, key=lambda plan: plan[0]):
            if self.original.refusal and self.original.seconds_left <= 0:
                break
            if case := self.original.attempt("random", self.filler.feeds(sizes, style)):
                self.recipe, self.style, self.base = recipe, style, case
                return True
        return False

    def others(self) -> None:
        if not self.filler.inputs:
            self._overridden()
            return
        shapes = self.sizer.shapes(self.recipe)
        # Half precision overflows on large numbers by design.
        wide = Style.PLAIN if self.options.dtype else Style.WIDE
        small = self.sizer.shapes(replace(self.recipe, batch=1))
        self._any("zeros", (self.filler.feeds(s, Style.ZEROS) for s in (small, shapes)))
        self._other_sizes(wide)
        self._branches()
        self._any("opposite signs", [self.filler.feeds(shapes, Style.OPPOSITE)])
        self._overridden()
        # onnx.reference takes much that is not valid, so its edges prove nothing.
        if not isinstance(self.original.runner, OrtRunner):
            return
        if not self.options.trust_dim_names:
            unequal = islice(self.sizer.unequal(shapes), 4)
            self._any("unequal sizes", (self.filler.feeds(s, self.style, 2) for s in unequal), 2)
        has_floats = any(getattr(a, "dtype", int) == np.float32 for a in self.base.feeds.values())
        if has_floats and not self.options.dtype:
            self._any("NaN", [self.filler.feeds(shapes, Style.NAN)])
        empty = self.sizer.shapes(replace(self.recipe, batch=0))
        # onnxruntime's recurrent layers abort the process on an empty batch.
        recurrent = any(node.op in RECURRENT for node in self.original.model.walk())
        if empty != shapes and not recurrent:
            self.original.attempt("empty batch", self.filler.feeds(empty, self.style))

    def steps(self, start: Values) -> None:
        """Feed each step's state to the next, from the defaults and from the initialization."""
        state = self.original.program.state
        shapes = self.sizer.shapes(self.recipe)
        after_first = {name: self.base.values[name + NEXT] for name in state}
        for kind, values in (("later steps", after_first), ("steps after initialization", start)):
            for step in range(_STEPS if values and state else 0):
                feeds = self.filler.feeds(shapes, self.style, step + 3) | values
                case = self.original.attempt(kind, feeds)
                if case is None:
                    break
                values = values | {name: case.values[name + NEXT] for name in state}

    def _other_sizes(self, style: Style) -> None:
        batch = 1 if self._work() > _ENOUGH_WORK / 5 else 3
        recipe = replace(self.recipe, batch=batch)
        recipes = [recipe.climbed(1), recipe, self.recipe]
        first = self.sizer.shapes(self.recipe)
        for _, shapes in self._distinct(recipes):
            sets = (self.filler.feeds(shapes, each, 1) for each in (style, self.style))
            if self._any("random" if shapes == first else "other sizes", sets, always=True):
                return

    def _branches(self) -> None:
        """Another branch may want other sizes, as a net for another sample rate does."""
        original = self.original
        for change in [{}, *self.filler.switches(self.base.feeds)][:12]:
            recipes = [self.recipe, replace(self.recipe, batch=1)]
            for _, shapes in self._distinct(recipes):
                if original.branches.untaken and self._has_room():
                    feeds = self.filler.feeds(shapes, self.style) | change
                    original.attempt("other branches", feeds, only_new_branches=True)

    def _overridden(self) -> None:
        state, changes = self.original.program.state, {}
        for value in self.original.model.graph.inputs:
            if value.default is not None and value.name not in state:
                changes[value.name] = other_default(value.default.numpy())
        changes = {name: array for name, array in changes.items() if array is not None}
        if changes:
            self._any("overridden defaults", [self.base.feeds | changes])

    def _any(self, kind: str, sets: Iterable[Values], most: int = 1, always: bool = False) -> int:
        """Try the sets until `most` are accepted."""
        accepted = 0
        for feeds in sets:
            if accepted == most or not self._has_room(always):
                break
            accepted += self.original.attempt(kind, feeds) is not None
        return accepted

    def _distinct(self, recipes: Iterable[Recipe]) -> Iterator[tuple[Recipe, Shapes]]:
        seen: set[tuple[tuple[int, ...], ...]] = set()
        for recipe in recipes:
            shapes = self.sizer.shapes(recipe)
            key = tuple(shapes.values())
            if key not in seen and (not seen or sum(map(math.prod, key)) <= _MAX_INPUT_ELEMENTS):
                seen.add(key)
                yield recipe, shapes

    def _has_room(self, always: bool = False) -> bool:
        return self.original.seconds_left > 0 and (always or self._work() < _ENOUGH_WORK)

    def _work(self) -> int:
        made_up = self.original.cases[len(self.original.task.given) :]
        results = sum(getattr(v, "nbytes", 0) for case in made_up for v in case.values.values())
        return results + len(made_up) * self.original.task.original.nbytes // _WEIGHT_DISCOUNT
