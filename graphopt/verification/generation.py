"""Verifies a decoder in onnxruntime-genai, over prompts and the steps after them.

The original runs first and alone, so that only one model is in memory at a time.
"""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from graphopt.data.dataset import Dataset
from graphopt.data.decoder import MASK, TOKENS, Decoder
from graphopt.ir.graph import Model
from graphopt.measure.generating import Continuation, Loop, continuation
from graphopt.measure.stopwatch import Median
from graphopt.measure.worker import Died, Held, Worker
from graphopt.runtimes import Genai, Openable, Refused, RunFailed, Session
from graphopt.verification.result import Verification
from graphopt.verification.speed import Speed
from graphopt.verification.subject import Subject

_PROMPTS, _STEPS = (5, 64), 8  # tokens
_GIVEN_PROMPTS = 2
_TIMED_PROMPTS = 3
_TOLERANCE = 1e-3  # of the largest logit; the kernels sum in other orders, from end to end


class GenerationVerifier:
    """It stands in for a `Verifier`. `config` gives the library's settings for a model's file."""

    def __init__(
        self,
        original: Openable,
        decoder: Decoder,
        context: int,
        config: Callable[[Model, str], dict[str, Any]],
        sets: Dataset,
        timeout: float,
    ) -> None:
        self._original, self._decoder, self._config = original, decoder, config
        self._timeout, self._worker = timeout, Worker(is_frugal=True)
        rng = np.random.default_rng(0)
        prompts = {f"{n} random tokens": rng.integers(decoder.vocabulary, size=n) for n in _PROMPTS}
        for given in sets.part(slice(_GIVEN_PROMPTS)):
            tokens = given.feeds[TOKENS][0]
            mask = given.feeds.get(MASK, np.ones((1, len(tokens))))
            prompts[given.label] = tokens[mask[0, len(mask[0]) - len(tokens) :] != 0]
        room = max(context - _STEPS, 1)
        self._prompts = {label: row[:room].tolist() for label, row in prompts.items() if len(row)}
        self._times: list[Continuation] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._worker.stop()

    def check(self, candidate: Subject, in_half: bool = False) -> Verification:
        return self._check(candidate, _TOLERANCE)

    def check_quantized(
        self, candidate: Subject, _float_file: Openable, in_float: Verification
    ) -> Verification:
        """It must run and give finite logits. Its answers are held to a floor elsewhere."""
        verdict = self._check(candidate, np.inf)
        return in_float if verdict.status == "verified" else verdict

    def speed(self) -> Speed | None:
        """Of the candidate that was last verified."""
        return _speed_of(Genai.name, self._reference[1], self._times) if self._times else None

    @cached_property
    def _reference(self) -> tuple[list[Continuation], list[Continuation]]:
        """The original's answers, and its timed runs."""
        try:
            loop = self._worker.hold(Loop, self._original, self._decoder)
            answers = [self._continued(loop, prompt) for prompt in self._prompts.values()]
            return answers, self._timed(loop)
        finally:
            self._worker.stop()

    def _check(self, candidate: Subject, tolerance: float) -> Verification:
        self._times = []
        if not Genai.is_installed():
            advice = f"`pip install 'graphopt[{Genai.name}]'` adds it"
            return Verification("unverified", f"{Genai.name} is not installed; {advice}")
        try:
            wanted = self._reference[0]
        except RunFailed as failure:
            return Verification("unverified", f"the original does not generate: {failure}")
        file = candidate.file.content
        assert isinstance(file, Path)
        config = file.with_name(Genai.config_name)
        config.write_text(json.dumps(self._config(candidate.model, file.name)))
        try:
            with self._worker.hold(Genai, file.parent) as library:
                got = [self._continued(library, each.prompt, each.tokens) for each in wanted]
                verdict = self._compared(wanted, got, tolerance)
                with suppress(RunFailed):
                    self._times = self._timed(library) if verdict.status == "verified" else []
            return verdict
        except RunFailed as failure:
            is_fault = isinstance(failure, Refused) or (
                isinstance(failure, Died) and failure.crashed
            )
            reason = f"in {Genai.name}, the result does not run: {failure}"
            return Verification("failed" if is_fault else "unverified", reason)
        finally:
            config.unlink()

    def _compared(
        self, wanted: Sequence[Continuation], got: Sequence[Continuation], tolerance: float
    ) -> Verification:
        worst = 0.0
        for label, before, after in zip(self._prompts, wanted, got, strict=True):
            # A token that the model rules out has -inf in both.
            errors = np.where(before.logits == after.logits, 0, before.logits - after.logits)
            largest = np.abs(before.logits).max(where=np.isfinite(before.logits), initial=1e-30)
            error = float(np.abs(errors).max() / largest)
            if not error < tolerance:
                reason = f"in {Genai.name}, the logits are off by {error:.2g} ({label})"
                return Verification("failed", reason)
            worst = max(worst, error)
        verdict = Verification("verified", runtime=Genai.name, outputs=1, largest_error=worst)
        return replace(
            verdict,
            inputs=tuple(self._prompts),
            shapes=tuple({TOKENS: [1, len(each.prompt)]} for each in wanted),
            notes=(f"each is a prompt, and {_STEPS - 1} steps follow it",),
        )

    def _timed(self, generator: Held) -> list[Continuation]:
        prompt = list(self._prompts.values())[len(_PROMPTS) - 1]
        return [self._continued(generator, prompt) for _ in range(_TIMED_PROMPTS)]

    def _continued(
        self, generator: Held, prompt: Sequence[int], forced: Sequence[int] = ()
    ) -> Continuation:
        return generator.call(continuation, prompt, _STEPS, forced, seconds=self._timeout)


def timed_generation(
    files: Sequence[Openable],
    decoder: Decoder,
    prompt: Sequence[int],
    runtime: type[Session],
    worker: Worker,
) -> Speed | None:
    """Of an original and a result with its interface. None if one does not run."""
    runs = []
    with suppress(RunFailed):
        for file in files:
            with worker.hold(Loop, file, decoder, runtime) as loop:
                runs.append(
                    [loop.call(continuation, prompt, _STEPS) for _ in range(_TIMED_PROMPTS)]
                )
        return _speed_of(runtime.name, *runs)
    return None


def _speed_of(runtime: str, before: Sequence[Continuation], after: Sequence[Continuation]) -> Speed:
    """For a token, with that for the prompt inside."""

    def compared(steps: slice, tokens: int) -> Speed:
        times = [[s for each in runs for s in each.seconds[steps]] for runs in (before, after)]
        old, new = map(Median.of, times)
        ratios = old.value / new.value, old.low / new.high, old.high / new.low
        shapes = {TOKENS: [1, tokens]}
        return Speed(runtime, *ratios, len(times[0]), old.value, new.value, shapes, False)

    return replace(compared(slice(1, None), 1), prompt=compared(slice(1), len(before[0].prompt)))
