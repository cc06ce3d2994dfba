"""What the search takes for a layer in float16: a layer and the nodes after it, up to the next."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from graphopt.analysis.raw_values import implied_size, of_unknown_size
from graphopt.ir import dtypes, facts
from graphopt.ir.facts import Trait
from graphopt.ir.graph import Model, Node, Value
from graphopt.ir.rewriter import Rewriter
from graphopt.measure.probes import Place, Probe, Reduction
from graphopt.precision.half.narrowing import narrow
from graphopt.precision.layer import Calibration, Layer, NoiseSite, Offer, Study
from graphopt.precision.methods.samples import mean_square

_SQUARED_ERROR = 2.0**-22 / 3  # relative, of a number that is rounded to 11 bits


class Stretch(Layer):
    def __init__(self, nodes: list[Node], unsized: Collection[Value]) -> None:
        self.nodes, self.name, self.operator = nodes, nodes[0].label, nodes[0].op
        self._unsized = [value for value in nodes[0].inputs if value in unsized]
        self._size = Probe(Place.of(nodes[0].output), digest=mean_square)

    def ranges(self) -> Iterator[tuple[Value, Probe]]:
        """Of all the floats that its nodes read and make."""
        for value in (value for node in self.nodes for value in (*node.inputs, *node.outputs)):
            if value.name and value.dtype == dtypes.FLOAT and value.tensor is None:
                yield value, Probe(Place.of(value), Reduction.RANGE)

    def probes(self) -> list[Probe]:
        return [probe for _, probe in self.ranges()] + [self._size] * _is_layer(self.nodes[0])

    def study(self, calibration: Calibration) -> Study:
        """Float16 is for devices on which it halves the time, as it does the size."""
        own = [node for node in self.nodes if not node.subgraphs]
        times = tuple(sum(map(each.overall, own)) + 1 for each in calibration.workloads)
        size = sum(v.tensor.nbytes for node in own for v in node.inputs if v.tensor is not None)
        halved = tuple(time / 2 for time in times)
        offers = [
            Offer("float", None, times, size, keeps_kernel=True),
            Offer("float16", True, halved, size // 2, (_SQUARED_ERROR,), keeps_kernel=True),
        ]
        squares = calibration.seen(self._size)
        sizes = {self._size.place: np.sqrt(np.mean(squares))} if squares else {}
        return Study(offers, [NoiseSite(sizes)], "" if squares else self._risk())

    def _risk(self) -> str:
        size = max((implied_size(self.nodes[0], value) or 0 for value in self._unsized), default=0)
        if not size:
            return ""
        figure = f"as large as {size:.0g}" if size < np.inf else "of any size"
        return f"its weights suit a raw input {figure}, and float16 ends at 65504"


def find_layers(model: Model) -> list[Stretch]:
    groups: list[list[Node]] = []
    for node in sorted(model.walk(), key=lambda node: node.position):
        if _is_layer(node) or not groups:
            groups.append([])
        groups[-1].append(node)
    unsized = of_unknown_size(model)
    return [Stretch(nodes, unsized) for nodes in groups]


def write_halves(
    rewriter: Rewriter, chosen: Sequence[tuple[Stretch, bool | None]], calibration: Calibration
) -> None:
    peaks = {}
    for value, probe in {each for stretch, _ in chosen for each in stretch.ranges()}:
        # The ends of an empty tensor are the wrong way round, so its peak is below 0.
        ends = np.reshape(calibration.seen(probe), (-1, 2)) * [-1, 1]
        peaks[value] = float(np.fmax.reduce(ends, None, initial=0))
    kept = {node for stretch, form in chosen if form is None for node in stretch.nodes}
    kept |= {node for node in rewriter.model.walk() if _name(node) in calibration.kept_wide}
    narrow(rewriter, peaks, kept)


def _name(node: Node) -> str:
    return next((value.name for value in node.outputs if value.name), node.name)


def _is_layer(node: Node) -> bool:
    is_layer = facts.has(node, Trait.LAYER)
    return is_layer and bool(node.output.name) and node.output.dtype == dtypes.FLOAT
