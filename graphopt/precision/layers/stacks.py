"""Weights that no integer product takes: stacked experts, and those of recurrent layers or Einsum.

They are stored in few bits, and the runtime widens them as it loads the model.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from graphopt.analysis.raw_values import axis_of_inputs
from graphopt.ir import dtypes, facts
from graphopt.ir.facts import Trait
from graphopt.ir.graph import Model, Node, Value
from graphopt.ir.tensor import Array
from graphopt.measure.probes import Place, Probe
from graphopt.precision.forms import BLOCK, ProductForm, Scheme
from graphopt.precision.kernels import weight_grid
from graphopt.precision.layer import Calibration, Layer, NoiseSite, Offer, Study
from graphopt.precision.layers.matrices import find_matrices
from graphopt.precision.methods.rounding import Grid, round_weights
from graphopt.precision.methods.samples import mean_square

_SMALLEST = 2048  # weights; fewer take less room than the nodes that would widen them
_MOST_COLUMNS = 192  # that are looked at, to predict errors quickly
_BROADCAST_OPSET = 7
_TINY = 1e-30


class Stack(NamedTuple):
    weight: Value
    axis: int  # of the inputs, from the end
    readers: list[Node]

    @property
    def shape(self) -> tuple[int, int, int]:
        """The sizes before, of, and after the axis of the inputs."""
        assert self.weight.tensor is not None
        sizes = self.weight.tensor.shape
        return math.prod(sizes[: self.axis]), sizes[self.axis], math.prod(sizes[self.axis :][1:])

    def matrix(self) -> Array:
        """[inputs, all outputs]"""
        numbers = np.asarray(self.weight.array).reshape(self.shape)
        return numbers.swapaxes(0, 1).reshape(self.shape[1], -1)

    def bytes(self, form: ProductForm) -> int:
        before, inputs, after = self.shape
        return form.bytes(inputs, before * after) + 4 * inputs


def input_sizes(matrix: Array) -> Array:
    """A factor of its own for each input keeps its weights exact, however large its data is."""
    return np.asarray(np.maximum(matrix.max(1), -matrix.min(1))[:, None] + _TINY, np.float32)


def relative_error(matrix: Array, grid: Grid, sizes: Array | float = 1) -> float:
    few = matrix[:, :: -(-matrix.shape[1] // _MOST_COLUMNS)]
    missed = round_weights(few / sizes, grid).widened() * sizes - few
    return float(np.square(missed).sum() / (np.square(few).sum() + _TINY))


class Stacks(Layer):
    def __init__(self, stacks: Sequence[Stack]) -> None:
        self.stacks, self.weights = stacks, [stack.weight for stack in stacks]
        self.nodes = list(dict.fromkeys(node for stack in stacks for node in stack.readers))
        self.name, self.operator = self.nodes[0].label, self.nodes[0].op
        results = (value for node in self.nodes for value in node.outputs if value.name)
        self._results = [Probe(Place.of(value), digest=mean_square) for value in results]

    def probes(self) -> list[Probe]:
        return self._results

    def study(self, calibration: Calibration) -> Study:
        times = tuple(sum(map(each.overall, self.nodes)) for each in calibration.workloads)
        floats = sum(4 * math.prod(stack.shape) for stack in self.stacks)
        offers = [Offer("float", None, times, floats, keeps_kernel=True)]
        matrices = [stack.matrix() for stack in self.stacks]
        if not all(np.isfinite([each.min(), each.max()]).all() for each in matrices):
            return Study(offers, [])
        squares = {probe.place: calibration.seen(probe) for probe in self._results}
        sizes = {place: np.sqrt(np.mean(each)) for place, each in squares.items() if each}
        for form in map(ProductForm, self._schemes(calibration, bool(sizes))):
            grid = weight_grid(form.scheme, calibration.target)
            error = np.mean([relative_error(each, grid, input_sizes(each)) for each in matrices])
            size = sum(stack.bytes(form) for stack in self.stacks)
            offers.append(Offer(form.label, form, times, size, (float(error),), keeps_kernel=True))
        return Study(offers, [NoiseSite(sizes)])

    def _schemes(self, calibration: Calibration, is_measured: bool) -> Iterator[Scheme]:
        if not calibration.target.computes_constants or calibration.opset < _BROADCAST_OPSET:
            return
        yield Scheme.STORED
        # A recurrence adds its errors up.
        is_safe = is_measured or not any(facts.has(node, Trait.RECURRENT) for node in self.nodes)
        has_blocks = all(stack.shape[1] % BLOCK == 0 for stack in self.stacks)
        if calibration.bits == 4 and is_safe and has_blocks:
            yield Scheme.BLOCKS_4


def find_stacks(model: Model) -> list[Stack]:
    """Only those that nothing but layers read, since their floats must leave the file."""
    taken, found = {matrix.weight for matrix in find_matrices(model)}, []
    for weight in filter(_is_weight, model.values()):
        readers = None if weight in taken else _readers(weight)
        if readers:
            nodes = sorted(readers, key=lambda node: node.position)
            found.append(Stack(weight, readers[nodes[0]], nodes))
    return sorted(found, key=lambda stack: stack.readers[0].position)


def _is_weight(value: Value) -> bool:
    tensor = value.tensor
    if tensor is None or value.pinned or value.protected:
        return False
    return tensor.dtype == dtypes.FLOAT and len(tensor.shape) > 1 and tensor.size >= _SMALLEST


def _readers(value: Value) -> dict[Node, int] | None:
    """The layers that multiply by it or by some of its matrices, each with its axis of inputs."""
    found, rank = dict[Node, int](), value.rank or 0
    for user in value.uses:
        if user.suspect or rank < 2:
            return None
        if _multiplies_by(user, value):
            found[user] = axis_of_inputs(user, value) % rank - rank
            continue
        order = facts.permutation(user) if user.op == "Transpose" else None
        picks = user.op == "Gather" and user.attrs.get("axis", 0) in (0, -rank) and rank > 2
        later = _readers(user.output) if order or picks else None
        if later is None or (picks and min(later.values(), default=0) <= -rank):
            return None
        found |= {node: order[axis] - rank if order else axis for node, axis in later.items()}
    return found


def _multiplies_by(node: Node, value: Value) -> bool:
    if facts.has(node, Trait.RECURRENT):
        return node.places(value) in ([1], [2], [1, 2])
    is_product = node.op in facts.MATRIX_PRODUCTS or (node.op == "Einsum" and len(node.inputs) == 2)
    return is_product and node.places(value) in ([0], [1])
