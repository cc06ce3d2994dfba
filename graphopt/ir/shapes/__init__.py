"""Proves types, symbolic shapes, and the elements of small integer tensors.

All that is proved holds on every input that the original model accepts in onnxruntime.
"""

from graphopt.ir.shapes import (
    control_flow,
    elementwise,
    fallback,
    indexing,
    layers,
    layout,
    tabular,
)
from graphopt.ir.shapes.analysis import SHAPE_RULES, Analysis, adopt
from graphopt.ir.shapes.common import items

__all__ = [
    "SHAPE_RULES",
    "Analysis",
    "adopt",
    "control_flow",
    "elementwise",
    "fallback",
    "indexing",
    "items",
    "layers",
    "layout",
    "tabular",
]
