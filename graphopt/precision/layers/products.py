"""Products that share an input or a weight take one form, and a tied table takes it with them."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import reduce
from operator import or_

import numpy as np

from graphopt.analysis.raw_values import scaling_with_inputs
from graphopt.ir.graph import Graph, Model, Value
from graphopt.ir.tensor import Array
from graphopt.measure.probes import Place, Probe
from graphopt.precision.forms import (
    BLOCK,
    BLOCKS,
    MOST_UNMEASURED_ERROR,
    ROWS_FOR_A_RANGE,
    ProductForm,
    Scheme,
)
from graphopt.precision.kernels import (
    Kernel,
    needs_own_weights,
    product_kernel,
    table_kernel,
    weight_grid,
)
from graphopt.precision.layer import Calibration, Layer, NoiseSite, Offer, Study
from graphopt.precision.layers.heads import outputs_reached
from graphopt.precision.layers.matrices import Matrix, find_matrices
from graphopt.precision.layers.product_errors import errors, errors_in_fitted_blocks, worst_error
from graphopt.precision.layers.product_times import float_time, narrow_time
from graphopt.precision.methods.samples import (
    joined,
    some_pixels,
    some_rows,
    stand_in,
    without_giants,
)
from graphopt.precision.methods.smoothing import PLAIN, Preparation, block_for, preparations

_MOST_COLUMNS = 192  # that are looked at, to predict errors quickly
_TINY = 1e-30
_LEAST_SIZE = 1e-15  # of an input's weights beside the largest, so that none is divided by 0

_Choices = list[tuple[Preparation, list[Scheme]]]


class Products(Layer):
    def __init__(self, matrices: Sequence[Matrix], raw: Collection[Value] = ()) -> None:
        """The `raw` values scale with the model's inputs."""
        self.matrices, self.weights = matrices, [matrix.weight for matrix in matrices]
        self.products = [product for matrix in matrices for product in matrix.products]
        self.lookups = [node for matrix in matrices for node in matrix.lookups]
        self.inputs = matrices[0].shape[0]
        nodes = [product.node for product in self.products] + self.lookups
        digest = some_pixels if any(each.is_of_pixels for each in self.products) else some_rows
        self._probes: dict[Graph, list[Probe]] = defaultdict(list)
        for data, graph in dict.fromkeys((each.data, each.node.graph) for each in self.products):
            self._probes[graph].append(Probe(Place.of(data, graph), digest=digest))
        self._raw_readers = {each.node.graph for each in self.products if each.data in raw}
        self.name = nodes[0].label
        self.operator = "+".join(node.op for node in nodes[:3]) + "+..." * (len(nodes) > 3)

    def probes(self) -> list[Probe]:
        return [probe for probes in self._probes.values() for probe in probes]

    def samples(self, calibration: Calibration) -> Array | None:
        """Rows of the input. None unless each branch that reads the weights was taken."""
        seen = self._seen(calibration)
        return joined(list(seen.values())) if len(seen) == len(self._probes) else None

    def kernel(self, scheme: Scheme, calibration: Calibration) -> Kernel | None:
        if self.lookups:
            return table_kernel(scheme, calibration.target, calibration.opset, bool(self.products))
        kernel = product_kernel(scheme, calibration.target, calibration.opset)
        is_shared = len(self.products) > len(self.matrices)
        return (
            None if is_shared and needs_own_weights(scheme, kernel, calibration.target) else kernel
        )

    def study(self, calibration: Calibration) -> Study:
        floats = sum(4 * self.inputs * matrix.shape[1] for matrix in self.matrices)
        times = tuple(float_time(self.products, each) for each in calibration.workloads)
        offers, weights = [Offer("float", None, times, floats, keeps_kernel=True)], self._columns()
        if weights is None:
            return Study(offers, [])
        seen, risk = self._seen(calibration), ""
        samples = np.concatenate(list(seen.values()) or [stand_in(self.inputs)])
        is_measured = bool(seen) and len(seen) == len(self._probes)
        is_fitted = is_measured and self._takes_fitted_blocks(calibration)
        samples = without_giants(samples) if is_fitted else samples
        power = float(np.square(samples @ weights).mean()) + _TINY
        of_rows = float(np.square(weights).mean()) + _TINY
        rows = min(map(len, seen.values())) if is_measured else 0
        found: list[tuple[ProductForm, float, float]] = []
        if is_fitted:
            choices = [(PLAIN, [Scheme.STORED])]
            found += errors_in_fitted_blocks(samples, weights, bool(self.lookups))
        else:
            choices = list(self._choices(calibration, samples, rows, weights))
        if not self._raw_readers.issubset(seen):
            choices, risk = self._safe_for_any_input(choices, weights, calibration)
        for preparation, schemes in choices:
            grids = {each: weight_grid(each, calibration.target) for each in schemes}
            found += errors(samples, weights, preparation, grids, is_measured and not self.lookups)
        for form, error, row_error in found:
            if form.bits == 4 and self.lookups and not is_measured:
                # A head's input is far from centred, and Arm would round its rows whole.
                form = replace(form, rounds_input=False)
            relative = [error / power] if self.products else []
            relative += [row_error / of_rows] if self.lookups else []
            is_stored = form.scheme is Scheme.STORED or not self.products
            size = sum(form.bytes(*matrix.shape) for matrix in self.matrices)
            taken = self._times(form, calibration)
            offers.append(Offer(form.label, form, taken, size, tuple(relative), is_stored))
        return Study(offers, self._sites(power if seen else None, of_rows), risk)

    def _takes_fitted_blocks(self, calibration: Calibration) -> bool:
        """A token's time goes into reading the weights, and any further node adds to it."""
        kernels = {self.kernel(scheme, calibration) for scheme in BLOCKS}
        is_for_tokens = calibration.target.generates and calibration.bits == 4
        return is_for_tokens and kernels == {Kernel.BLOCKS} and not self.inputs % BLOCK

    def _seen(self, calibration: Calibration) -> dict[Graph, Array]:
        """The rows of each graph in which calibration reached a product."""
        found = {
            graph: joined([rows for probe in probes for rows in calibration.seen(probe)])
            for graph, probes in self._probes.items()
        }
        return {graph: rows for graph, rows in found.items() if rows is not None}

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
        self, calibration: Calibration, samples: Array, rows: int, weights: Array
    ) -> Iterator[tuple[Preparation, list[Scheme]]]:
        """`rows` is how many calibration saw in the branch with the fewest."""

        def runnable(*schemes: Scheme) -> list[Scheme]:
            return [each for each in schemes if self.kernel(each, calibration)]

        blocks = runnable(Scheme.BLOCKS_8) if calibration.bits == 8 else runnable(*BLOCKS)
        blocks = [] if self.inputs % BLOCK else blocks
        # On Arm, four bits round each row of the input as a whole, as the form by token does.
        is_unmeasured = not rows and not self.lookups
        by_token = [each for each in blocks if each is Scheme.BLOCKS_4 and is_unmeasured]
        yield PLAIN, [*runnable(Scheme.STORED), *(each for each in blocks if each not in by_token)]
        if not self.products or any(not each.data.rank for each in self.products):
            return
        block = block_for(self.inputs, sum(matrix.shape[1] for matrix in self.matrices))
        if rows:
            integers = [Scheme.STATIC] * (rows >= ROWS_FOR_A_RANGE)
            integers += [Scheme.DYNAMIC] * all(each.has_one_row for each in self.products)
            integers = runnable(*integers, Scheme.BY_TOKEN)
            for each in preparations(samples, weights, block):
                yield each, [*integers, *(blocks if each is not PLAIN else ())]
        elif not self.lookups:  # the input of a language model's head is far from centred
            # Pairs are slower than floats on some processors, and nothing would time them.
            integers = [] if calibration.target.wants_pairs else runnable(Scheme.BY_TOKEN)
            yield Preparation(block=block), [*integers, *by_token]

    def _safe_for_any_input(
        self, choices: _Choices, weights: Array, calibration: Calibration
    ) -> tuple[_Choices, str]:
        """Those that serve each input well, however large it is. Also the risk, if none does.

        Gains can give all inputs weights of one size. Then each is as large as it counts.
        """
        squares = sum(
            np.einsum("io,io->i", each, each) for each in map(Matrix.numbers, self.matrices)
        )
        sizes = np.sqrt(squares / sum(matrix.shape[1] for matrix in self.matrices))
        sizes = np.maximum(sizes, sizes.max() * _LEAST_SIZE + _TINY)
        safe, refused = _Choices(), []
        for plain, scheme in ((each, scheme) for each, schemes in choices for scheme in schemes):
            for preparation in (plain, replace(plain, gains=sizes / sizes.max())):
                form = ProductForm(scheme, preparation)
                error = worst_error(weights, sizes, form, weight_grid(scheme, calibration.target))
                if error <= MOST_UNMEASURED_ERROR[form.bits]:
                    safe.append((preparation, [scheme]))
                    break
                refused.append(error)
        return safe, "" if safe or not refused else risk_of(min(refused))

    def _sites(self, power: float | None, of_rows: float) -> list[NoiseSite]:
        results = [product.result for product in self.products] if power else []
        groups = [(results, power or 0)] * bool(self.products)
        groups += [([node.output for node in self.lookups], of_rows)] * bool(self.lookups)
        return [
            NoiseSite({Place.of(value): np.array(size**0.5) for value in values})
            for values, size in groups
        ]

    def _times(self, form: ProductForm, calibration: Calibration) -> tuple[float, ...]:
        kernel = self.kernel(form.scheme, calibration)
        return tuple(narrow_time(self.matrices, form, kernel, e) for e in calibration.workloads)


def risk_of(error: float) -> str:
    return f"its results could be {error:.0%} off if one raw input is far larger than the others"


def find_layers(model: Model) -> list[Products]:
    """Products that share an input stay apart in different branches, or for different outputs."""
    matrices, raw, reached = (
        find_matrices(model),
        scaling_with_inputs(model),
        outputs_reached(model),
    )
    heads = {m: reduce(or_, (reached[each.node] for each in m.products), 0) for m in matrices}
    readers: dict[tuple[Value, Graph], list[Matrix]] = defaultdict(list)
    for matrix in matrices:
        for product in matrix.products:
            readers[product.data, product.node.graph].append(matrix)
    layers, taken = [], set()
    for first in (matrix for matrix in matrices if matrix not in taken):
        group = [first]
        taken.add(first)
        for matrix in group:
            for other in (m for p in matrix.products for m in readers[p.data, p.node.graph]):
                is_alike = other.shape[0] == first.shape[0] and heads[other] & heads[matrix]
                if is_alike and other not in taken:
                    taken.add(other)
                    group.append(other)
        layers.append(Products(group, raw))
    return layers
