"""Spells a node out in simpler operators, for an opset or a runtime that lacks its own."""

from collections.abc import Callable, Sequence

from graphopt.ir.builder import Builder
from graphopt.ir.graph import Node, Value
from graphopt.passes.opset.spelling import attention, definitions, elementwise, indexing, norms
from graphopt.passes.opset.steps import require

_SPELLINGS: dict[str, Callable[[Node, Builder], Sequence[Value]]] = {
    **dict.fromkeys(definitions.SOUND, definitions.as_defined),
    "Attention": attention.attention,
    "CastLike": elementwise.cast_like,
    "Gelu": elementwise.gelu,
    "GroupNormalization": norms.group_normalization,
    "LayerNormalization": norms.layer_normalization,
    "MeanVarianceNormalization": norms.mean_variance_normalization,
    "RMSNormalization": norms.rms_normalization,
    "RotaryEmbedding": indexing.rotary_embedding,
    "TensorScatter": indexing.tensor_scatter,
    "Trilu": indexing.trilu,
}
SPELLED = tuple(_SPELLINGS)


def spell_out(node: Node, build: Builder) -> Sequence[Value]:
    """What takes the place of each output. Both the node and the result are in the builder's opset.

    The new nodes may have spellings of their own. Raises Unconvertible, with the reason.
    """
    require(node.op in _SPELLINGS, "it came with a later opset, and has no simpler spelling")
    require(not node.suspect, "its inputs or attributes don't fit it")
    return _SPELLINGS[node.op](node, build)
