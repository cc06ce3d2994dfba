"""Holds candidates to the floors of all outputs."""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path

import numpy as np

from graphopt.io.packing import openable, pack
from graphopt.ir.graph import Model
from graphopt.ir.tensor import Array
from graphopt.measure.probes import Place, Probe, ProbedSession
from graphopt.measure.quality.arrays import as_array
from graphopt.measure.quality.judging import FEWEST_SETS, Quality, Tally, pooled, sets_needed
from graphopt.measure.quality.keep import parse_keep
from graphopt.measure.true_half import truly_rounded
from graphopt.measure.worker import Held
from graphopt.precision.floors import Floor, Outputs
from graphopt.runtimes import Mode, OrtSession, Session, Values

Qualities = dict[Floor, Quality]

_CAUTION = 0.5  # of the loss that is allowed, if too few sets are left to tell
_CLOSE = 2.5  # up to this many times the allowed loss, a count needs all sets to tell
_AS_FAR_OFF = 2  # times the squared error of the named outputs, for one that is not named


class Goal:
    def __init__(
        self, outputs: Outputs, dtype: str, runtime: type[Session], is_random: bool
    ) -> None:
        """Raises GraphoptError if a measure doesn't fit its output."""
        self.outputs, self.reference = outputs, outputs.reference
        self.floors = outputs.floors(is_int4=dtype == "int4")
        self._is_half, self._is_random = dtype == "fp16", is_random
        # Another runtime draws other numbers from the same seed.
        self._runtime = OrtSession if is_random else runtime
        self._gauges = self._gauges_of_error()
        self._has_missed = False  # a file has, on sets that trials had left out
        self.trials = 0
        self.qualities = {floor: Quality(floor.best, floor.best) for floor in self.floors}

    def overshoots(self, candidate: Model) -> Array:
        """For each floor, the loss to expect on new inputs over the one allowed."""
        self.trials += 1
        (calibrating, unseen, _), task = self.reference.split, f"trial {self.trials}"
        caution = _CAUTION if len(unseen) < FEWEST_SETS else 1
        with self._opened(candidate) as session:
            found = self._judged(session, self._values_in(candidate), unseen or calibrating, task)
            ratios = self._ratios(found, caution)
            counts = [f.keep.measure.counts_choices for f in self.floors]
            is_close = ratios.max() < _CLOSE and (ratios[counts] > 0.9).any()
            if unseen and (is_close or self._has_missed):
                others = self._judged(session, self._values_in(candidate), calibrating, task)
                found = {floor: self._joined(floor, found[floor], others[floor]) for floor in found}
        return self._ratios(found, caution)

    def holds(self, file: Path, model: Model) -> bool:
        """On all sets, for the written file as it is deployed. Raises RunFailed."""
        found, outputs = Qualities(), {value.name for value in model.graph.outputs}
        if self._is_half or self._is_random:
            with self._opened(model) as session:
                found = self._judged(session, outputs, self.reference.all, "measure", False)
        if not self._is_random:
            with self.reference.worker.hold(self._runtime, openable(file), Mode.DEPLOYED, 0) as ran:
                as_file = self._judged(ran, outputs, self.reference.all, "measure", False)
            found = {f: min(each, found.get(f, each)) for f, each in as_file.items()}
        self.qualities = {floor: found[floor] for floor in self.floors if floor in found}
        measured = {f: q._replace(outlook=q.measured, doubt=0) for f, q in found.items()}
        self._has_missed = bool(self._ratios(measured, 1).max() > 1)
        return not self._has_missed

    def harms(self, feeds: Values, want: Values, got: Values) -> Array:
        """For each floor, a smooth measure of a small error."""
        found = []
        for floor in self.floors:
            measure, a, b = floor.keep.measure, want[floor.value], got[floor.value]
            a, b = as_array(a), as_array(b)
            if not a.size or (a.shape != b.shape and not measure.takes_any_size):
                found.append(float(a.shape != b.shape))
            elif measure.is_own:
                is_close = a.shape == b.shape and a.dtype.kind == "f"
                found.append(np.mean(np.square(b - a)) if is_close else not np.array_equal(a, b))
            else:
                pieces = self.outputs.pieces(floor, feeds, a, b)
                found.append(float(np.mean([measure.harm_of(*each) for each in pieces] or [0])))
        return np.asarray(np.nan_to_num(np.array(found, float), nan=1, posinf=1).clip(0))

    @property
    def sets_needed(self) -> int:
        """To tell that the floors hold on other inputs. Scores that decide an output tell more."""
        decided = {floor.keep.output for floor in self.floors if floor.value != floor.keep.output}
        counted = [f for f in self.floors if f.kind is None or f.keep.output not in decided]
        sets = len(self.reference.all)
        telling = [f for f in counted if f.kind is None or f.keep.measure.name != "overlap"]
        return max((sets_needed(f.keep, f.count / sets) for f in telling), default=2 * FEWEST_SETS)

    def _gauges_of_error(self) -> dict[str, Floor]:
        """With both named and unnamed outputs: one measure by which all can be compared."""
        if len({floor.kind is None for floor in self.floors}) < 2:
            return {}
        first, any_error = self.reference.answer(0), parse_keep("r2:0.5")
        values = {floor.value for floor in self.floors}
        floats = (name for name in values if as_array(first[name]).dtype.kind == "f")
        return {name: self.outputs.floor(any_error, name) for name in floats}

    def _opened(self, model: Model) -> AbstractContextManager[Held]:
        """onnxruntime's CPU provider would hide what float16 does on a GPU."""
        probes, hold = (
            [Probe(Place(name)) for name in self._values_in(model)],
            self.reference.worker.hold,
        )
        if self._is_half:
            return hold(ProbedSession, truly_rounded(model), probes, Mode.PLAIN)
        return hold(ProbedSession, pack(model), probes, Mode.DEPLOYED, self._runtime)

    def _values_in(self, model: Model) -> set[str]:
        return {value.name for value in model.graph.values()}.intersection(self.outputs.names)

    def _judged(
        self,
        session: Held,
        values: set[str],
        indices: Sequence[int],
        task: str,
        looks_ahead: bool = True,
    ) -> Qualities:
        floors = [f for f in (*self.floors, *self._gauges.values()) if f.value in values]
        tallies = {floor: Tally(floor.keep, floor.count, looks_ahead) for floor in floors}
        names = list(dict.fromkeys(floor.value for floor in floors))
        for index, feeds, got in self.reference.beside(session, names, indices, task):
            want = self.reference.answer(index)
            for floor, tally in tallies.items():
                a, b = want[floor.value], got[floor.value]
                pieces = self.outputs.pieces(floor, feeds, a, self._runtime.conformed(b, a))
                tally.add(pieces, self.reference.split.groups[index])
        return {floor: tally.quality() for floor, tally in tallies.items()}

    def _joined(self, floor: Floor, unseen: Quality, calibrated: Quality) -> Quality:
        if floor.keep.measure.counts_choices:
            return pooled(unseen, calibrated)
        measured = min(unseen.measured, (unseen.measured + calibrated.measured) / 2)
        return unseen._replace(measured=measured, ruin=max(unseen.ruin, calibrated.ruin))

    def _ratios(self, found: Qualities, caution: float) -> Array:
        errors = {name: 1 - found[g].measured for name, g in self._gauges.items() if g in found}
        named = [errors.get(floor.value, 0) for floor in self.floors if floor.kind is None]
        ratios = []
        for floor in self.floors:
            quality = found.get(floor, Quality(floor.best, floor.best))
            loss = floor.best - min(quality.measured, quality.expected)
            allowed = (floor.best - floor.keep.floor) * caution
            ratio = max(0 if loss <= 0 else loss / allowed if allowed else math.inf, quality.ruin)
            if floor.kind is not None and floor.value in errors and 0 < max(named) < math.inf:
                ratio = min(ratio, errors[floor.value] / (_AS_FAR_OFF * max(named)))
            ratios.append(ratio)
        return np.array(ratios)
