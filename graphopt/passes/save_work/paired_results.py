"""Two results of a convolution from four products in the place of six: Winograd's F(2, 3).

For neighbouring inputs a, b, c, d and the taps u, v, w (arXiv 1509.09308):

    plus = (b + c) / 2 * (u + v + w)        first  = plus + minus + (a - c) * u
    minus = (c - b) / 2 * (u - v + w)       second = plus - minus + (d - b) * w

Each result still reads only its own window, so a NaN goes as far as it did. An infinity would meet
itself and become NaN. A kernel of 7 or 11 taps is such triples with a single tap between them.
"""

from dataclasses import dataclass

import numpy as np

from graphopt.analysis.channel_blocks import runs_in_blocks
from graphopt.analysis.infinities import is_never_infinite
from graphopt.analysis.learned import is_learned
from graphopt.ir.builder import Builder
from graphopt.ir.graph import Node, Value
from graphopt.ir.rules import rule
from graphopt.passes.save_work.channels import channel_count, is_dense
from graphopt.passes.save_work.windows import (
    TO_THE_END,
    Window,
    attributes_of,
    has_finite_weight,
    windows_of,
)
from graphopt.targets import speeds_of

_ROWS, _COLUMNS = 2, 3
_PERIOD = 4  # a triple of taps, and the single one behind it
_LEAST_WORK = 96  # multiply-adds for a tap; with fewer, the added steps take more than is saved


@rule("Conv", since=10, if_faster=True)
def convolve_in_pairs(node: Node, build: Builder) -> Value | None:
    fits = (
        is_dense(node) and node.output.rank == 4 and runs_in_blocks(node, speeds_of(build.target))
    )
    windows = windows_of(node) if fits else None
    axis = windows and _axis_of_pairs(node, windows)
    # What a person wrote, such as a filter that copies, may count on exact results.
    if not windows or not axis or not is_learned(node.inputs[1].tensor):
        return None
    proved = build.memo.setdefault(is_never_infinite, set())
    if not is_never_infinite(node.inputs[0], proved) or not has_finite_weight(node):
        return None
    pairs = _Pairs(build, node, windows, axis)
    return pairs.interleaved(*pairs.results())


def _axis_of_pairs(node: Node, windows: list[Window]) -> int | None:
    """Rows are interleaved by copying. Columns take a Transpose, which pays only in a sequence."""
    shape, (rows, columns) = node.inputs[0].shape or (), windows
    is_sequence = shape[_ROWS : _ROWS + 1] == (1,) and rows == Window()
    axis, along, across = (_COLUMNS, columns, rows) if is_sequence else (_ROWS, rows, columns)
    keeps_size = along.stride == 1 and along.before == along.after == along.reach // 2
    # With an even dilation, the results of a pair would both be at even places.
    if along.taps % _PERIOD != 3 or along.dilation % 2 == 0 or not keeps_size:
        return None
    return axis if (channel_count(node.inputs[0]) or 0) * across.taps >= _LEAST_WORK else None


@dataclass
class _Pairs:
    """The results of a pair lie one dilation apart, and a pair starts at every other place."""

    build: Builder
    node: Node
    windows: list[Window]
    axis: int

    def __post_init__(self) -> None:
        self.x, self.along = self.node.inputs[0], self.windows[self.axis - 2]
        self.gap, self.triples = self.along.dilation, self.along.taps // _PERIOD + 1
        # One result too many in front spares the single taps a negative padding.
        self.extra = int(self.triples > 1)
        self.lead = (
            self.gap - 1 + self.extra
        )  # the first pair starts so far before the first result

    def results(self) -> tuple[Value, Value]:
        build, (u, v, w) = self.build, map(self._taps, range(3))
        # The runtime adds the weights up as it loads the model, so the file does not grow.
        outer = build.Add(u, w)
        plus = self._product((0.5, 0.5), (1, 2), build.Add(outer, v), self.node.input(2))
        minus = self._product((-0.5, 0.5), (1, 2), build.Sub(outer, v))
        first = build.Add(self._product((1, -1), (0, 2), u), build.Add(plus, minus))
        # Unlike a Sub, a convolution stays in blocks of channels, and takes in the Add.
        negated = self._by_channel(minus, (-1,), Window())
        second = build.Add(self._product((-1, 1), (1, 3), w), build.Add(negated, plus))
        if self.triples == 1:
            return first, second
        singles = self._taps(3)
        return (
            build.Add(self._singles(3, singles), first),
            build.Add(self._singles(4, singles), second),
        )

    def interleaved(self, first: Value, second: Value) -> Value:
        build, axis = self.build, self.axis
        if shift := self.gap // 2:
            first = build.Slice(first, starts=[shift], ends=[TO_THE_END], axes=[axis])
            second = build.Slice(second, starts=[0], ends=[-shift], axes=[axis])
        if axis == _ROWS:
            both = build.Concat(first, second, axis=_COLUMNS)
        else:
            both = build.Transpose(build.Concat(first, second, axis=_ROWS), perm=[0, 1, 3, 2])
        doubled = build.ints([1 + (each == axis) for each in range(4)])
        both = build.Reshape(both, build.Mul(build.Shape(first), doubled))
        length = build.Gather(build.Shape(self.x), build.ints([axis]))
        end = build.Add(length, build.ints([self.extra]))
        return build.Slice(both, starts=[self.extra], ends=end, axes=[axis])

    def _taps(self, place: int) -> Value:
        """That tap of each triple."""
        weight = self.node.inputs[1]
        assert weight.array is not None
        taps = weight.array.take(range(place, self.along.taps, _PERIOD), self.axis)
        return self.build.constant(taps, name=weight.name)

    def _product(
        self,
        factors: tuple[float, float],
        places: tuple[int, int],
        weight: Value,
        bias: Value | None = None,
    ) -> Value:
        """Two of a pair's four inputs, times the factors and added, convolved with the weight."""
        over_triples = Window(self.triples, dilation=2 * self.gap if self.triples > 1 else 1)
        window = self._at_pairs(places[0], 2, places[1] - places[0], over_triples.reach)
        return self._convolved(
            self._by_channel(self.x, factors, window), weight, over_triples, bias
        )

    def _singles(self, place: int, weight: Value) -> Value:
        return self._convolved(self.x, weight, self._at_pairs(place, self.triples - 1, _PERIOD))

    def _at_pairs(self, place: int, taps: int, spacing: int, more: int = 0) -> Window:
        """It starts at that input of each pair, and goes on for `more` steps past the last."""
        before = self.along.before + self.lead - place * self.gap
        window = Window(taps, 2, spacing * self.gap, before)
        return window._replace(after=self.lead + 2 * more + window.reach - before)

    def _convolved(
        self, x: Value, weight: Value, window: Window, bias: Value | None = None
    ) -> Value:
        windows = [
            window if axis == self.axis else each for axis, each in enumerate(self.windows, 2)
        ]
        return self.build.Conv(x, weight, bias, **attributes_of(windows))

    def _by_channel(self, x: Value, factors: tuple[float, ...], window: Window) -> Value:
        windows = [window if axis == self.axis else Window() for axis in (_ROWS, _COLUMNS)]
        count, kernel = channel_count(x) or 0, [each.taps for each in windows]
        weight = np.tile(np.array(factors, np.float32).reshape(kernel), (count, 1, 1, 1))
        return self.build.Conv(x, weight, group=count, **attributes_of(windows))
