"""An LSTM runs in integers where the target has a kernel for it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from graphopt.analysis.time import Estimate
from graphopt.ir.graph import Model, Node
from graphopt.ir.tensor import Array
from graphopt.measure.probes import Place, Probe
from graphopt.precision.forms import ROWS_FOR_A_RANGE, LstmForm, ProductForm, Scheme
from graphopt.precision.kernels import INTEGER_OPSET, Kernel, weight_grid
from graphopt.precision.layer import Calibration, Offer, Study
from graphopt.precision.layers.stacks import Stack, Stacks, find_stacks, relative_error
from graphopt.precision.methods.samples import mean_square

_ACTIVATIONS = ("Sigmoid", "Tanh", "Tanh")
_PASSES_AROUND, _PASSES_IN_A_STEP = 8, 2  # to pad and cut its values; to round the state
_TINY = 1e-30


class _Seen(NamedTuple):
    rows: int
    low: float
    high: float
    square: float  # the mean


class Lstm(Stacks):
    def __init__(self, stacks: Sequence[Stack]) -> None:
        super().__init__(stacks)
        (self.node,) = self.nodes
        self._input = Probe(Place.of(self.node.inputs[0], self.node.graph), digest=_digest)

    def probes(self) -> list[Probe]:
        return [*super().probes(), self._input]

    def study(self, calibration: Calibration) -> Study:
        study, target = super().study(calibration), calibration.target
        seen = np.reshape(calibration.seen(self._input), (-1, len(_Seen._fields)))
        rows, lows, highs, squares = seen.T
        has_kernel = target.offers(Kernel.LSTM.value) and calibration.opset >= INTEGER_OPSET
        has_range = rows.sum() >= ROWS_FOR_A_RANGE and np.isfinite(seen).all()
        if not (has_kernel and has_range and study.sites):
            return study
        form = LstmForm(float(lows.min()), float(max(highs.max(), _TINY)))
        grid, state = weight_grid(Scheme.STATIC, target), min(study.sites[0].sizes.values())
        errors = [relative_error(stack.matrix(), grid) for stack in self.stacks]
        errors += [_noise(form.high - form.low, squares.mean()), _noise(2, float(state) ** 2)]
        size = sum(stack.bytes(ProductForm(Scheme.STATIC)) for stack in self.stacks)
        times = tuple(self._time(each) for each in calibration.workloads)
        offer = Offer(Scheme.STATIC.value, form, times, size, (sum(errors) / 2,))
        return study._replace(offers=[*study.offers, offer])

    def _time(self, estimate: Estimate) -> float:
        data, inside = self.node.inputs[0], estimate.inside(self.node.graph)
        steps, batch, _ = inside.shape(data)
        weights = sum(math.prod(stack.shape) for stack in self.stacks)
        time = steps * batch * weights * estimate.speeds.integer_multiply_add
        time += inside.passes(_PASSES_AROUND, inside.count(data))
        time += steps * inside.passes(_PASSES_IN_A_STEP, batch * self.stacks[1].shape[1]) / 2
        return estimate.runs(self.node.graph) * time


def find_layers(model: Model) -> list[Stacks]:
    """A layer for each stack, but one for both of an LSTM that suits the integer kernel."""
    stacks = {stack.weight: stack for stack in find_stacks(model)}
    layers: list[Stacks] = []
    for node in filter(_suits_kernel, model.walk()):
        own = node.inputs[1:3]
        if len(stacks.keys() & own) == 2 and all(weight.only_user is node for weight in own):
            layers.append(Lstm([stacks.pop(weight) for weight in own]))
    return layers + [Stacks([stack]) for stack in stacks.values()]


def _suits_kernel(node: Node) -> bool:
    """Its state must stay within 1, and a saturated unit must stay so."""
    if node.op != "LSTM" or node.suspect or node.inputs[0].rank != 3 or node.input(7):
        return False
    attrs, bias = node.attrs, node.input(3)
    if any(attrs.get(name) for name in ("layout", "input_forget")) or "clip" in attrs:
        return False
    is_usual = tuple(attrs.get("activations", ())) in ((), _ACTIVATIONS, 2 * _ACTIVATIONS)
    is_free = not any(value.pinned for value in node.outputs)
    return is_usual and is_free and (bias is None or bias.tensor is not None)


def _noise(width: float, square: float) -> float:
    """The relative squared error of numbers that are rounded to 256 levels of so wide a range."""
    return (width / 255) ** 2 / 12 / (square + _TINY)


def _digest(data: Array, share: float, rng: np.random.Generator) -> _Seen:
    ends = float(data.min(initial=0)), float(data.max(initial=0))
    return _Seen(math.prod(data.shape[:-1]), *ends, mean_square(data, share, rng))
