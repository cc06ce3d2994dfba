"""Runs a decoder token by token, in a worker."""

import time
from collections.abc import Collection, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from graphopt.data.decoder import LOGITS, Decoder
from graphopt.ir.tensor import Array
from graphopt.runtimes import Openable, OrtSession, Session, Values

_TEMPERATURE = 0.7  # as is usual in a chat; the likeliest tokens alone soon repeat themselves
_TOKENS_IN_A_CALL = 128  # of all rows together, since each has its logits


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


class Sampling:
    """Samples answers to a batch of prompts, one call at a time. Raises Refused.

    The rows go in step, each with its prompt for as long as that lasts, so none is padded.
    """

    def __init__(self, file: Openable, decoder: Decoder, runtime: type[Session]) -> None:
        self.session, self.decoder = runtime(file), decoder

    def begin(self, prompts: Sequence[Sequence[int]], length: int, seed: int) -> None:
        self.prompts, self.texts = prompts, [list(prompt) for prompt in prompts]
        self.length, self.rng = length, np.random.default_rng(seed)
        self.fed, self.last = 0, Values()

    def advance(self) -> int:
        """Gives the number of tokens that each row has still to be fed."""
        texts, fed = self.texts, self.fed
        # After its first call, GroupQueryAttention takes a batch only token by token.
        most = 1 if fed and len(texts) > 1 else _TOKENS_IN_A_CALL // len(texts)
        self.fed = min(*map(len, texts), fed + most)
        tokens = np.array([text[fed : self.fed] for text in texts])
        self.last = self.session.run(self.decoder.feeds(tokens, self.last))
        for text, logits in zip(texts, self.last[LOGITS][:, -1], strict=True):
            if len(text) == self.fed:
                text.append(_sampled(logits, self.rng))
        return max(map(len, self.prompts)) + self.length - 1 - self.fed

    def answers(self, ends: Collection[int]) -> list[list[int]]:
        """Each up to its end token."""
        pairs = zip(self.texts, self.prompts, strict=True)
        answers = [text[len(given) :][: self.length] for text, given in pairs]
        stops = ([at + 1 for at, token in enumerate(each) if token in ends] for each in answers)
        return [each[: min(at, default=None)] for each, at in zip(answers, stops, strict=True)]


def _sampled(logits: Array, rng: np.random.Generator) -> int:
    return int((logits / _TEMPERATURE + rng.gumbel(size=len(logits))).argmax())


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
