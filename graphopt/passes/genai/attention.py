"""Attention -> GroupQueryAttention, which appends to its cache in place and needs no mask."""

from functools import cache
from typing import NamedTuple

import numpy as np

from graphopt.data.decoder import MASK, Decoder
from graphopt.ir import dtypes, facts
from graphopt.ir.builder import Builder
from graphopt.ir.graph import Node, Value
from graphopt.ir.rewriter import Rewriter
from graphopt.passes.genai.positions import Positions, Rotation, Unfit

_DOMAIN, _OPERATOR = "com.microsoft", "GroupQueryAttention"
GROUPED_ATTENTION = f"{_DOMAIN}.{_OPERATOR}"
_RULE = "group_attention"
_SETTINGS = ("scale", "softcap")  # that both operators have
_SWAP_HEADS = (0, 2, 1, 3)
# The kernel takes only heads whose size is a multiple of these.
_HEAD_MULTIPLE, _ROTARY_MULTIPLE = 8, 16


class _Cache(NamedTuple):
    past: Value
    new: Value
    present: Value


class _Layer(NamedTuple):
    node: Node
    heads: int
    keys: _Cache
    values: _Cache
    window: int | None
    rotation: Rotation | None  # if the kernel can do that too


def group_attentions(rewriter: Rewriter, decoder: Decoder, context: int) -> list[str]:
    """Returns why some attentions stay as they are."""
    model, layers, causes = rewriter.model, [], []
    mask = next((value for value in model.graph.inputs if value.name == MASK), None)
    if mask is None:
        return [f"the model has no input {MASK!r}"]
    _drop_nan_guards(rewriter)
    positions = Positions(model, decoder, context)
    for node in [node for node in model.graph.nodes if node.op == "Attention" and not node.suspect]:
        try:
            layers.append(_layer(node, positions))
        except Unfit as cause:
            causes.append(f"{node.label} stays a plain attention: {cause}")

    @cache
    def lengths(build: Builder) -> tuple[Value, Value]:
        """The place of each row's last token, and the length of the longest."""
        counts = build.ReduceSum(build.cast(mask, dtypes.INT32), axes=[1], keepdims=0)
        total = build.Gather(build.Shape(mask), np.int64(1))
        return build.Sub(counts, np.int32(1)), build.cast(total, dtypes.INT32)

    @cache
    def tables(build: Builder, rotation: Rotation) -> list[Value]:
        """The runtime computes them as it loads the model, so they take no room in the file."""
        places = build.Unsqueeze(build.Range(*map(np.float32, (0, context, 1))), axes=[1])
        angles = build.Mul(places, np.array(rotation.frequencies, np.float32))
        amplitude = np.float32(rotation.amplitude)
        return [build.Mul(wave, amplitude) for wave in (build.Cos(angles), build.Sin(angles))]

    for layer in (each for each in layers if rewriter.allows(_RULE, each.node)):
        with rewriter.edit(_RULE, layer.node) as build:
            if _DOMAIN not in model.opsets:
                model.header.opset_import.add(domain=_DOMAIN, version=1)
            shared = *lengths(build), *(tables(build, layer.rotation) if layer.rotation else ())
            for old, new in _grouped(build, layer, decoder, shared).items():
                rewriter.replace(old, new)
    return causes


def _drop_nan_guards(rewriter: Rewriter) -> None:
    """They are for rows that are masked whole, and here each token sees at least the first."""
    for node in rewriter.model.nodes_of("Where"):
        test, result = node.inputs[0].made_by("IsNaN"), node.inputs[2]
        is_guard = test is not None and test.inputs[0] is result and result.rank == node.output.rank
        source = result.behind(*facts.VIEWS, "Transpose")
        if is_guard and source.made_by("Attention") and rewriter.allows("drop_nan_guard", node):
            with rewriter.edit("drop_nan_guard", node):
                rewriter.replace(node.output, result)


def _layer(node: Node, positions: Positions) -> _Layer:
    decoder, query, mask = positions.decoder, node.inputs[0], node.input(3)
    heads = (query.shape or ())[1] if query.rank == 4 else node.attrs.get("q_num_heads")
    if not isinstance(heads, int) or heads % decoder.heads or decoder.head_size % _HEAD_MULTIPLE:
        raise Unfit("the number or size of its heads does not suit the kernel")
    is_plain = (
        node.attrs.keys() <= {*_SETTINGS, "q_num_heads", "kv_num_heads"} and node.input(6) is None
    )
    if not is_plain or mask is None or any(each.uses for each in node.outputs[3:]):
        raise Unfit("it has settings that the kernel lacks")
    keys, values = _cache(node, 1, decoder), _cache(node, 2, decoder)
    rotation = _rotation(query, keys.new, positions)
    return _Layer(node, heads, keys, values, positions.window(mask), rotation)


def _cache(node: Node, place: int, decoder: Decoder) -> _Cache:
    past, operand = node.input(place + 3), node.inputs[place]
    concat, found = operand.made_by("Concat"), None
    if past is not None and place < len(node.outputs):
        found = _Cache(past, operand, node.outputs[place])
    elif concat is not None and len(concat.inputs) == 2 and concat.attrs["axis"] in (2, -2):
        found = _Cache(concat.inputs[0], concat.inputs[1], operand)
    if found is None or decoder.links.get(found.present.name) != found.past.name:
        raise Unfit("it does not read the cache as that is stored")
    return found


def _rotation(query: Value, key: Value, positions: Positions) -> Rotation | None:
    a, b = query.made_by("RotaryEmbedding"), key.made_by("RotaryEmbedding")
    if a is None or b is None or positions.decoder.head_size % _ROTARY_MULTIPLE:
        return None
    if any(len(node.inputs) != 3 or any(node.attrs.values()) for node in (a, b)):
        return None
    found = {positions.rotation(*tables) for tables in {(*a.inputs[1:],), (*b.inputs[1:],)}}
    return found.pop() if len(found) == 1 else None


def _grouped(
    build: Builder, layer: _Layer, decoder: Decoder, shared: tuple[Value, ...]
) -> dict[Value, Value]:
    node, keys, values, size = layer.node, layer.keys, layer.values, decoder.head_size

    def joined(heads: Value, count: int, is_rotated: bool = False) -> Value:
        if is_rotated and heads.producer is not None:
            heads = heads.producer.inputs[0]
        if heads.rank == 3:
            return heads
        return build.Reshape(build.Transpose(heads, perm=_SWAP_HEADS), shape=[0, 0, count * size])

    rotates = layer.rotation is not None
    operands = (
        joined(node.inputs[0], layer.heads, rotates),
        joined(keys.new, decoder.heads, rotates),
        joined(values.new, decoder.heads),
    )
    attrs = {
        **{name: node.attrs.get(name) for name in _SETTINGS},
        "num_heads": layer.heads,
        "kv_num_heads": decoder.heads,
        "do_rotary": int(rotates),
        "local_window_size": layer.window,
    }
    inputs = *operands, keys.past, values.past, *shared
    result, *presents = build.node(_OPERATOR, inputs, attrs, outputs=3, domain=_DOMAIN).outputs
    if node.output.rank == 4:
        parted = build.Reshape(result, shape=[0, 0, layer.heads, size])
        result = build.Transpose(parted, perm=_SWAP_HEADS)
    return {node.output: result, keys.present: presents[0], values.present: presents[1]}
