"""The float model on the user's input sets: it calibrates, and gives the answers to keep."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from graphopt.data.dataset import Dataset
from graphopt.errors import GraphoptError
from graphopt.io.packing import Packed
from graphopt.measure.probes import Place, Probe, ProbedSession
from graphopt.measure.worker import Worker
from graphopt.precision.store import Store
from graphopt.runtimes import Mode, Openable, RunFailed, Session

_MOST_SETS = 64  # to calibrate on, and again to search on


@dataclass
class Reference:
    """Every other set is kept out of the calibration, to show how a model does on new inputs."""

    sets: Dataset
    output: str
    worker: Worker
    store: Store
    progress: Callable[[str], None]

    def __post_init__(self) -> None:
        self.all = range(len(self.sets))
        self.calibrating, self.unseen = _thinned(self.all[::2]), _thinned(self.all[1::2])

    def run(self, model: Packed, probes: Sequence[Probe], on_all_sets: bool) -> None:
        """Notes each set's answer in the store, and what the probes see."""
        answer, probed = Probe(Place(self.output)), self.all if on_all_sets else self.calibrating
        with self.worker.hold(ProbedSession, model, [answer, *probes]) as session:
            for index, given in enumerate(self.sets):
                self.progress(f"calibrate: set {index + 1} of {len(self.all)}")
                try:
                    if index in probed:
                        seen = session.call(ProbedSession.observe, given.feeds, 1 / len(probed))
                    else:
                        values = session.call(ProbedSession.answers, given.feeds, [self.output])
                        seen = {answer: [values[self.output]]}
                except RunFailed as failure:
                    raise GraphoptError(f"the model rejects {given.label}: {failure}") from failure
                self.store.note(index, seen.pop(answer))
                for probe, digests in seen.items():
                    self.store.note(probe, digests)

    def answer(self, index: int) -> Any:
        return self.store.recall(index)[0]

    def beside(
        self, runtime: type[Session], model: Openable, mode: Mode, indices: Sequence[int], task: str
    ) -> Iterator[tuple[Any, Any]]:
        """Each of these sets' answers, with the candidate's. Raises RunFailed."""
        with self.worker.hold(runtime, model, mode, 0) as session:
            for done, index in enumerate(indices, 1):
                self.progress(f"{task}: set {done} of {len(indices)}")
                want, got = (
                    self.answer(index),
                    session.call(_run, self.sets[index].feeds, self.output),
                )
                yield want, runtime.conformed(got, want)


def _thinned(indices: range) -> range:
    return indices[:: -(-len(indices) // _MOST_SETS) or 1]


def _run(session: Session, feeds: Any, output: str) -> Any:
    return session.run(feeds, names=[output])[output]
