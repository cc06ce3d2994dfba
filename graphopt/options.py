"""What a user can ask of `optimize`. Each field is a flag of the command."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

StrPath = str | os.PathLike[str]
Feeds = Mapping[str, Any]

VERIFY_TIMEOUT = 60.0


@dataclass(frozen=True, kw_only=True)
class Options:
    passes: Sequence[str] | None = None
    skip: Sequence[str] = ()

    input_shapes: Mapping[str, Sequence[int | str]] = field(default_factory=dict)
    input_values: Mapping[str, Any] = field(default_factory=dict)
    outputs: Sequence[str] = ()
    trust_dim_names: bool = False

    opset: int | None = None
    dtype: str | None = None
    input_layouts: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    output_layouts: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    as_step: bool = False
    distributed: Sequence[str] = ()

    verify: bool = True
    require_verified: bool = False
    verify_timeout: float = VERIFY_TIMEOUT
    inputs: Sequence[Feeds | StrPath] = ()
    expect: Sequence[Feeds | StrPath] = ()

    diff: bool = False
    dump_passes: StrPath | None = None
