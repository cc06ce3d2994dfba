"""Chooses the grids of a region's images, from what was seen of them and from what reads them."""

import math
from collections.abc import Collection, Iterator

import numpy as np

from graphopt.ir.graph import Node, Value
from graphopt.ir.tensor import Array
from graphopt.precision.layer import Calibration
from graphopt.precision.methods.equalization import equalizer, family_of
from graphopt.precision.methods.grids import Constraints, Grid, best_grid
from graphopt.precision.methods.images import Seen, seen_of
from graphopt.precision.regions.fastest import ends_of
from graphopt.precision.regions.roles import (
    GATES,
    Role,
    Roles,
    bounds_of,
    channels_of,
    line_of,
    slope_of,
)

_WORTH_A_NODE = 2  # times less noise, for a spread that weights alone can't take up
_SIGMOID_IS_FLAT = 9  # there it is within 1/8000 of its ends
_MOVERS = (Role.CLAMP, Role.SELECTION, Role.REPETITION)


class Ranges:
    def __init__(
        self, region: Roles, calibration: Calibration, even: Collection[Value] = ()
    ) -> None:
        """The `even` images get no spread if that would cost a gate of its own."""
        self.region, self.calibration, self.even = region, calibration, even
        self._spreads: dict[Value, Array] = {}

    def seen(self, image: Value) -> Seen:
        seen = seen_of(image, self.calibration)
        assert seen is not None
        return seen

    def clipped(self, image: Value) -> Seen:
        """What was seen, cut off where its readers treat all numbers alike."""
        constraints = self.constraints(image)
        return self.seen(image).clipped(constraints.low, constraints.high)

    def grid(self, image: Value, spread: Array | None = None) -> Grid:
        spread = self.spread(image) if spread is None else spread
        constraints, user = self.constraints(image), image.only_user
        if np.ptp(spread):
            constraints = constraints._replace(anchor=0)
            if user is not None and self.region.get(user) is Role.LINE and (line := line_of(user)):
                # On the same step, the shift is by whole levels and rounds nothing again.
                constraints = constraints._replace(
                    least_step=self.grid(user.output, spread).step / line[0]
                )
        return best_grid(self.seen(image), spread, constraints)

    def spread(self, image: Value) -> Array:
        if image.producer is not None and self.region.get(image.producer) is Role.PRODUCT:
            first, second = map(self.spread, image.producer.inputs)
            return np.asarray(first * second)
        if image not in self._spreads:
            family, is_free = family_of(image, self.region)
            spread = self._equalizer(family) if is_free else None
            self._spreads |= dict.fromkeys(
                family, np.ones(channels_of(image)) if spread is None else spread
            )
        return self._spreads[image]

    def constraints(self, image: Value) -> Constraints:
        region, user = self.region, image.only_user
        if user is not None and region.get(user) is Role.CLAMP:
            (low, high), later = bounds_of(user), self.constraints(user.output)
            return later._replace(low=max(low, later.low), high=min(high, later.high))
        lows, highs = zip(*(self._flat_ends(image, user) for user in image.uses), strict=True)
        gates = (slope_of(user)[0] for user in image.uses if region.get(user) in GATES)
        anchor = next(gates, self._shifted_zero(image))
        zero = None if anchor else next(self._joint_zeros(image), None)
        return Constraints(min(lows), max(highs), anchor, zero)

    def _flat_ends(self, image: Value, user: Node) -> tuple[float, float]:
        """The range outside which this user's result hardly changes."""
        if user.op == "Mul" and image in user.inputs:
            gates = (value.made_by("Sigmoid", "HardSigmoid") for value in user.inputs)
            own = [gate for gate in gates if gate is not None and gate.inputs[0] is image]
            return (self._flat_ends(image, own[0])[0] if own else -math.inf), math.inf
        if user.op == "Sigmoid":
            return -_SIGMOID_IS_FLAT, _SIGMOID_IS_FLAT
        if self.region.get(user) is Role.HARD_GATE:
            return slope_of(user)
        return {"HardSwish": -3, "Relu": 0}.get(user.op, -math.inf), math.inf

    def _shifted_zero(self, image: Value) -> float:
        """The number that later shifts turn into 0. A convolution needs a level for it."""
        for user in image.uses:
            if self.region.get(user) is Role.LINE and (line := line_of(user)):
                return (self._shifted_zero(user.output) - line[1]) / line[0]
        return 0

    def _joint_zeros(self, image: Value) -> Iterator[int]:
        """The parts of a Concat need one zero."""
        for user in image.uses:
            if self.region.get(user) is Role.CONCAT:
                yield self.zero_of(user)
            elif self.region.get(user) in _MOVERS:
                yield from (zero for value in user.outputs for zero in self._joint_zeros(value))

    def zero_of(self, concat: Node) -> int:
        parts = [self.seen(image) for image in concat.inputs]
        below = max(-min(each.lows.min(), 0) / (each.peaks.max() or 1) for each in parts)
        above = max(max(each.highs.max(), 0) / (each.peaks.max() or 1) for each in parts)
        return math.ceil(254 * below / (below + above)) if below else 0

    def _equalizer(self, family: list[Value]) -> Array | None:
        ends = [(image, node) for image in family for node in ends_of(image)]
        gated = [
            image for image, node in ends if node in image.uses and self.region.get(node) in GATES
        ]
        if any(image in self.even or self.constraints(image).high < math.inf for image in gated):
            return None
        spread = equalizer([self.clipped(image) for image in family])
        shifts = any(self.region.get(node) is Role.LINE for _, node in ends)
        if not gated and not shifts and all(node in self.region for _, node in ends):
            return spread
        return spread if np.square(spread).mean() * _WORTH_A_NODE < 1 else None
