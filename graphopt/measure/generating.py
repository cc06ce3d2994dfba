"""Runs a decoder token by token, in a worker."""

import time
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from graphopt.data.decoder import LOGITS, Decoder
from graphopt.ir.tensor import Array
from graphopt.runtimes import Openable, OrtSession, Session, Values


class Generator(Protocol):
    def start(self, length: int) -> None: ...

    def append(self, tokens: Sequence[int]) -> Array: ...


class Loop:
    """Hands a model its cache back, as a plain program does. Raises Refused."""

    def __init__(
        self, file: Openable, decoder: Decoder, runtime: type[Session] = OrtSession
    ) -> None:
        self.session, self.decoder = runtime(file), decoder
        self._last: Values | None = None

    def start(self, length: int) -> None:
        self._last = None

    def append(self, tokens: Sequence[int]) -> Array:
        self._last = self.session.run(self.decoder.feeds(np.array([tokens]), self._last))
        return np.array(self._last[LOGITS][0, -1])


class Continuation(NamedTuple):
    prompt: Sequence[int]
    tokens: list[int]
    logits: Array  # before each of the tokens
    seconds: list[float]  # for the prompt, and for each further token


def continuation(
    generator: Generator, prompt: Sequence[int], count: int, forced: Sequence[int] = ()
) -> Continuation:
    """With the `forced` tokens, or else the likeliest ones."""
    tokens, rows, seconds = list[int](), [], []
    generator.start(len(prompt) + count)
    for step in range(count):
        start = time.process_time()
        rows.append(generator.append(tokens[-1:] or prompt))
        seconds.append(max(time.process_time() - start, 1e-9))
        tokens.append(forced[step] if forced else int(rows[-1].argmax()))
    return Continuation(prompt, tokens, np.array(rows), seconds)
