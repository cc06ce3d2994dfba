"""Products that share an input or a weight take one form, and a tied table takes it with them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from graphopt.analysis.time import Estimate
from graphopt.ir.graph import Model, Value
from graphopt.ir.tensor import Array
from graphopt.measure.probes import Place, Probe
from graphopt.precision.forms import BLOCK, BLOCKS, INTEGER, ProductForm, Scheme
from graphopt.precision.kernels import Kernel, product_kernel, table_kernel, weight_grid
from graphopt.precision.layer import Calibration, Layer, NoiseSite, Offer, Study
from graphopt.precision.layers.matrices import Matrix, Product, find_matrices
from graphopt.precision.layers.product_errors import errors
from graphopt.precision.methods.samples import Samples, some_pixels, some_rows
from graphopt.precision.methods.smoothing import PLAIN, Preparation, block_for, preparations

_MOST_COLUMNS = 192  # that are looked at, to predict errors quickly
# Fewer, as a classifier's head sees, don't show how far new inputs will reach.
_ROWS_FOR_A_RANGE = 128
# How often each goes over its input, to find its range and to round it.
_PASSES = {Scheme.DYNAMIC: 2, Scheme.BY_TOKEN: 4}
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
        self._probes = [
            Probe(Place.of(value), digest=digest) for value in self.data if _is_in_main(value)
        ]
        self.name = nodes[0].label
        self.operator = "+".join(node.op for node in nodes[:3]) + "+..." * (len(nodes) > 3)

    def probes(self) -> list[Probe]:
        return self._probes

    def samples(self, calibration: Calibration) -> Samples | None:
        return Samples.of([rows for probe in self.probes() for rows in calibration.seen(probe)])

    def kernel(self, scheme: Scheme, calibration: Calibration) -> Kernel | None:
        if self.lookups:
            return table_kernel(scheme, calibration.target, calibration.opset, bool(self.products))
        return product_kernel(scheme, calibration.target, calibration.opset)

    def study(self, calibration: Calibration) -> Study:
        floats = sum(4 * self.inputs * matrix.shape[1] for matrix in self.matrices)
        times = tuple(self._float_time(each) for each in calibration.workloads)
        offers, weights = [Offer("float", None, times, floats, keeps_kernel=True)], self._columns()
        if weights is None:
            return Study(offers, [])
        seen = self.samples(calibration)
        samples = seen or Samples.stand_in(self.inputs)
        power = float(np.square(samples.rows @ weights).mean()) + _TINY
        of_rows = float(np.square(weights).mean()) + _TINY
        has_feedback = seen is not None and not self.lookups
        for preparation, wanted in self._choices(calibration.bits, seen, weights):
            kernels = {each: k for each in wanted if (k := self.kernel(each, calibration))}
            grids = {each: weight_grid(each, calibration.target) for each in kernels}
            for form, error, row_error in errors(
                samples, weights, preparation, grids, has_feedback
            ):
                relative = [error / power] if self.products else []
                relative += [row_error / of_rows] if self.lookups else []
                is_stored = form.scheme is Scheme.STORED or not self.products
                taken = times if is_stored else self._times(form, kernels[form.scheme], calibration)
                size = sum(form.bytes(*matrix.shape) for matrix in self.matrices)
                offers.append(Offer(form.label, form, taken, size, tuple(relative), is_stored))
        return Study(offers, self._sites(power if seen else None, of_rows))

    def _columns(self) -> Array | None:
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
        self, bits: int, seen: Samples | None, weights: Array
    ) -> Iterator[tuple[Preparation, list[Scheme]]]:
        blocks = [Scheme.BLOCKS_8] if bits == 8 else list(BLOCKS)
        blocks = [] if self.inputs % BLOCK else blocks
        yield PLAIN, [Scheme.STORED, *blocks]
        if not self.products or any(not value.rank for value in self.data):
            return
        block = block_for(self.inputs, sum(matrix.shape[1] for matrix in self.matrices))
        if seen is not None:
            has_range = len(seen.rows) >= _ROWS_FOR_A_RANGE
            integers = [each for each in INTEGER if has_range or each is not Scheme.STATIC]
            for each in preparations(seen.rows, weights, block):
                yield each, [*integers, *(blocks if each is not PLAIN else ())]
        elif not self.lookups:  # the input of a language model's head is far from centred
            yield Preparation(block=block), [Scheme.BY_TOKEN]

    def _sites(self, power: float | None, of_rows: float) -> list[NoiseSite]:
        results = [product.result for product in self.products] if power else []
        groups = [(results, power or 0)] * bool(self.products)
        groups += [([node.output for node in self.lookups], of_rows)] * bool(self.lookups)
        return [
            NoiseSite(
                {Place.of(value): np.array(size**0.5) for value in values if _is_in_main(value)}
            )
            for values, size in groups
        ]

    def _float_time(self, estimate: Estimate) -> float:
        nodes = (each for p in self.products for each in {p.node, p.result.producer} if each)
        return estimate.of_all(nodes)

    def _times(
        self, form: ProductForm, kernel: Kernel, calibration: Calibration
    ) -> tuple[float, ...]:
        return tuple(self._time(form, kernel, each) for each in calibration.workloads)

    def _time(self, form: ProductForm, kernel: Kernel, estimate: Estimate) -> float:
        time = sum(_input_time(form, estimate, estimate.count(value)) for value in self.data)
        bits = form.bits if form.scheme in BLOCKS else 0
        for matrix in self.matrices:
            (inputs, outputs), nbytes = matrix.shape, form.bytes(*matrix.shape)
            for product in matrix.products:
                rows = max(estimate.count(product.data) // inputs, 1)
                time += estimate.narrow_product(rows, inputs * outputs, nbytes, bits)
                time += estimate.passes(_passes_after(form, kernel, product), rows * outputs)
                if product.is_of_pixels:  # its channels go last and back, and nothing is fused
                    time += estimate.edge(product.data) + estimate.edge(product.result)
                    time += estimate.passes(2, rows * (inputs + outputs))
        return time


def _input_time(form: ProductForm, estimate: Estimate, count: int) -> float:
    """To prepare and round so many numbers."""
    each = form.preparation
    passes = _PASSES.get(form.scheme, 1) + (each.centre is not None) + (each.gains is not None)
    mixing = 3 * estimate.speeds.node + count * each.block * estimate.speeds.multiply_add
    return estimate.passes(passes, count) + (mixing if each.block else 0)


def _passes_after(form: ProductForm, kernel: Kernel, product: Product) -> float:
    """Over the result: to write it, to cast and scale it, to scale its rows, and to add a bias."""
    is_one_kernel = kernel is Kernel.SCALED_INTEGERS or form.scheme is Scheme.DYNAMIC
    by_token = form.scheme is Scheme.BY_TOKEN
    passes = 1 + 2 * (kernel is Kernel.INTEGERS and not is_one_kernel) + by_token
    if product.bias is None and form.preparation.centre is None:
        return passes
    return passes + (0.3 if is_one_kernel and not by_token else 1)  # a guess for a fused bias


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
