"""Quantizes convolutions, and keeps the images between them in integers."""

from graphopt.passes.save_work.upsampled_convolutions import convolve_rows_before_resize
from graphopt.precision.convolutions.applying import apply_forms
from graphopt.precision.convolutions.layer import find_layers, settle
from graphopt.precision.layer import Kind

KIND = Kind(find_layers, apply_forms, settle)

# They cut a layer into parts that are faster in float, but not worth running in integers.
RULES_FOR_FLOAT_ONLY = (convolve_rows_before_resize.name,)
