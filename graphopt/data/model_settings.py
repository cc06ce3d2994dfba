"""The settings that transformers saves beside a model."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from graphopt.errors import GraphoptError

_FILES = ("config.json", "generation_config.json", "tokenizer_config.json")
_CONTEXT = ("max_position_embeddings", "n_positions", "max_seq_len", "seq_length")
_USUAL_CONTEXT = 2048


class Generation(NamedTuple):
    context: int  # the most tokens of a prompt and its answer together
    start: int | None
    ends: list[int]
    padding: int | None


def settings_in(folder: Path) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for file in (folder / name for name in _FILES if (folder / name).is_file()):
        try:
            settings.update(json.loads(file.read_bytes()))
        except (ValueError, TypeError) as error:
            raise GraphoptError(f"{file} can't be read: {error}") from error
    return settings


def generation_of(settings: Mapping[str, Any]) -> Generation:
    def numbers(*keys: str) -> list[int]:
        given = (settings.get(key) for key in keys)
        listed = (each if isinstance(each, list) else [each] for each in given)
        return [item for items in listed for item in items if type(item) is int and item >= 0]

    return Generation(
        next(filter(None, numbers(*_CONTEXT)), _USUAL_CONTEXT),
        next(iter(numbers("bos_token_id")), None),
        numbers("eos_token_id"),
        next(iter(numbers("pad_token_id")), None),
    )
