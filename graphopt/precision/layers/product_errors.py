"""Predicts the error of each form, from samples of a product's input and of its weights."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from graphopt.ir.tensor import Array
from graphopt.precision.forms import BLOCK, ProductForm, Scheme
from graphopt.precision.methods.rounding import Grid, round_weights
from graphopt.precision.methods.samples import Samples
from graphopt.precision.methods.smoothing import Preparation

_MOST_ROWS = 256  # that are looked at, to predict errors quickly
_SHRINKS = (1, 0.8, 0.6, 0.45)  # of the extremes, to try as a static range
_LEFT_BY_FEEDBACK = 0.7  # of the weights' squared error; 0.6 on MiniLM in four bits


def errors(
    samples: Samples,
    weights: Array,
    preparation: Preparation,
    grids: Mapping[Scheme, Grid],
    has_feedback: bool,
) -> Iterator[tuple[ProductForm, float, float]]:
    """Each form, with the mean squared error of a result, and that of a row of the table."""
    few = samples.first_sets(_MOST_ROWS)
    few = few._replace(rows=preparation.data(few.rows))
    prepared = preparation.weights(weights)
    met, power = np.square(prepared).mean(1), np.square(few.rows).mean(0)
    gains = 1 if preparation.gains is None else preparation.gains
    missed = {}
    for scheme, grid in grids.items():
        form = ProductForm(scheme, preparation)
        if grid not in missed:
            missed[grid] = np.square(round_weights(prepared, grid).widened() - prepared).mean(1)
        if scheme is Scheme.STATIC:
            form = replace(form, limits=_limits(preparation.data(samples.rows), few))
        of_weights = float(missed[grid] @ power) * (_LEFT_BY_FEEDBACK if has_feedback else 1)
        of_data = float(_squared_steps(form, few).mean() / 12 * met.sum())
        yield form, of_weights + of_data, float(np.mean(missed[grid] * np.square(gains)))


def _squared_steps(form: ProductForm, samples: Samples) -> Array:
    """For each row, of the grid that it is rounded to. What is clipped counts as if rounded."""
    rows = samples.rows
    if form.scheme is Scheme.STORED:
        return np.zeros(len(rows), np.float32)
    if form.scheme is Scheme.STATIC:
        return _static_steps(rows, *form.limits)
    if form.scheme is Scheme.DYNAMIC:
        high = np.maximum(np.maximum.reduceat(rows.max(1), samples.starts), 0)
        low = np.minimum(np.minimum.reduceat(rows.min(1), samples.starts), 0)
        return np.repeat(np.square((high - low) / 255), np.diff([*samples.starts, len(rows)]))
    blocks = rows.reshape(len(rows), -1, rows.shape[1] if form.scheme is Scheme.BY_TOKEN else BLOCK)
    return np.asarray(np.square(np.abs(blocks).max(2) / 127).mean(1))


def _static_steps(rows: Array, low: float, high: float) -> Array:
    clipped = np.square(rows - np.clip(rows, low, high)).mean(1)
    return np.asarray(((high - low) / 255) ** 2 + 12 * clipped)


def _limits(rows: Array, few: Samples) -> tuple[float, float]:
    """The range whose rounding and clipping do the least harm together."""
    low, high = min(float(rows.min()), 0), max(float(rows.max()), 1e-20)
    tried = [(low * shrink, high * shrink) for shrink in _SHRINKS]
    return min(tried, key=lambda limits: _static_steps(few.rows, *limits).mean())
