"""The checks, grouped by what they look at. Each is a function that yields faults."""
