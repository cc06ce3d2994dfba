"""The float model with noise at one site. It lives in a worker."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from graphopt.data.decoder import counted
from graphopt.io.packing import Packed
from graphopt.ir import dtypes
from graphopt.ir.proto import GraphProto, ModelProto
from graphopt.ir.tensor import Array
from graphopt.measure.blocks import BlockwiseSession
from graphopt.measure.probes import Place, Probe, ProbedSession, Reduction, intercept
from graphopt.measure.protos import add_node
from graphopt.precision.layer import NoiseSite
from graphopt.precision.streams import Carried, continued
from graphopt.runtimes import Session, Values

NOISE = 0.02  # of the results: about what eight bits do, and small enough to act linearly
_SILENCE = np.zeros((), np.float32)

Stream = Sequence[tuple[Values, Carried]]


class NoisyModel:
    """Each place has an input, whose numbers are added to its value."""

    runtime: type[Session] | None = None

    def __init__(self, model: Packed, places: Sequence[Place], names: Sequence[str]) -> None:
        proto, self.names = ModelProto.FromString(model.message), names
        self.inputs = {place: f"#noise{number}" for number, place in enumerate(places)}
        self.silence = dict.fromkeys(self.inputs.values(), _SILENCE)
        for name in self.inputs.values():
            proto.graph.input.add(name=name).type.tensor_type.elem_type = dtypes.FLOAT
        intercept(proto.graph, self.inputs, self._add_noise)
        proto.ir_version = max(proto.ir_version, 4)
        probes = [Probe(place, Reduction.SHAPE) for place in places]
        probes += [Probe(Place(name)) for name in names]
        noisy = replace(model, message=proto.SerializeToString())
        self.probed = ProbedSession(noisy, probes, runtime=self.runtime)

    def run_quietly(self, stream: Stream) -> tuple[Values, set[Place]]:
        """Also gives the places that these feeds reach."""
        self.stream, self.shapes = stream, dict[Place, list[Array]]()
        for feeds, _ in stream:
            for probe, shapes in self.probed.observe(feeds | self.silence).items():
                if probe.reduction is Reduction.SHAPE:
                    self.shapes.setdefault(probe.place, []).extend(shapes)
        return self._run({}), {p for p in self.shapes if self.shapes[p]}

    def run_with_noise(self, site: NoiseSite) -> Values:
        return self._run(self._noise_at(site))

    def _add_noise(self, graph: GraphProto, place: Place, exact: str) -> None:
        add_node(graph, "Add", [exact, self.inputs[place]], place.name)

    def _noise_at(self, site: NoiseSite) -> Values:
        rng = np.random.default_rng([ord(c) for place in site.sizes for c in place.name])
        noise = Values()
        for place, size in site.sizes.items():
            if shapes := self.shapes.get(place):
                # The same noise must suit every call, and every pass of a loop.
                shape = np.where(np.ptp(shapes, 0) == 0, shapes[0], 1)
                even = rng.random(shape, np.float32) - 0.5
                noise[self.inputs[place]] = np.asarray(even * (size * NOISE * 12**0.5), np.float32)
        return noise

    def _run(self, noise: Values) -> Values:
        state = [name for _, carried in self.stream[1:] for name in carried.values() if name]
        feeds, got = self.stream[0][0], Values()
        for given, carried in self.stream:
            feeds = continued(given, carried, feeds, got) if got else given
            outputs = self.probed.run(feeds | self.silence | noise, [*self.names, *state])
            got = counted(feeds, outputs)
        return got


class NoisyBlocks(NoisyModel):
    """For single calls. It keeps what each block starts from, so no block before the noise runs."""

    runtime = BlockwiseSession

    def __init__(self, model: Packed, places: Sequence[Place], names: Sequence[str]) -> None:
        super().__init__(model, places, names)
        session = self.probed.session
        assert isinstance(session, BlockwiseSession)
        self.session, self.starts = session, list[Values]()

    def roles(self, sites: Sequence[NoiseSite]) -> list[Hashable]:
        """Sites are alike if they come in the same turn, in blocks with weights of equal shapes."""
        turns, roles = Counter[range](), list[Hashable]()
        for site in sites:
            span = self._span([self.inputs[place] for place in site.sizes])
            turns[span] += 1
            blocks = [self.session.blocks[index] for index in span]
            is_comparable = bool(blocks) and blocks[-1].carrier is not None
            shapes = tuple(block.weights for block in blocks)
            roles.append((shapes, turns[span]) if is_comparable else len(roles))
        return roles

    def change(self, site: NoiseSite) -> float:
        """The squared error that leaves the site's block, in proportion to each row's size."""
        noise = self._noise_at(site)
        span = self._span(list(noise))
        if (name := self.session.blocks[span[-1]].carrier) is None:
            return 0
        want, got = self.starts[span.stop][name], self._through(span, noise)[name]
        errors, sizes = (
            np.square(np.atleast_1d(a), dtype=float).sum(-1) for a in (got - want, want)
        )
        return float(np.mean(errors / np.maximum(sizes, 1e-30)))

    def _run(self, noise: Values) -> Values:
        ((feeds, _),), count = self.stream, len(self.session.blocks)
        if not noise:
            self.starts = [feeds | self.silence]
            for index in range(count):
                self.starts.append(self.session.run_block(index, self.starts[-1], self.names))
        start = self._span(list(noise)).start if noise else count
        return counted(feeds, self._through(range(start, count), noise))

    def _span(self, inputs: Sequence[str]) -> range:
        """From the first block that reads one of these to the last."""
        found = [at for at, b in enumerate(self.session.blocks) if not b.reads.isdisjoint(inputs)]
        return range(found[0], found[-1] + 1) if found else range(0)

    def _through(self, span: range, noise: Values) -> Values:
        values = self.starts[span.start] | noise
        for index in span:
            values = self.session.run_block(index, values, self.names)
        return values
