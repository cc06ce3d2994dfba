"""Products that share an input or a weight take one form, and a tied table takes it with them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from graphopt.analysis.time import Estimate
from graphopt.ir import forms
from graphopt.ir.graph import Model, Value
from graphopt.ir.tensor import Array
from graphopt.precision.layer import Calibration, Layer, NoiseSite, Offer, Study, Watch
from graphopt.precision.layers.matrices import Matrix, find_matrices
from graphopt.precision.layers.product_errors import errors
from graphopt.precision.layers.product_forms import BLOCK, INTEGER, Method, ProductForm
from graphopt.precision.methods.samples import Samples, some_pixels, some_rows
from graphopt.precision.methods.smoothing import PLAIN, Preparation, block_for, preparations

BLOCK_KERNEL = "com.microsoft.MatMulNBits"
INTEGER_KERNEL = "com.microsoft.MatMulIntegerToFloat"

_MOST_COLUMNS = 192  # that are looked at, to predict errors
# Fewer, as a classifier's head sees, don't show how far new inputs will reach.
_ROWS_FOR_A_RANGE = 128
INTEGER_OPSET, SCALES_BY_AXIS_OPSET, INT4_OPSET = 11, 13, 21
_PASSES_AT_AN_IMAGE = 4
_TINY = 1e-30


class Products(Layer):
    def __init__(self, matrices: Sequence[Matrix]) -> None:
        self.matrices = matrices
        self.products = [product for matrix in matrices for product in matrix.products]
        self.lookups = [node for matrix in matrices for node in matrix.lookups]
        self.data = list(dict.fromkeys(product.data for product in self.products))
        self.inputs = matrices[0].shape[0]
        nodes = [product.node for product in self.products] + self.lookups
        digest = some_pixels if any(each.is_of_pixels for each in self.products) else some_rows
        self._watches = [Watch(value.name, digest) for value in self.data if _is_in_main(value)]
        self.name = nodes[0].label
        self.operator = "+".join(node.op for node in nodes[:3]) + "+..." * (len(nodes) > 3)

    def watches(self) -> list[Watch]:
        return self._watches

    def samples(self, calibration: Calibration, weights: Array) -> Samples | None:
        seen = [rows for watch in self.watches() for rows in calibration.seen(watch)]
        return Samples.of(seen, np.linalg.norm(weights, axis=1))

    def study(self, calibration: Calibration) -> Study:
        floats = sum(4 * self.inputs * matrix.shape[1] for matrix in self.matrices)
        times = tuple(self._float_time(each) for each in calibration.workloads)
        offers, weights = [Offer("float", None, times, floats, keeps_kernel=True)], self.columns()
        if weights is None:
            return Study(offers, [])
        seen = self.samples(calibration, weights)
        samples = seen or Samples.stand_in(self.inputs)
        few = samples.first_sets(128)
        power = float(few.mean(np.square(few.rows @ weights)).mean()) + _TINY
        of_rows = float(np.square(weights).mean()) + _TINY
        for preparation, wanted in self._choices(calibration, seen, weights):
            if not (methods := [each for each in wanted if self._loads(each, calibration)]):
                continue
            has_feedback = seen is not None and not self.lookups
            for form, error, row_error in errors(
                samples, weights, preparation, methods, has_feedback
            ):
                form = replace(form, is_fused=calibration.target.offers(INTEGER_KERNEL))
                relative = (error / power,) * bool(self.products) + (row_error / of_rows,) * bool(
                    self.lookups
                )
                is_stored = form.method is Method.STORED or not self.products
                taken = (
                    times
                    if is_stored
                    else tuple(self._time(form, each) for each in calibration.workloads)
                )
                size = sum(form.bytes(*matrix.shape) for matrix in self.matrices)
                offers.append(Offer(form.label, form, taken, size, relative, is_stored))
        return Study(offers, self._sites(power if seen else None, of_rows))

    def columns(self) -> Array | None:
        """A sample of each matrix, in proportion to its size. None if a weight is not finite."""
        step = -(-sum(matrix.shape[1] for matrix in self.matrices) // _MOST_COLUMNS)
        parts = []
        for numbers in map(Matrix.numbers, self.matrices):
            if not np.isfinite([numbers.min(), numbers.max()]).all():
                return None
            picked = np.random.default_rng(0).choice(
                numbers.shape[1], -(-numbers.shape[1] // step), replace=False
            )
            parts.append(np.ascontiguousarray(numbers[:, np.sort(picked)]))
        return np.concatenate(parts, 1)

    def _choices(
        self, calibration: Calibration, seen: Samples | None, weights: Array
    ) -> Iterator[tuple[Preparation, list[Method]]]:
        blocks = self._block_methods(calibration)
        yield PLAIN, [Method.STORED, *blocks]
        if (
            not self.products
            or calibration.opset < INTEGER_OPSET
            or any(not v.rank for v in self.data)
        ):
            return
        block = block_for(self.inputs, sum(matrix.shape[1] for matrix in self.matrices))
        if seen is not None:
            has_range = len(seen.rows) >= _ROWS_FOR_A_RANGE
            integers = [each for each in INTEGER if has_range or each is not Method.STATIC]
            for each in preparations(seen, weights, block):
                yield each, [*integers, *(blocks if each is not PLAIN else ())]
        elif not self.lookups:  # the input of a language model's head is far from centred
            yield Preparation(block=block), [Method.BY_TOKEN]

    def _block_methods(self, calibration: Calibration) -> list[Method]:
        narrow = [Method.BLOCKS_4] * (calibration.bits == 4)
        if self.inputs % BLOCK or calibration.opset < INTEGER_OPSET:
            return []
        if not self.products:
            return narrow
        if calibration.target.offers(BLOCK_KERNEL):
            return [*narrow, Method.BLOCKS_8]
        return narrow if calibration.opset >= INT4_OPSET and not self.lookups else []

    def _loads(self, method: Method, calibration: Calibration) -> bool:
        """Whether the target has all that `spelling` writes for this method."""
        target = calibration.target
        needs: list[str | forms.Form] = []
        if method in INTEGER:
            rounding = "DynamicQuantizeLinear" if method is Method.DYNAMIC else "QuantizeLinear"
            needs += [rounding, "MatMulInteger"]
        elif method is Method.STORED:
            return target.computes_constants or calibration.opset >= SCALES_BY_AXIS_OPSET
        elif self.lookups:
            needs += [forms.UNSIGNED_GATHER]
        elif not target.offers(BLOCK_KERNEL):
            needs += ["DequantizeLinear", forms.FOUR_BITS]
        if method is Method.BLOCKS_8:
            needs += [forms.EIGHT_BIT_BLOCKS]
        return target.takes(needs, calibration.opset)

    def _sites(self, power: float | None, of_rows: float) -> list[NoiseSite]:
        results = [product.result for product in self.products] if power else []
        groups = [(results, power or 0)] * bool(self.products)
        groups += [([node.output for node in self.lookups], of_rows)] * bool(self.lookups)
        return [
            NoiseSite({value.name: np.array(size**0.5) for value in values if _is_in_main(value)})
            for values, size in groups
        ]

    def _float_time(self, estimate: Estimate) -> float:
        nodes = (each for p in self.products for each in {p.node, p.result.producer} if each)
        return estimate.of_all(nodes)

    def _time(self, form: ProductForm, estimate: Estimate) -> float:
        speeds = estimate.speeds
        time = sum(form.input_time(speeds, estimate.count(value)) for value in self.data)
        for matrix in self.matrices:
            for product in matrix.products:
                rows = max(estimate.count(product.data) // self.inputs, 1)
                time += form.product_time(speeds, rows, matrix.shape, product.bias is not None)
                # Its channels go last and back, and its activation is no longer fused.
                moved = product.is_of_pixels * rows * sum(matrix.shape)
                time += moved and moved * _PASSES_AT_AN_IMAGE * speeds.element + 3 * speeds.node
        return time


def find_layers(model: Model) -> list[Products]:
    matrices = find_matrices(model)
    readers: dict[Value, list[Matrix]] = defaultdict(list)
    for matrix in matrices:
        for product in matrix.products:
            readers[product.data].append(matrix)
    layers, taken = [], set()
    for first in (matrix for matrix in matrices if matrix not in taken):
        group = [first]
        taken.add(first)
        for matrix in group:
            for other in (m for product in matrix.products for m in readers.pop(product.data, ())):
                if other not in taken and other.shape[0] == first.shape[0]:
                    taken.add(other)
                    group.append(other)
        layers.append(Products(group))
    return layers


def _is_in_main(value: Value) -> bool:
    return value.graph.parent is None
