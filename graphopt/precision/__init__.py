"""Narrower numbers: float16, and int8 and int4 under a floor of quality."""
