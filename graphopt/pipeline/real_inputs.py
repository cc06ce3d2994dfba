"""The user's `--inputs`, as the model takes them once its layouts are changed."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from graphopt.errors import GraphoptError
from graphopt.ir.graph import Model
from graphopt.options import Options, one_by_one
from graphopt.pipeline.verifying import policy_for
from graphopt.runtimes import Values
from graphopt.verification.comparing.interface import Translation
from graphopt.verification.inputs.given import load_given


class RealInputs(Sequence[Values]):
    """Each set is read when it is asked for. One that doesn't fit raises GraphoptError."""

    def __init__(self, original: Model, options: Options) -> None:
        self._model, self._policy = original, policy_for(options)
        self._translation = Translation(original.header, original.header, self._policy)
        self._sets = one_by_one(options.inputs)

    def __len__(self) -> int:
        return len(self._sets)

    def __getitem__(self, index: Any) -> Any:
        (given,) = load_given(self._model, self._policy, [self._sets[index]], ())
        return self._translation(given.feeds)

    def first(self) -> Values | None:
        return next(iter(self), None)

    def require_no_nan(self) -> None:
        for index, (source, feeds) in enumerate(zip(self._sets, self, strict=True), 1):
            for name, feed in feeds.items():
                if isinstance(feed, np.ndarray) and feed.dtype.kind == "f" and np.isnan(feed).any():
                    label = f"given set {index}" if isinstance(source, Mapping) else source
                    raise GraphoptError(f"{label}: the input {name!r} holds NaN")
