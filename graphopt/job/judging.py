"""`--judge`: the application decides how far its models are narrowed, with one budget for all."""

import math
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from graphopt.apps.judge import CandidateFailed, Judge
from graphopt.apps.manifests import model_digest
from graphopt.errors import GraphoptError
from graphopt.job.trip import Plan, Trip
from graphopt.job.verifying import objection
from graphopt.measure.quality.keep import floor_number
from graphopt.measure.stopwatch import Allowance
from graphopt.options import Options, split_judge_floor
from graphopt.paddle import is_paddle
from graphopt.pipeline.running import Progress
from graphopt.precision.layer import Offer, narrows_any
from graphopt.precision.shared_budget import choose_together
from graphopt.sources import about_model

Assemble = Callable[[Mapping[Path, Path], Path], None]

_DEFAULT_FLOOR = "words:0.98"
_MARGIN = 0.8  # of the allowed loss, as the search picks what happened to suit the judge's inputs


def finish_by_judge(
    trips: Sequence[Trip],
    shares: Sequence[float],
    assemble: Assemble | None,
    options: Options,
    progress: Progress,
) -> None:
    """A model that the judge never opens keeps the floors on its outputs."""
    limit = math.inf if options.time_limit is None else options.time_limit
    has_time = Allowance(limit).part(1)
    with ExitStack() as processes:
        hearing = _Hearing(trips, assemble, options, progress)
        for trip in trips:
            with about_model(trip.source):
                trip.start(processes)
        is_sound = not any(objection(trip.options, trip.report.verification) for trip in trips)
        judged = {t: t.search for t in hearing.seen if t.search is not None and is_sound}
        if judged:
            choose_together(
                list(judged.values()),
                [share for trip, share in zip(trips, shares, strict=True) if trip in judged],
                lambda forms: hearing.overshoot(dict(zip(judged, forms, strict=True))),
                has_time,
            )
        for trip in trips:
            with about_model(trip.source):
                offers = judged[trip].offers if trip in judged else None
                trip.finish(None if offers is None else [offers] * narrows_any(offers))
    if not any(trip.report.objection for trip in trips):
        hearing.conclude()


class _Hearing:
    def __init__(
        self, trips: Sequence[Trip], assemble: Assemble | None, options: Options, progress: Progress
    ) -> None:
        """Runs the judge on the originals. Raises GraphoptError if it is of no use."""
        given = split_judge_floor(options)[1] or _DEFAULT_FLOOR
        measure, floor = given.rsplit(":", 1) if isinstance(given, str) else given
        self.floor, self._assemble, self._progress = floor_number(floor), assemble, progress
        if measure == "words" and not 0 < self.floor <= 1:
            raise GraphoptError(f"the floor of words must be above 0 and at most 1, not {floor}")
        self._paths = {trip: trip.placement.source for trip in trips if trip.placement.source}
        if len(self._paths) < len(trips) or any(map(is_paddle, self._paths.values())):
            raise GraphoptError("a judge needs the original as an ONNX file, so give its path")
        self._digests = {trip: model_digest(path) for trip, path in self._paths.items()}
        originals = {self._digests[trip]: path for trip, path in self._paths.items()}
        progress("judge: the original")
        self._folder = Path(trips[0].files.enter_context(tempfile.TemporaryDirectory()))
        path = self._laid_out({path: path for path in self._paths.values()}, "original", options)
        self._judge = Judge(options.judge or "", measure, originals, path=path)
        if self._judge.baseline < self.floor:
            cause = f"the judge gives the original {self._judge.baseline:g}, below the floor"
            raise GraphoptError(f"{cause}; a score must be higher for a better result")
        self.seen = [trip for trip in trips if self._digests[trip] in self._judge.sees]
        self._options, self._failures = options, list[str]()
        self._verdicts: dict[tuple[str, ...], float] = {}  # by the digests of the candidates

    def overshoot(self, forms: Mapping[Trip, Sequence[Offer]]) -> float:
        with ExitStack() as files:
            candidates = {trip: trip.staged.path for trip in self.seen}
            for trip in (trip for trip in forms if narrows_any(forms[trip])):
                with about_model(trip.source):
                    model = trip.build(Plan(forms[trip])).model
                    candidates[trip] = files.enter_context(trip.placement.staged(model)).path
            loss = self._judge.baseline - self._quality(candidates)
        allowed = _MARGIN * (self._judge.baseline - self.floor)
        return 0 if loss <= 0 else loss / allowed if allowed else math.inf

    def conclude(self) -> None:
        """On the files that are to be written, which the judge has mostly seen already."""
        quality = self._quality({trip: trip.staged.path for trip in self.seen})
        measure, baseline = self._judge.measure, self._judge.baseline
        told = {"measure": measure, "floor": self.floor, "original": baseline}
        told |= {"quality": quality if math.isfinite(quality) else None, "runs": self._judge.runs}
        for trip in self._paths:
            report = trip.report
            if trip not in self.seen:
                report.notes.append("the judge never runs this model, so it says nothing of it")
                continue
            report.details["judge"] = told
            report.warnings += dict.fromkeys(f"on a candidate, {each}" for each in self._failures)
            if not quality >= self.floor:
                report.objection = f"the judge gives {measure} {quality:g}, below the floor"
            if quality == -math.inf and self._failures:
                report.objection = self._failures[-1]

    def _quality(self, candidates: Mapping[Trip, Path]) -> float:
        key = tuple(map(model_digest, candidates.values()))
        if key not in self._verdicts:
            self._progress(f"judge: run {self._judge.runs + 1}")
            by_original = {path: candidates.get(trip, path) for trip, path in self._paths.items()}
            path = self._laid_out(by_original, "candidate", self._options)
            replacements = {self._digests[trip]: file for trip, file in candidates.items()}
            try:
                self._verdicts[key] = self._judge.quality(replacements, path)
            except CandidateFailed as failure:
                self._failures.append(str(failure))
                self._verdicts[key] = -math.inf
        return self._verdicts[key]

    def _laid_out(self, models: Mapping[Path, Path], name: str, options: Options) -> Path | None:
        """The folder that `{}` stands for, if the models are a folder's."""
        if self._assemble is None or "{}" not in (options.judge or ""):
            return None
        self._assemble(models, self._folder / name)
        return self._folder / name
