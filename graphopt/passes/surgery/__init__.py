"""Changes to what a model takes and gives. Each is made only because the user asks for it."""

from graphopt.passes.surgery.cutting import cut_and_free
from graphopt.passes.surgery.pins import apply_pins, remarks_on_pins
from graphopt.passes.surgery.raw_data import take_raw_data
from graphopt.passes.surgery.renaming import rename
from graphopt.passes.surgery.storage import ready_weights

__all__ = [
    "apply_pins",
    "cut_and_free",
    "ready_weights",
    "remarks_on_pins",
    "rename",
    "take_raw_data",
]
