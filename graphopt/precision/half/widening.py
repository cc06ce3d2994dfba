"""Makes each float16 or bfloat16 node float32, between Casts as `narrowing` does."""

from typing import Any

import numpy as np

from graphopt.ir import dtypes
from graphopt.ir.builder import Builder
from graphopt.ir.dtypes import HALVES
from graphopt.ir.graph import Model, Node, Value
from graphopt.ir.rewriter import Rewriter
from graphopt.metadata.dtypes import forget_dtype
from graphopt.options import Options
from graphopt.passes.opset.schemas import schema_of
from graphopt.precision.half.copies import Copies

_TYPE_ATTRIBUTES = ("dtype", "output_dtype", "output_datatype", "stash_type", "softmax_precision")
_AS_THEY_ARE = ("Constant", "BitCast")  # a constant is converted for the nodes that read it


def widen(rewriter: Rewriter, options: Options) -> None:
    if options.dtype != "fp32":
        return
    forget_dtype(rewriter, "fp16")
    floats = Copies(rewriter, dtypes.FLOAT, "_fp32")
    for node in sorted(rewriter.model.walk(), key=lambda node: node.position):
        if node.alive and _may_widen(node, rewriter.model.opset):
            with rewriter.edit("widen_node", node) as build:
                _widen_node(node, build, floats)


def has_halves(model: Model) -> bool:
    """Needs no inferred types: each half starts as an input, a constant or a Cast."""
    given = (v.declared.type.tensor_type.elem_type for v in model.graph.inputs if v.declared)
    stored = (value.dtype for graph in model.graphs() for value in graph.values())
    cast = (node.attrs.get("to") for node in model.walk() if node.op == "Cast")
    return not HALVES.isdisjoint((*given, *stored, *cast))


def _may_widen(node: Node, opset: int) -> bool:
    values = [value for value in (*node.inputs, *node.outputs) if value.name]
    if not any(value.dtype in HALVES for value in values) or node.op in _AS_THEY_ARE:
        return False
    if node.suspect or node.subgraphs or schema_of(node.op, opset) is None:
        return False
    if any(value.pinned or value.protected or not value.dtype for value in values):
        return False
    if node.op == "Cast":  # one at the interface stays
        source = node.inputs[0]
        return source.dtype in HALVES and bool(source.tensor or source.made_by("Cast"))
    return True


def _widen_node(node: Node, build: Builder, floats: Copies) -> None:
    inputs = [_wide(v, build, floats) if v.dtype in HALVES else v for v in node.inputs]
    made = build.like(node, inputs, **_wide_attributes(node))
    for old, new in zip(node.outputs, made.outputs, strict=True):
        if old.name and old.dtype in HALVES and node.op != "Cast":
            floats.adopt(old, new, build)
        elif old.name:
            floats.rewriter.replace(old, new)


def _wide(value: Value, build: Builder, floats: Copies) -> Value:
    cast = value.made_by("Cast")
    source = value if cast is None else cast.inputs[0]
    return source if source.dtype == dtypes.FLOAT else floats.of(source, build)


def _wide_attributes(node: Node) -> dict[str, Any]:
    if node.op == "ConstantOfShape":
        return {"value": node.attrs["value"].numpy().astype(np.float32)}
    return {name: dtypes.FLOAT for name in _TYPE_ATTRIBUTES if node.attrs.get(name) in HALVES}
