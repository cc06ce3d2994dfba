"""Input sets from a file with a text on each line, for a model that comes with its tokenizer."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from graphopt.data.model_settings import settings_in
from graphopt.errors import GraphoptError, about
from graphopt.ir import dtypes
from graphopt.ir.graph import Value
from graphopt.runtimes import Values

MOST_TEXTS = 512  # of a longer file, evenly spread
MOST_TOKENS = 512  # of a text, unless the model fixes their number
_BATCH = 4
_TOKENIZER = "tokenizer.json"
_LIMITS = ("model_max_length", "max_position_embeddings", "n_positions")
_PER_TOKEN = ("input_ids", "attention_mask", "token_type_ids", "position_ids")
_CACHE_SWITCH = "use_cache_branch"
_CACHES = ("past_", "past.")


class TextSet(NamedTuple):
    label: str
    group: int  # sets of different groups have no text in common
    feeds: Values


class _Input(NamedTuple):
    dtype: np.dtype[Any]
    sizes: list[int | None] | None  # None for a size, or a rank, that is free


def text_sets(model: Path, inputs: Sequence[Value], file: Path) -> list[TextSet]:
    """Each group has a few texts: one by one, and as a padded batch if the model has a mask."""
    with about(file):
        lines = lines_of(file)
    with about(model):
        needed = {value.name: _declared(value) for value in inputs if value.default is None}
        _require_fillable(needed)
        rows, length = needed["input_ids"].sizes or (None, None)
        tokenizer = Tokenizer(tokenizer_file(model), length)
    with about(file):
        texts = tokenizer.encode(lines)

    size = rows if rows and rows > 1 else min(_BATCH, max(len(texts) // _BATCH, 2))
    sets = []
    for group, start in enumerate(range(0, len(texts), size)):
        numbers = list(texts)[start : start + size]
        batches = [[number] for number in numbers]
        if len(numbers) > 1 and rows != 1 and ("attention_mask" in needed or length):
            batches = [numbers] if rows else [*batches, numbers]
        for batch in batches:
            filled = [texts[batch[row % len(batch)]] for row in range(rows or len(batch))]
            label = f"{file.name}:{','.join(map(str, batch))}"
            sets.append(TextSet(label, group, _feeds(needed, tokenizer.pad(filled))))
    return sets


def lines_of(file: Path) -> dict[int, str]:
    """By their numbers, without blank and repeated ones."""
    try:
        lines = file.read_text("utf-8-sig").split("\n")
    except UnicodeDecodeError as error:
        raise GraphoptError("the text is not UTF-8; save it in that encoding") from error
    numbers: dict[str, int] = {}
    for number, line in enumerate(lines, 1):
        if line.strip():
            numbers.setdefault(line.strip(), number)
    if not numbers:
        raise GraphoptError("it holds no text")
    texts, count = list(numbers), min(len(numbers), MOST_TEXTS)
    chosen = [texts[index * len(texts) // count] for index in range(count)]
    return {numbers[text]: text for text in chosen}


def _declared(value: Value) -> _Input:
    tensor = value.declared.type.tensor_type if value.declared else None
    if tensor is None or tensor.elem_type not in dtypes.NATIVE or tensor.elem_type == dtypes.STRING:
        raise GraphoptError(f"text can't fill the input {value.name!r}: it is no tensor of numbers")
    sizes = [dim.dim_value if dim.dim_value > 0 else None for dim in tensor.shape.dim]
    return _Input(dtypes.NATIVE[tensor.elem_type], sizes if tensor.HasField("shape") else None)


def _require_fillable(needed: dict[str, _Input]) -> None:
    advice = "give .npz files, or use `graphopt record`"
    for name, (_, sizes) in needed.items():
        if name in _PER_TOKEN:
            cause = "" if sizes is None or len(sizes) == 2 else "it is not [batch, tokens]"
        elif name.startswith(_CACHES):
            free = (sizes or []).count(None)
            cause = "" if free in (1, 2) else "the shape of an empty cache is not known"
        elif name == _CACHE_SWITCH:
            cause = ""
        else:
            cause = f"it fills only {', '.join(_PER_TOKEN)} and an empty cache"
        if cause:
            raise GraphoptError(f"text can't fill the input {name!r}: {cause}; {advice}")
    if "input_ids" not in needed:
        raise GraphoptError(f"it has no input named 'input_ids' for the text; {advice}")


def _feeds(needed: dict[str, _Input], tokens: Values) -> Values:
    feeds = {}
    for name, (dtype, sizes) in needed.items():
        if name in tokens:
            feeds[name] = tokens[name].astype(dtype)
        elif name == _CACHE_SWITCH:
            feeds[name] = np.zeros([1] if sizes is None else [size or 1 for size in sizes], dtype)
        else:
            # The last free size counts the past tokens, and one before it is the batch.
            assert sizes is not None
            free = [0, len(tokens["input_ids"])][: sizes.count(None)]
            feeds[name] = np.zeros([size or free.pop() for size in sizes], dtype)
    return feeds


def tokenizer_file(model: Path) -> Path:
    # Links are not followed: those of a hub's cache lead to a folder of nameless blobs.
    for folder in Path(os.path.abspath(model)).parents:
        if (folder / _TOKENIZER).is_file():
            return folder / _TOKENIZER
    raise GraphoptError(f"text as inputs needs a {_TOKENIZER} beside or above the model")


class Tokenizer:
    def __init__(self, file: Path, fixed_length: int | None) -> None:
        try:
            import tokenizers
        except ImportError as error:
            cause = "text as inputs needs the tokenizers library: pip install 'graphopt[text]'"
            raise GraphoptError(cause) from error
        try:
            self._library = tokenizers.Tokenizer.from_file(str(file))
        except Exception as error:  # the library raises no narrower kind
            raise GraphoptError(f"{file} can't be read: {error}") from error
        settings = settings_in(file.parent)
        self._fixed_length = fixed_length
        self._pads_left = settings.get("padding_side") == "left"
        ids = (self._library.padding or {}).get("pad_id"), settings.get("pad_token_id")
        self._pad_id = next((each for each in ids if type(each) is int and each >= 0), 0)
        limits = [(self._library.truncation or {}).get("max_length"), *map(settings.get, _LIMITS)]
        limit = min([MOST_TOKENS, *(each for each in limits if type(each) is int and each > 0)])
        self._library.no_padding()
        self._library.enable_truncation(fixed_length or limit)

    def encode(self, lines: dict[int, str], adds_tokens: bool = True) -> dict[int, Any]:
        """Without the lines that give no tokens, or the same as an earlier one."""
        first: dict[tuple[int, ...], Any] = {}
        for number, line in lines.items():
            try:
                encoding = self._library.encode(line, add_special_tokens=adds_tokens)
            except Exception as error:
                raise GraphoptError(f"line {number} can't be tokenized: {error}") from error
            if encoding.ids:
                first.setdefault(tuple(encoding.ids), (number, encoding))
        if not first:
            raise GraphoptError("its texts have no tokens")
        return dict(first.values())

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self._library.decode(tokens))

    def pad(self, encodings: list[Any]) -> Values:
        shape = len(encodings), self._fixed_length or max(len(each.ids) for each in encodings)
        ids, mask, types = (np.full(shape, filler, np.int64) for filler in (self._pad_id, 0, 0))
        for row, each in enumerate(encodings):
            real = slice(-len(each.ids), None) if self._pads_left else slice(len(each.ids))
            ids[row, real], mask[row, real], types[row, real] = each.ids, 1, each.type_ids
        positions = np.maximum(mask.cumsum(-1) - 1, 0)
        return dict(zip(_PER_TOKEN, (ids, mask, types, positions), strict=True))
