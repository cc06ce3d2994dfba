"""Proves types, symbolic shapes, and the elements of small integer tensors.

All that is proved holds on every input that the original model accepts in onnxruntime.
"""

from graphopt.ir.shapes import control_flow, elementwise, indexing, layers, layout
from graphopt.ir.shapes.analysis import Analysis, adopt
from graphopt.ir.shapes.common import SHAPE_RULES, items

__all__ = [
    "SHAPE_RULES",
    "Analysis",
    "adopt",
    "control_flow",
    "elementwise",
    "indexing",
    "items",
    "layers",
    "layout",
]
