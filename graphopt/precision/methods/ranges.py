"""Chooses the grids of a region's images, from what was seen of them and from what reads them."""

import math
from collections.abc import Collection, Iterator

import numpy as np

from graphopt.ir.graph import Node, Value
from graphopt.ir.tensor import Array
from graphopt.precision.layer import Calibration
from graphopt.precision.methods.equalization import equalizer, family_of, swish_equalizer
from graphopt.precision.methods.filters import Filters
from graphopt.precision.methods.grids import Constraints, Grid, best_grid
from graphopt.precision.methods.images import Seen, seen_of
from graphopt.precision.regions.fastest import ends_of, images_in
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
_SIGMOID_IS_FLAT = 9
_TINY = 1e-30
_MOVERS = (Role.CLAMP, Role.SELECTION, Role.REPETITION)


class Ranges:
    def __init__(
        self, region: Roles, calibration: Calibration, even: Collection[Value] = ()
    ) -> None:
        """The `even` images get no spread if that would cost a gate of its own."""
        self.region, self.calibration, self.even = region, calibration, even
        self._spreads: dict[Value, Array] = {}
        self._importances: dict[Value, Array] = {}
        for image in reversed(images_in(region)):  # from the end, so that it need not recurse far
            self.importance(image)

    def seen(self, image: Value) -> Seen:
        seen = seen_of(image, self.calibration)
        assert seen is not None
        return seen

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
        return best_grid(self.seen(image), spread, self.importance(image), constraints)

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

    def importance(self, image: Value) -> Array:
        """How much a squared error in each channel counts in the layers that read it."""
        if image not in self._importances:
            ones = np.ones(channels_of(image))
            self._importances[image] = ones * sum(
                self._importance_to(user, image) for user in image.uses
            )
        return self._importances[image]

    def constraints(self, image: Value) -> Constraints:
        region, user = self.region, image.only_user
        if user is not None and region.get(user) is Role.CLAMP:
            (low, high), later = bounds_of(user), self.constraints(user.output)
            return later._replace(low=max(low, later.low), high=min(high, later.high))
        lows, highs = zip(*(self._told_apart(image, user) for user in image.uses), strict=True)
        gates = (u for u in image.uses if region.get(u) in GATES)
        anchors = [*(slope_of(gate)[0] for gate in gates), *self._shifted_zeros(image), 0]
        zero = None if anchors[0] else next(self._joint_zeros(image), None)
        return Constraints(min(lows), max(highs), anchors[0], zero)

    def _told_apart(self, image: Value, user: Node) -> tuple[float, float]:
        """The range outside which this user's result hardly changes."""
        if user.op == "Mul" and image in user.inputs:
            gates = (value.made_by("Sigmoid", "HardSigmoid") for value in user.inputs)
            own = [gate for gate in gates if gate is not None and gate.inputs[0] is image]
            return (self._told_apart(image, own[0])[0] if own else -math.inf), math.inf
        if user.op == "Sigmoid":
            return -_SIGMOID_IS_FLAT, _SIGMOID_IS_FLAT
        if self.region.get(user) is Role.HARD_GATE:
            return slope_of(user)
        return {"HardSwish": -3, "Relu": 0}.get(user.op, -math.inf), math.inf

    def _shifted_zeros(self, image: Value) -> Iterator[float]:
        """The numbers that a later shift turns into 0, which is what a convolution pads with."""
        for user in image.uses:
            if self.region.get(user) is Role.LINE and (line := line_of(user)):
                later = next(self._shifted_zeros(user.output), 0)
                yield (later - line[1]) / line[0]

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

    def _importance_to(self, user: Node, image: Value) -> Array | float:
        role = self.region.get(user)
        if role is Role.CONVOLUTION:
            squares = np.square(Filters.of(user).weight).sum(3)
            later = self.importance(user.output).reshape(*squares.shape[:2], 1)
            later = later / (later.ravel() @ self.seen(user.output).square + _TINY)
            return np.asarray((squares * later).sum(1).ravel())
        if role is Role.MEAN or (role is Role.HARD_GATE and len(image.uses) > 1):
            return _TINY
        if role is not None and channels_of(user.output) == channels_of(image):
            return self.importance(user.output) * (line_of(user) or (1, 0))[0] ** 2
        return 1 / (float(self.seen(image).square.sum()) + _TINY)

    def _equalizer(self, family: list[Value]) -> Array | None:
        ends = [(image, node) for image in family for node in ends_of(image)]
        gated = [
            image for image, node in ends if node in image.uses and self.region.get(node) in GATES
        ]
        if any(image in self.even or self.constraints(image).high < math.inf for image in gated):
            return None
        if len(gated) == 1 and all(self.region.get(node) is not Role.SUM for _, node in ends):
            spread = swish_equalizer(self.seen(gated[0]), self.importance(gated[0]))
        else:
            constrained = ((self.seen(image), self.constraints(image)) for image in family)
            spread = equalizer(
                [
                    seen.clipped(constraints.low, constraints.high)
                    for seen, constraints in constrained
                ]
            )
        shifts = any(self.region.get(node) is Role.LINE for _, node in ends)
        if not gated and not shifts and all(node in self.region for _, node in ends):
            return spread
        importance = sum(map(self.importance, family))
        return (
            spread if np.sum(importance) > _WORTH_A_NODE * np.square(spread) @ importance else None
        )
