"""Measuring time: the choices of `--tune`, the report's speed-up, and `bench`."""
