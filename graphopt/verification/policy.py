"""How closely to look, and in what a result may differ from its original."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from graphopt.data.raw_inputs import RawInput

HALF_SUFFIX = "_fp16"  # after the name that a value had in float32


@dataclass(frozen=True, kw_only=True)
class Policy:
    timeout: float = 60  # seconds of processor time for one verdict
    compares_interior: bool = True

    pinned_shapes: Mapping[str, Sequence[int | str]] = field(default_factory=dict)
    pinned_values: Mapping[str, Any] = field(default_factory=dict)  # the result lacks these inputs
    pins_defaults: bool = False  # and those that have a default
    kept_outputs: Sequence[str] = ()  # values of the original; none means its own outputs
    starts: Sequence[str] = ()  # values of the original that the result is fed
    renames: Mapping[str, str] = field(default_factory=dict)
    raw_inputs: Mapping[str, RawInput] = field(default_factory=dict)
    layouts: Mapping[str, tuple[str, str]] = field(default_factory=dict)  # old and new letters
    ignored_padding: str | None = None  # where this input is 0, outputs need only be finite
    names_are_sizes: bool = False  # dimensions of one name are never unequal
    may_refuse_odd_inputs: bool = False  # empty ones, and those that only match by broadcasting
    modest_inputs: bool = False  # made-up numbers must suit float16: none is huge or NaN
    half_precision: bool = False
    rounds_halves: bool = False  # the result runs as on a device that computes in float16
    target: tuple[str, str] | None = None  # the name and version of a runtime to run it in too
    is_step: bool = False  # the result is one training step of the original

    def for_float16(self) -> "Policy":
        return replace(self, compares_interior=False, half_precision=True, rounds_halves=True)
