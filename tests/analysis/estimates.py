"""Models for the estimate of time. They are never run, so their weights are zeros."""

from dataclasses import fields

import numpy as np
import pytest

from graphopt.targets.speeds import Speeds
from tests.harness import loaded, untyped_sketch

# A runtime in which nothing takes time. The fields that start at 1 are factors.
FREE = Speeds(
    **{each.name: 0 for each in fields(Speeds) if each.type is float and each.default != 1}
)


def values_of(inputs, body, outputs="y", **weights):
    """By name, with their shapes proved. Each keyword is a weight's shape, or an array."""
    arrays = {
        name: np.zeros(given, np.float32) if isinstance(given, tuple) else given
        for name, given in weights.items()
    }
    return loaded(untyped_sketch(inputs, body, outputs, opset=23, **arrays))[1]


def rows(*given):
    return pytest.mark.parametrize("case", given, ids=str)
