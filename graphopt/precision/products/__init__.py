"""Quantizes MatMul and Gemm with constant weights, and tables."""

from graphopt.precision.layer import Kind
from graphopt.precision.products.layer import find_layers
from graphopt.precision.products.spelling import apply_forms

KIND = Kind(find_layers, apply_forms)
