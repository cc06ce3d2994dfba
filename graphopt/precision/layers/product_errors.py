"""Predicts the error of each form, from samples of a product's input and of its weights."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from graphopt.ir.tensor import Array
from graphopt.precision.forms import BLOCK, ProductForm, Scheme
from graphopt.precision.methods.blocks import Blocks, Feedback, best_ranges, round_blocks
from graphopt.precision.methods.rounding import Grid, round_weights
from graphopt.precision.methods.smoothing import Preparation

_MOST_ROWS = 256  # that are looked at, to predict errors quickly
_SHRINKS = (1, 0.8, 0.6, 0.45)  # of the extremes, to try as a static range
_LEFT_BY_FEEDBACK = 0.7  # of the weights' squared error; 0.6 on MiniLM in four bits
# Blocks of 16 take twice the time, and eight bits gain little from a zero point.
_FITTED = (
    *(
        (Scheme.BLOCKS_4, Blocks(size, has_zeros))
        for size in (32, 64)
        for has_zeros in (False, True)
    ),
    *((Scheme.BLOCKS_8, Blocks(size)) for size in (32, 64)),
)


def errors(
    samples: Array,
    weights: Array,
    preparation: Preparation,
    grids: Mapping[Scheme, Grid],
    has_feedback: bool,
) -> Iterator[tuple[ProductForm, float, float]]:
    """Each form, with the mean squared error of a result, and that of a row of the table."""
    few = preparation.data(samples[:: -(-len(samples) // _MOST_ROWS)])
    prepared = preparation.weights(weights)
    met, power = np.square(prepared).mean(1), np.square(few).mean(0)
    gains = 1 if preparation.gains is None else preparation.gains
    missed = {}
    for scheme, grid in grids.items():
        form = ProductForm(scheme, preparation)
        if grid not in missed:
            missed[grid] = np.square(round_weights(prepared, grid).widened() - prepared).mean(1)
        if scheme is Scheme.STATIC:
            limits, steps = _best_range(preparation.data(samples))
            form = replace(form, limits=limits)
        else:
            steps = float(_squared_steps(scheme, few).mean())
        of_weights = float(missed[grid] @ power) * (_LEFT_BY_FEEDBACK if has_feedback else 1)
        of_data = float(steps / 12 * met.sum())
        yield form, of_weights + of_data, float(np.mean(missed[grid] * np.square(gains)))


def errors_in_fitted_blocks(
    samples: Array, weights: Array, is_table: bool
) -> Iterator[tuple[ProductForm, float, float]]:
    """The same for these forms. Feedback gains far more in some layers than in others."""
    few, feedback = samples[:: -(-len(samples) // _MOST_ROWS)], Feedback.of(samples)
    met = np.square(weights).mean(1)
    for scheme, blocks in _FITTED:
        if len(weights) % blocks.size:
            continue
        form, of_rows = ProductForm(scheme, fitted=blocks), 0.0
        ranges, missed = best_ranges(weights, form.bits, blocks, feedback.powers)
        steps = np.square(np.abs(few).reshape(len(few), -1, blocks.size).max(2) / 127).mean(0)
        of_data = steps.repeat(blocks.size) @ met / 12
        if is_table:
            levels = round_blocks(weights, form.bits, ranges, feedback)
            of_rows = float(np.square(ranges.widened(levels) - weights).mean())
        yield form, float(missed @ feedback.powers + of_data), of_rows


def worst_error(weights: Array, sizes: Array, form: ProductForm, grid: Grid) -> float:
    """The relative error of the results if one input is far larger than all others, at its worst.

    `sizes` has the root mean square of each input's weights, of which `weights` are some.
    """
    preparation = form.preparation
    prepared = preparation.weights(weights)
    missed = round_weights(prepared, grid).widened() - prepared
    squares = np.square(Preparation(block=preparation.block).weights(missed)).mean(1, float)
    if form.scheme is not Scheme.STORED:  # it sets the step of all inputs that share its range
        width = BLOCK if form.scheme is Scheme.BLOCKS_8 else len(weights)  # as on Arm
        met = np.square(prepared).mean(1, float).reshape(-1, width).sum(1).repeat(width)
        squares += met / (12 * 127**2 * (preparation.block or 1))
    gains = 1 if preparation.gains is None else preparation.gains
    return float((np.sqrt(squares) * gains / sizes).max())


def _squared_steps(scheme: Scheme, rows: Array) -> Array:
    """For each row, of the grid that it is rounded to."""
    if scheme is Scheme.STORED:
        return np.zeros(len(rows), np.float32)
    if scheme is Scheme.DYNAMIC:
        return np.asarray(np.square((rows.max(1, initial=0) - rows.min(1, initial=0)) / 255))
    blocks = rows.reshape(len(rows), -1, rows.shape[1] if scheme is Scheme.BY_TOKEN else BLOCK)
    return np.asarray(np.square(np.abs(blocks).max(2) / 127).mean(1))


def _best_range(rows: Array) -> tuple[tuple[float, float], float]:
    """The one that does the least harm, and a squared step that does as much without clipping."""
    low, high = min(float(rows.min()), 0), max(float(rows.max()), 1e-20)
    far = rows[(rows < low * min(_SHRINKS)) | (rows > high * min(_SHRINKS))]

    def squared_step(limits: tuple[float, float]) -> float:
        clipped = float(np.square(far - np.clip(far, *limits)).sum()) / rows.size
        return ((limits[1] - limits[0]) / 255) ** 2 + 12 * clipped

    best = min(((low * a, high * b) for a in _SHRINKS for b in _SHRINKS), key=squared_step)
    return best, squared_step(best)
