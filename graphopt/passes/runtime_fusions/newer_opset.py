"""Raises the opset to one with faster operators, if `fuse` then gains and nothing is lost."""

import os
from dataclasses import replace
from pathlib import Path

from graphopt.errors import GraphoptError
from graphopt.io.validity import without_weights
from graphopt.ir.from_proto import model_from_proto
from graphopt.ir.graph import Model, Node
from graphopt.ir.proto import TensorProto
from graphopt.ir.rewriter import Rewriter
from graphopt.ir.tensor import Span, Tensor
from graphopt.options import Options
from graphopt.passes import opset
from graphopt.passes.fuse.activations import HARD_SWISH
from graphopt.passes.fuse.attention_masks import can_be_added
from graphopt.passes.fuse.attention_pattern import find_attention
from graphopt.passes.fuse.normalization import match_normalization

_RULE, _SUBJECT = "raise_opset", "ai.onnx"


def raise_for_fusions(rewriter: Rewriter, options: Options) -> None:
    model = rewriter.model
    if model.training or not rewriter.log.allows(_RULE, _SUBJECT):
        return
    nodes = [node for node in model.walk() if node.outputs and not node.suspect]
    worth = rewriter.target.worth_an_opset.items()
    wanted = [first for op, first in worth if first > model.opset and any(map(_ENDS[op], nodes))]
    asked = replace(options, opset=max(wanted, default=None))
    if wanted and _converts(rewriter, asked):
        # The conversion is all or nothing, so this is the edit that verification can roll back.
        with rewriter.edit_header(_RULE, _SUBJECT):
            pass
        opset.convert(rewriter, asked)


def _ends_attention(node: Node) -> bool:
    attention = find_attention(node)
    return attention is not None and can_be_added(attention.steps)


def _ends_normalization(node: Node) -> bool:
    normalization = match_normalization(node)
    return normalization is not None and normalization.axes == [(node.output.rank or 0) - 1]


def _ends_hard_swish(node: Node) -> bool:
    return node.op == "Mul" and HARD_SWISH.match(node) is not None


# Whether a node is the last of what `fuse` would make this operator of.
_ENDS = {
    "Attention": _ends_attention,
    "RMSNormalization": _ends_normalization,
    "HardSwish": _ends_hard_swish,
}


def _converts(rewriter: Rewriter, asked: Options) -> bool:
    """Tries it on a copy, since a conversion that fails leaves the model of no use."""
    try:
        trial = Rewriter(_without_weights(rewriter.model), target=rewriter.target)
        trial.refresh()
        opset.convert(trial, asked)
    except GraphoptError:
        return False
    return trial.model.opset == asked.opset


def _without_weights(model: Model) -> Model:
    """A copy, in which reading a large weight is an error."""

    def nowhere(message: TensorProto) -> Span:
        return Span(Path(os.devnull), 0, Tensor(message.data_type, tuple(message.dims)).nbytes)

    return model_from_proto(without_weights(model), nowhere)
