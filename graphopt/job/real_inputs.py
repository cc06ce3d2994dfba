"""The user's `--inputs`, as the model takes them once its interface is changed."""

import time
import weakref
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from graphopt.data.given import given_sets
from graphopt.errors import GraphoptError
from graphopt.io.packing import pack
from graphopt.ir.graph import Model
from graphopt.job.verifying import policy_for
from graphopt.measure.worker import Child, Died
from graphopt.measure.worker_main import BrokeDown
from graphopt.options import Options
from graphopt.pipeline.running import plain_conversion
from graphopt.runtimes import Refused, Values
from graphopt.verification.comparing.interface import Translation
from graphopt.verification.running.cut_off_part import CutOffPart

_SECONDS = 600


class RealInputs(Sequence[Values]):
    """Each set is read when it is asked for. One that doesn't fit raises GraphoptError."""

    def __init__(self, original: Model, options: Options, renamed: bool = True) -> None:
        """Without `renamed`, for the graph that the passes see."""
        self._model, self._policy = original, policy_for(options)
        policy = self._policy if renamed else replace(self._policy, renames={})
        self._translation = Translation(original.header, original.header, policy)
        self._sets = given_sets(original, options)

    def __len__(self) -> int:
        return len(self._sets)

    def __getitem__(self, index: Any) -> Any:
        given = self._sets[index]
        if not self._policy.starts:
            return self._translation(given.feeds)
        try:
            deadline = time.monotonic() + _SECONDS
            return self._translation(
                given.feeds | self._front.call(deadline, CutOffPart.run, given.feeds)
            )
        except (Refused, BrokeDown, Died, TimeoutError) as error:
            raise GraphoptError(f"the original rejects {given.label}: {error}") from error

    @cached_property
    def _front(self) -> Child:
        """Computes the values that the result starts at."""
        if self._model.from_paddle:
            plain_conversion(self._model)
        child = Child()
        weakref.finalize(self, child.stop)
        child.hold(CutOffPart, pack(self._model), self._policy)
        return child

    def first(self) -> Values | None:
        return next(iter(self), None)

    def label(self, index: int) -> str:
        return self._sets[index].label

    def require_no_nan(self) -> None:
        for index, feeds in enumerate(self):
            for name, feed in feeds.items():
                if isinstance(feed, np.ndarray) and feed.dtype.kind == "f" and np.isnan(feed).any():
                    raise GraphoptError(f"{self.label(index)}: the input {name!r} holds NaN")
