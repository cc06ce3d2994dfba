"""The inputs and outputs of a language model that makes one token after another."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from graphopt.errors import GraphoptError
from graphopt.ir import dtypes
from graphopt.ir.graph import Model
from graphopt.ir.proto import ValueInfoProto
from graphopt.ir.tensor import Array
from graphopt.runtimes import Values

TOKENS, MASK, POSITIONS, LOGITS = "input_ids", "attention_mask", "position_ids", "logits"
# How many of the last tokens' logits count. Only a result for onnxruntime-genai has this input.
KEPT_LOGITS = "logits_to_keep"


class NoDecoder(GraphoptError):
    """Its message is the cause."""


class CacheNames(NamedTuple):
    """With %d for the number of the layer."""

    keys: str
    values: str


@dataclass(frozen=True)
class Decoder:
    per_token: Mapping[str, int]  # the type of each of these inputs
    past: CacheNames
    present: CacheNames
    layers: int
    heads: int  # of the keys and values
    head_size: int
    cache_type: int
    vocabulary: int
    takes_batches: bool

    @property
    def links(self) -> dict[str, str]:
        """From each output that is a cache, to the input that it comes back as."""
        pairs = list(zip(self.present, self.past, strict=True))
        return {new % layer: old % layer for layer in range(self.layers) for new, old in pairs}

    def feeds(self, tokens: Array, earlier: Values | None = None) -> Values:
        """For rows of tokens without padding, after the call that gave the outputs `earlier`."""
        rows, count = tokens.shape
        empty = np.zeros((rows, self.heads, 0, self.head_size), dtypes.NATIVE[self.cache_type])
        feeds = {old: earlier[new] if earlier else empty for new, old in self.links.items()}
        start = feeds[self.past.keys % 0].shape[2]
        given = {
            TOKENS: tokens,
            MASK: np.ones((rows, start + count)),
            POSITIONS: np.tile(np.arange(start, start + count), (rows, 1)),
        }
        return feeds | {n: given[n].astype(dtypes.NATIVE[t]) for n, t in self.per_token.items()}


def counted(feeds: Values, outputs: Values) -> Values:
    """If the feeds hold a prompt and its answer, only the logits that choose the answer count."""
    if KEPT_LOGITS not in feeds or LOGITS not in outputs:
        return outputs
    return outputs | {LOGITS: outputs[LOGITS][:, -int(feeds[KEPT_LOGITS]) :]}


def first_token(feeds: Values) -> Values:
    """From the feeds of a whole text, those of one step."""
    per_token = {name: feeds[name][:, :1] for name in (TOKENS, MASK, POSITIONS) if name in feeds}
    return feeds | per_token | {KEPT_LOGITS: np.array(1, np.int64)}


def decoder_of(model: Model) -> Decoder:
    """From what the model declares. Raises NoDecoder."""
    fed = (value for value in model.graph.inputs if value.default is None)
    inputs = {value.name: value.declared or ValueInfoProto() for value in fed}
    outputs = model.graph.declared_outputs
    if TOKENS not in inputs:
        raise NoDecoder(f"it has no input named {TOKENS!r}")
    if LOGITS not in outputs or len(_sizes(outputs[LOGITS])) != 3:
        raise NoDecoder(f"it has no output named {LOGITS!r}, of [batch, tokens, vocabulary]")
    per_token = {n: _type(inputs[n]) for n in (TOKENS, MASK, POSITIONS) if n in inputs}
    caches = {name: info for name, info in inputs.items() if name not in per_token}
    for name, info in inputs.items():
        if name in caches and len(_sizes(info)) != 4:
            raise NoDecoder(f"its input {name!r} is neither about tokens nor a cache")
        if name in per_token and (_type(info) not in dtypes.NATIVE or _sizes(info)[1:] != [0]):
            raise NoDecoder(f"its input {name!r} does not take any number of tokens")
    if not caches:
        raise NoDecoder("it has no cache; optimum's task text-generation-with-past exports one")
    kinds = {(_type(info), *_sizes(info)[1:]) for info in caches.values()}
    cache_type, heads, length, head_size = min(kinds)
    if len(kinds) > 1 or length or not heads or not head_size or cache_type not in dtypes.NATIVE:
        raise NoDecoder("its caches are not all [batch, heads, any length, width] and alike")
    vocabulary, layers = _sizes(outputs[LOGITS])[2], len(caches) // 2
    if not vocabulary:
        raise NoDecoder("it does not declare the size of its vocabulary")
    past = _cache_names(list(caches), layers, "inputs")
    present = _cache_names([n for n in outputs if len(_sizes(outputs[n])) == 4], layers, "outputs")
    is_batched = not _sizes(inputs[TOKENS])[0]
    return Decoder(
        per_token, past, present, layers, heads, head_size, cache_type, vocabulary, is_batched
    )


def _cache_names(names: list[str], layers: int, side: str) -> CacheNames:
    numbered = (name for name in names if "%" not in name and re.search("[0-9]", name))
    patterns = {re.sub("[0-9]+", "%d", name, count=1) for name in numbered}
    wanted = {pattern % layer for pattern in patterns for layer in range(layers)}
    if len(patterns) != 2 or wanted != set(names):
        raise NoDecoder(f"its {side} don't hold numbered keys and values for each layer")
    return CacheNames(*sorted(patterns, key=lambda pattern: (pattern.count("value"), pattern)))


def _sizes(info: ValueInfoProto) -> list[int]:
    """With 0 for an open one."""
    return [max(dim.dim_value, 0) for dim in info.type.tensor_type.shape.dim]


def _type(info: ValueInfoProto) -> int:
    return int(info.type.tensor_type.elem_type)
