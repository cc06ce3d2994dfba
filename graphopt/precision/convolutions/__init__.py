"""Quantizes convolutions, and keeps the images between them in integers."""

from graphopt.precision.convolutions.layer import apply_forms, find_layers
from graphopt.precision.layer import Kind

KIND = Kind(find_layers, apply_forms)
