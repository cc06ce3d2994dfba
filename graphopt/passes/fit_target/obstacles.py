"""What keeps a runtime from loading a model, or from answering rightly, by its facts alone."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from graphopt.ir import forms
from graphopt.ir.graph import Model, Node
from graphopt.ir.target import Target
from graphopt.passes.opset.schemas import schema_of


class Obstacle(NamedTuple):
    node: str  # the first of its kind; empty if it is about the whole model
    message: str
    is_of_opset: bool = False
    is_of_node: bool = False
    is_of_sizes: bool = False  # it may load all the same, for the sizes that it assumes


def obstacles(model: Model, target: Target) -> Iterator[Obstacle]:
    """The shapes must be fresh."""
    runtime, opset, ir = f"{target.name} {target.version}", model.opset, model.header.ir_version
    if opset > target.newest_opset:
        told = f"{runtime} loads no opset above {target.newest_opset}, and the model has {opset}"
        yield Obstacle("", told, is_of_opset=True)
    if ir > target.newest_ir:
        told = f"{runtime} loads no IR version above {target.newest_ir}, and the model has {ir}"
        yield Obstacle("", told, is_of_opset=opset > target.newest_opset)
    for domain, version in model.opsets.items():
        if version > (newest := target.newest_of_domain.get(domain, version)):
            yield Obstacle("", f"{runtime} loads no opset of {domain} above {newest}")
    for value in () if target.takes_unused_inputs else model.graph.inputs:
        if not value.uses and value.default is None:
            told = f"{runtime} can't be fed {value.name!r}, an input that nothing reads"
            yield Obstacle(value.name, f"{told}; `optimize --input-value` removes it")
    found: dict[tuple[str, bool], list[Node]] = {}
    for node in model.walk():
        for form in target.obstacles(node, opset):
            what = f"{node.op} {form.words}".strip()
            found.setdefault((what, form is forms.OPEN_ARGUMENT), []).append(node)
        if opset <= target.newest_opset and _has_ended(node.op, opset, target):
            found.setdefault((f"{node.op} in opset {opset}", False), []).append(node)
    for (what, is_of_sizes), nodes in found.items():
        where = ", ".join(repr(node.label) for node in nodes[:3])
        more = f" and {len(nodes) - 3} more" * (len(nodes) > 3)
        told = f"{runtime} has no {what}, which is at {where}{more}"
        yield Obstacle(nodes[0].label, told, is_of_node=True, is_of_sizes=is_of_sizes)


def last_opset(model: Model, target: Target, to_come: Iterable[str] = ()) -> int:
    """The model's own, or the newest before it in which the target has all of its kernels.

    `to_come` are operators that it will get.
    """
    opset, ops = min(model.opset, target.newest_opset), {node.op for node in model.walk()}
    ended = (op for op in ops.union(to_come) if _has_ended(op, opset, target))
    return min((target.kernels_end[op] - 1 for op in ended), default=opset)


def _has_ended(op: str, opset: int, target: Target) -> bool:
    """In place of a kernel, a runtime may run onnx's definition."""
    schema: Any = None if target.runs(op, opset) else schema_of(op, opset)
    return not (schema is None or schema.has_function or schema.has_context_dependent_function)
