"""The user's input sets, with the answers that quality is measured against."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from graphopt.errors import GraphoptError
from graphopt.io.packing import Packed
from graphopt.ir.tensor import Array
from graphopt.measure.quality.judging import Quality, judge
from graphopt.measure.quality.keep import Keep
from graphopt.precision.layer import Watch
from graphopt.precision.remote import FAILURES, Remote, with_outputs
from graphopt.precision.store import Store
from graphopt.runtimes import Mode, Openable, OrtSession, Session, Values

_MOST_SETS = 64  # to calibrate on, and again to search on


class Examples:
    """Every other set is kept out of the calibration, to show how a model does on new inputs."""

    def __init__(
        self,
        sets: Sequence[Values],
        label: Callable[[int], str],
        output: str,
        store: Store,
        progress: Callable[[str], None],
        runtime: type[Session] = OrtSession,
    ) -> None:
        self.runtime = runtime  # for the candidates
        self.label = label
        self.sets, self.output, self.store, self.progress = sets, output, store, progress
        self.all = range(len(sets))
        self.calibrating = _thinned(self.all[::2])
        self.unseen = _thinned(self.all[1::2])
        self.shapes: list[dict[str, tuple[int, ...]]] = []

    def run_reference(self, model: Packed, watches: Sequence[Watch]) -> None:
        """Notes each set's answer in the store, and what the watches make of the calibration."""
        proto = with_outputs(model, (watch.name for watch in watches))
        share = 1 / len(self.calibrating)
        with Remote(Openable(proto.SerializeToString(), model.folder)) as remote:
            for index in self.all:
                self.progress(f"calibrate: set {index + 1} of {len(self.all)}")
                feeds, watched = self.sets[index], watches if index in self.calibrating else ()
                try:
                    answer, digests = remote.call(_watched_run, feeds, self.output, watched, share)
                except FAILURES as failure:
                    cause = f"the model rejects {self.label(index)}: {failure}"
                    raise GraphoptError(cause) from failure
                self.store.note(index, answer)
                self.shapes.append({name: np.shape(feed) for name, feed in feeds.items()})
                for watch, digest in zip(watched, digests, strict=True):
                    self.store.note(watch, digest)

    def answer(self, index: int) -> Any:
        return self.store.recall(index)[0]

    def quality(
        self,
        keep: Keep,
        model: Openable,
        indices: Sequence[int],
        task: str,
        mode: Mode = Mode.DEPLOYED,
    ) -> Quality:
        """Raises FAILURES if the model does not run."""

        def pairs(remote: Remote) -> Iterator[tuple[Array, Array]]:
            for done, index in enumerate(indices, 1):
                self.progress(f"{task}: set {done} of {len(indices)}")
                want, got = self.answer(index), remote.output(self.output, self.sets[index])
                yield want, self.runtime.conformed(got, want)

        with Remote(model, self.runtime, mode) as remote:
            return judge(keep, pairs(remote), len(self.all))


def _thinned(indices: range) -> range:
    return indices[:: -(-len(indices) // _MOST_SETS) or 1]


def _watched_run(
    session: Session, feeds: Values, output: str, watches: Sequence[Watch], share: float
) -> tuple[Any, list[Any]]:
    values = session.run(feeds, names=[output, *(watch.name for watch in watches)])
    rng = np.random.default_rng(0)
    return values[output], [watch.digest(values[watch.name], share, rng) for watch in watches]
