"""Sequences that are built only to be taken apart."""

from graphopt.ir import dims
from graphopt.ir.builder import Builder
from graphopt.ir.graph import Node, Value
from graphopt.ir.rules import rule

_MAX_PARTS = 256


@rule("SequenceInsert")
def append_to_list(node: Node, build: Builder) -> Value | None:
    """SequenceInsert(SequenceConstruct(a), b) -> SequenceConstruct(a, b)"""
    start = node.inputs[0].made_by("SequenceConstruct", "SequenceEmpty")
    if start is None or node.input(2) is not None or len(start.inputs) >= _MAX_PARTS:
        return None
    return build.SequenceConstruct(*start.inputs, node.inputs[1])


@rule("SequenceAt")
def pick_from_list(node: Node, _build: Builder) -> Value | None:
    listed, index = node.inputs[0].made_by("SequenceConstruct"), node.inputs[1].scalar
    if listed is None or index is None or not -len(listed.inputs) <= index < len(listed.inputs):
        return None
    return listed.inputs[int(index)]


@rule("ConcatFromSequence")
def join_list(node: Node, build: Builder) -> Value | None:
    listed = node.inputs[0].made_by("SequenceConstruct")
    if listed is None or node.attrs.get("new_axis"):
        return None
    return build.Concat(*listed.inputs, axis=node.attrs["axis"])


@rule("SplitToSequence")
def split_to_list(node: Node, build: Builder) -> Value | None:
    """A known number of chunks, read by constant positions, is a Split."""
    data, split, axis = node.inputs[0], node.input(1), node.attrs.get("axis", 0)
    readers = node.output.uses
    if not all(user.op == "SequenceAt" and user.inputs[1].tensor is not None for user in readers):
        return None
    size = None if data.shape is None else data.shape[axis]
    if split is None or split.tensor is None or not node.attrs.get("keepdims", 1):
        return None
    lengths = split.tensor.numpy().tolist()
    if isinstance(lengths, int):
        if not isinstance(size, int) or not 0 < size <= lengths * _MAX_PARTS:
            return None
        lengths = [min(lengths, size - start) for start in range(0, size, lengths)]
    if not lengths or not all(map(dims.positive, lengths)):
        return None
    parts = build.node("Split", [data], {"axis": axis, "split": lengths}, outputs=len(lengths))
    return build.SequenceConstruct(*parts.outputs)
