"""Quantizes convolutions, and keeps the images between them in integers."""

from graphopt.precision.convolutions.applying import apply_forms
from graphopt.precision.convolutions.layer import find_layers, settle
from graphopt.precision.layer import Kind

KIND = Kind(find_layers, apply_forms, settle)
