"""Whether a difference is no more than the original shows itself, under rounding-size noise."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from graphopt.ir import dtypes, facts
from graphopt.ir.facts import Trait
from graphopt.measure.probes import Place
from graphopt.runtimes import Refused, Values
from graphopt.verification.comparing.distance import Distance, distance
from graphopt.verification.comparing.excerpts import Excerpt
from graphopt.verification.comparing.interface import Translation
from graphopt.verification.policy import Policy
from graphopt.verification.running.original import Case, Original
from graphopt.verification.task import verdict_on

Suspects = dict[tuple[Case, str], Distance]  # by the value's name in the candidate

_HALF_TOLERANCE = 2e-2  # of a model that was converted to half precision
_NOISES = {
    **dict.fromkeys((dtypes.FLOAT, dtypes.DOUBLE), 2.0**-18),  # 32 roundings of a float
    dtypes.FLOAT16: 2.0**-9,  # 2 roundings
    dtypes.BFLOAT16: 2.0**-6,
}
_MARGIN = 4  # how many times further than the noise a suspect may be off
_DRAWS = 12


def tolerance_for(policy: Policy) -> float | None:
    """None stands for that of each value's type."""
    return _HALF_TOLERANCE if policy.half_precision else None


def covers(noise: Distance, found: Distance) -> bool:
    if noise.comparable != found.comparable:
        return False
    # Counting keeps a step that flips in one element from excusing all the others.
    few = found.wrong <= _MARGIN * noise.wrong
    return found.error <= _MARGIN * noise.error and (few or not noise.wrong)


class Rounding:
    def __init__(self, original: Original, translation: Translation) -> None:
        self.original, self.translation, self.policy = original, translation, original.task.policy

    def unexplained(self, suspects: Suspects, cuts: Sequence[str] = ()) -> Suspects:
        """The suspects that are further off than noise moves them. It starts at the `cuts`."""
        original, first = self.original, self.original.cases[0].values
        ours = {self.translation.name(name): name for name in first}
        made = {name for node in original.program.proto.graph.node for name in node.output}
        wanted = {ours[name]: None for _, name in suspects if ours.get(name) in made}
        wanted = {name: None for name in wanted if name not in original.random}
        if not wanted:
            return suspects
        given = [*(ours[name] for name in cuts if name in ours), *sorted(original.random)]
        types = self._types(first, (name for name in given if name in made))
        left = dict(suspects)
        try:
            excerpt = Excerpt(
                original.program, original.runner.runtime, wanted, types, self._noise()
            )
        except Refused as refusal:
            if refusal.out_of_resources:
                raise verdict_on(refusal, "a difference could not be traced") from refusal
            return suspects
        for case in dict.fromkeys(case for case, _ in suspects):
            self._explain(excerpt, case, left)
            if unexplained := {key: found for key, found in left.items() if key[0] is case}:
                return unexplained
        return {}

    def _explain(self, excerpt: Excerpt, case: Case, left: Suspects) -> None:
        known, tolerance = self.translation(case.feeds | case.values), tolerance_for(self.policy)
        for _ in range(_DRAWS):
            names = [name for other, name in left if other is case]
            if not names:
                return
            try:
                noisy = self.translation(excerpt.run(case.feeds | case.values, self.policy.timeout))
            except Refused:
                continue  # the noise changed a size
            for name in (name for name in names if name in noisy):
                if covers(distance(known[name], noisy[name], tolerance), left[case, name]):
                    del left[case, name]

    def _types(self, values: Values, names: Iterable[str]) -> dict[str, int]:
        """As the original has them, although bfloat16 is fetched as float."""
        coarse = {v.name for v in self.original.model.graph.values() if v.dtype == dtypes.BFLOAT16}
        types = tensor_types(values, names).items()
        return {name: dtypes.BFLOAT16 if name in coarse else dtype for name, dtype in types}

    def _noise(self) -> dict[Place, tuple[int, float]]:
        """Whole numbers are sizes, counts or masks, which no rounding changes."""
        cases = [case.feeds | case.values for case in self.original.cases]
        least = _NOISES[dtypes.FLOAT16] if self.policy.half_precision else 0
        types = {
            Place(name): dtype
            for name, dtype in self._types(cases[0], cases[0]).items()
            if dtype in _NOISES and any(_has_fractions(c[name]) for c in cases if name in c)
        }
        # What is inside a branch or a loop is not seen, but a layer's sums are rounded.
        model = self.original.model
        for node in model.walk():
            is_layer = node.graph is not model.graph and facts.has(node, Trait.LAYER)
            if is_layer and node.output.name and node.output.dtype in _NOISES:
                types[Place.of(node.output)] = node.output.dtype
        return {at: (dtype, max(least, _NOISES[dtype])) for at, dtype in types.items()}


def _has_fractions(array: Any) -> bool:
    sample = array.reshape(-1)[:: array.size // 4096 | 1]
    return bool((np.floor(sample) < sample).any())


def tensor_types(values: Values, names: Iterable[str]) -> dict[str, int]:
    arrays = ((name, values.get(name)) for name in names)
    tensors = {name: array.dtype for name, array in arrays if isinstance(array, np.ndarray)}
    return {n: dtypes.STRING if t.kind == "O" else dtypes.from_numpy(t) for n, t in tensors.items()}
