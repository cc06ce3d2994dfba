"""Input sets for a language model: prompts, each with the float model's own answer."""

from collections.abc import Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from graphopt.data.chat import chat_template
from graphopt.data.dataset import Dataset, InputSet
from graphopt.data.decoder import KEPT_LOGITS, Decoder, decoder_of
from graphopt.data.given import is_text
from graphopt.data.model_settings import generation_of, settings_in
from graphopt.data.texts import Tokenizer, lines_of, tokenizer_file
from graphopt.errors import GraphoptError, about
from graphopt.io.packing import pack
from graphopt.ir.graph import Model
from graphopt.measure.blocks import BlockwiseSession, session_for
from graphopt.measure.generating import Sampling
from graphopt.measure.worker import Held, Worker
from graphopt.metadata.dtypes import has_dtype
from graphopt.options import Feeds, Options, StrPath
from graphopt.pipeline.running import Progress
from graphopt.runtimes import RunFailed

_MOST_PROMPTS, _FEWEST_PROMPTS, _OWN_PROMPTS = 64, 32, 48
_ANSWER, _OWN_LINE = 48, 20  # tokens
_BATCH, _BATCH_BY_BLOCKS = 16, 64  # block by block, each step also maps all weights anew
_MOST_CACHE = 1 << 27  # numbers, for a batch

Prompts = list[tuple[str, list[int]]]  # each with its label


def answering_for(
    model: Model, path: Path, options: Options, progress: Progress
) -> "Answering | None":
    """For a decoder that is to be quantized on texts, or on nothing, and can write as it is."""
    if options.changes_interface or options.expect or options.state:
        return None
    if not all(map(is_text, options.inputs)) or has_dtype(model, options.dtype or ""):
        return None
    try:
        decoder = decoder_of(model)
        tokenizer_file(path)
    except GraphoptError:
        return None
    return Answering(path, decoder, progress) if find_spec("tokenizers") else None


class Answering:
    typical_prompt: list[int]  # once it has made the sets

    def __init__(self, path: Path, decoder: Decoder, progress: Progress) -> None:
        self.path, self.decoder, self.progress = path, decoder, progress
        file = tokenizer_file(path)
        settings = settings_in(file.parent)
        self.tokenizer, self.generation = Tokenizer(file, None), generation_of(settings)
        self.template = chat_template(file.parent, settings)
        self.length, self.batch = min(_ANSWER, self.generation.context // 2), _BATCH

    def sets(self, model: Model, files: Sequence[Feeds | StrPath]) -> Dataset:
        """Raises GraphoptError if the texts can't be read, or the model can't answer them."""
        prompts = [prompt for file in files for prompt in self._prompts_in(Path(str(file)))]
        prompts = prompts[:: -(-len(prompts) // _MOST_PROMPTS) or 1]
        runtime = session_for(packed := pack(model))
        self.batch = _BATCH_BY_BLOCKS if runtime is BlockwiseSession else _BATCH
        try:
            with Worker(is_frugal=True) as worker:
                loop = worker.hold(Sampling, packed.openable, self.decoder, runtime)
                prompts = prompts or self._own_prompts(loop)
                # Each round draws other answers, so a few prompts still calibrate well.
                prompts *= -(-_FEWEST_PROMPTS // len(prompts))
                answers = self._answers(loop, [tokens for _, tokens in prompts], self.length)
        except RunFailed as failure:
            raise GraphoptError(f"the model can't continue a text: {failure}") from failure
        self.typical_prompt = sorted((each for _, each in prompts), key=len)[len(prompts) // 2]
        pairs = zip(prompts, answers, strict=True)
        return Dataset([partial(self._set, *prompt, answer) for prompt, answer in pairs])

    def _set(self, label: str, prompt: list[int], answer: list[int]) -> InputSet:
        """One call gives the logits before each token of the answer."""
        feeds = self.decoder.feeds(np.array([prompt + answer[:-1]]))
        return InputSet(label, feeds | {KEPT_LOGITS: np.array(len(answer), np.int64)}, group=label)

    def _prompts_in(self, file: Path) -> Prompts:
        with about(file):
            return self._prompts(lines_of(file), f"{file.name}:")

    def _prompts(self, lines: dict[int, str], label: str) -> Prompts:
        """A template brings its own special tokens."""
        if self.template is not None:
            lines = {number: self.template(line) for number, line in lines.items()}
        encoded = self.tokenizer.encode(lines, adds_tokens=self.template is None).items()
        room = self.generation.context - self.length
        return [(f"{label}{number}", each.ids[:room]) for number, each in encoded]

    def _own_prompts(self, loop: Held) -> Prompts:
        """The model continues a random word, and in a chat is then asked that line."""
        rng = np.random.default_rng(0)
        # Tokenizers number their common words first, after the single characters.
        seeds = rng.integers(
            self.decoder.vocabulary // 16, self.decoder.vocabulary // 4, _OWN_PROMPTS
        )
        words = [self.tokenizer.decode([seed]).strip() for seed in seeds.tolist()]
        start = [] if self.generation.start is None else [self.generation.start]
        if self.template is None:
            return [(f"own text {n}", [*start, seed]) for n, seed in enumerate(seeds.tolist(), 1)]
        openings = self.tokenizer.encode(dict(enumerate(words, 1))).items()
        lines = self._answers(loop, [each.ids for _, each in openings], _OWN_LINE)
        texts = (each.ids + line for (_, each), line in zip(openings, lines, strict=True))
        return self._prompts(dict(enumerate(map(self.tokenizer.decode, texts), 1)), "own text ")

    def _answers(self, loop: Held, prompts: Sequence[list[int]], length: int) -> list[list[int]]:
        order = sorted(range(len(prompts)), key=lambda index: len(prompts[index]))
        size, found = self._rows(len(prompts[order[-1]]) + length), dict[int, list[int]]()
        for batch in np.array_split(order, -(-len(order) // size)):
            loop.call(Sampling.begin, [prompts[index] for index in batch], length, len(found))
            task = f"write text: prompts {len(found) + 1} to {len(found) + len(batch)}"
            while left := loop.call(Sampling.advance):
                self.progress(f"{task} of {len(order)}, {left} tokens to go")
            found.update(zip(batch, loop.call(Sampling.answers, self.generation.ends), strict=True))
        return [found[index] for index in range(len(prompts))]

    def _rows(self, tokens: int) -> int:
        """Of a batch whose texts have up to so many tokens."""
        decoder = self.decoder
        cache = 2 * decoder.layers * decoder.heads * decoder.head_size * tokens
        return int(np.clip(_MOST_CACHE // cache, 1, self.batch)) if decoder.takes_batches else 1
