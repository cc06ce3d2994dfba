"""The float model on the user's input sets: it gives the answers to keep, and calibrates."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from graphopt.data.dataset import Dataset
from graphopt.data.decoder import counted
from graphopt.data.splitting import Split, alike, signature, split
from graphopt.errors import GraphoptError
from graphopt.io.packing import Packed
from graphopt.measure.probes import Place, Probe, ProbedSession
from graphopt.measure.quality.arrays import as_array
from graphopt.measure.worker import Held, Worker
from graphopt.precision.store import Store
from graphopt.precision.streams import Carried, carried_over, continued, require_fit
from graphopt.runtimes import RunFailed, Session, Values


@dataclass
class Reference:
    model: Packed
    sets: Dataset
    links: Mapping[str, str]  # from each output that may come back as an input, to that input
    worker: Worker
    store: Store
    progress: Callable[[str], None]

    def __post_init__(self) -> None:
        self.all = range(len(self.sets))
        self.carried = [Carried() for _ in self.all]
        self.split = Split(list(self.all), [], list(self.all))

    def answer_all(self, names: Sequence[str], stated: Mapping[str, str], most: int) -> None:
        """Notes these values for each set, finds the streams, and splits the sets.

        The `stated` links are fed back even if the sets hold no state that came from the model.
        """
        self._answer(names, stated, Carried())
        if stated and len(self.all) > 1 and not any(self.carried):
            self._answer(names, stated, {name: output for output, name in stated.items()})
        groups = [given.group for given in self.sets]
        if not any(self.carried) and not any(groups) and names:
            groups = [*alike([signature(as_array(self.answer(i)[names[0]])) for i in self.all])]
        for index in self.all:
            own = index if groups[index] is None else groups[index]
            groups[index] = groups[index - 1] if self.carried[index] else own
        self.split = split(groups, most)

    def calibrate(self, probes: Sequence[Probe], indices: Sequence[int]) -> None:
        """Notes in the store what the probes see."""
        with self.worker.hold(ProbedSession, self.model, probes) as session:
            for done, index in enumerate(indices if probes else (), 1):
                self.progress(f"calibrate: set {done} of {len(indices)}")
                with self._on(index):
                    seen = session.call(ProbedSession.observe, self.feeds(index), 1 / len(indices))
                for probe, digests in seen.items():
                    self.store.note(probe, digests)

    def feeds(self, index: int) -> Values:
        """With the float model's own state."""
        noted = self.store.recall(("feeds", index))
        return dict(noted[-1]) if noted else self.sets[index].feeds

    def answer(self, index: int) -> Values:
        return dict(self.store.recall(("answer", index))[-1])

    def beside(
        self, candidate: Held, names: Sequence[str], indices: Sequence[int], task: str
    ) -> Iterator[tuple[int, Values, Values]]:
        """The feeds of each of these sets, and the candidate's answers. Raises RunFailed.

        In a stream the candidate gets its own state back, so it runs the calls before them too.
        """
        wanted, needed = set(indices), set(indices)
        for index in reversed(self.all):
            if index in needed and self.carried[index]:
                needed.add(index - 1)
        feeds, got = Values(), Values()
        for done, index in enumerate(sorted(needed), 1):
            self.progress(f"{task}: set {done} of {len(needed)}")
            feeds = continued(self.feeds(index), self.carried[index], feeds, got)
            state = filter(None, self.carried[index + 1].values()) if index + 1 in needed else ()
            got = candidate.call(_run, feeds, [*names, *state])
            if index in wanted:
                yield index, feeds, got

    def _answer(self, names: Sequence[str], stated: Mapping[str, str], forced: Carried) -> None:
        probes, feeds, got = [Probe(Place(name)) for name in names], Values(), Values()
        with self.worker.hold(ProbedSession, self.model, probes) as session:
            for index, given in enumerate(self.sets):
                self.progress(f"run the float model: set {index + 1} of {len(self.all)}")
                if index:
                    earlier = self.carried[index - 1]
                    found = carried_over(self.links, given.feeds, feeds, got, earlier)
                    self.carried[index] = found | forced
                feeds = continued(given.feeds, self.carried[index], feeds, got)
                with self._on(index):
                    got = session.call(_run, feeds, [*names, *self.links])
                for output, name in stated.items():
                    require_fit(output, name, got[output], feeds[name])
                self.store.note(("answer", index), [{name: got[name] for name in names}])
                self.store.note(("feeds", index), [feeds])

    @contextmanager
    def _on(self, index: int) -> Iterator[None]:
        try:
            yield
        except RunFailed as failure:
            label = self.sets[index].label
            raise GraphoptError(f"the model rejects {label}: {failure}") from failure


def _run(session: Session | ProbedSession, feeds: Values, names: Sequence[str]) -> Values:
    return counted(feeds, session.run(feeds, names=names))
