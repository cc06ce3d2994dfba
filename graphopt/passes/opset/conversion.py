"""Takes the graphs of a model to another opset, one version at a time."""

from collections import defaultdict
from collections.abc import Iterator

from graphopt.ir.builder import Builder
from graphopt.ir.graph import Model, Node, Value
from graphopt.ir.rewriter import Rewriter
from graphopt.passes.opset import downward, upward
from graphopt.passes.opset.schemas import (
    NEWEST,
    OLDEST,
    changes_at,
    idle_attributes,
    require_fit,
    schema_of,
)
from graphopt.passes.opset.steps import Step, Unconvertible, require

Refusals = dict[Node, str]  # why each of these nodes could not be converted


def convert_graphs(rewriter: Rewriter, target: int) -> Refusals:
    """The types and shapes must be fresh. After a refusal the model is of no use."""
    model = rewriter.model
    source, refusals = model.opset, Refusals()
    for version, steps in _route(model, source, target):
        for node in [node for node in model.walk() if node.op in steps]:
            _set_opset(rewriter, version)
            _take_step(rewriter, node, steps[node.op], refusals)
    _set_opset(rewriter, target)
    for node in model.walk():
        added = node.op in rewriter.target.in_any_opset and schema_of(node.op, source) is None
        if node.op == node.op_type and node not in refusals and not added:
            try:
                _require_valid(node, source, target)
            except Unconvertible as reason:
                refusals[node] = str(reason)
    return refusals


def _route(model: Model, source: int, target: int) -> Iterator[tuple[int, dict[str, Step]]]:
    """Each opset on the way, with the steps that lead into it. One may come up twice."""
    due: dict[int, dict[str, Step]] = defaultdict(dict)
    for (since, op), step in upward.STEPS.items():
        if source < since <= target:
            due[since + (since < target and (since, op) in upward.DEFERRED)][op] = step
    for version in range(source + 1, target + 1):
        yield version, due[version]
    for version in range(source, target, -1):
        yield version - 1, {op: step for (at, op), step in downward.STEPS.items() if at == version}
        ops = dict.fromkeys(node.op for node in model.walk() if node.op == node.op_type)
        yield version - 1, {op: _omit_new_defaults for op in ops if changes_at(op, version)}


def _omit_new_defaults(node: Node, build: Builder) -> Node | None:
    names = idle_attributes(node, build.opset + 1)
    return build.like(node, None, **dict.fromkeys(names)) if names else None


def _set_opset(rewriter: Rewriter, version: int) -> None:
    if rewriter.model.opset == version:
        return
    with rewriter.edit_header("set_opset", "ai.onnx"):
        imports = rewriter.model.header.opset_import
        for entry in [e for e in imports if e.domain in ("", "ai.onnx")] or [imports.add()]:
            entry.version = version


def _take_step(rewriter: Rewriter, node: Node, step: Step, refusals: Refusals) -> None:
    if not node.alive or node in refusals:
        return
    with rewriter.edit("convert_opset", node) as build:
        build.opset = rewriter.model.opset
        try:
            made = step(node, build)
        except Unconvertible as reason:
            refusals[node] = str(reason)
            return
        if made is None:
            return
        news = [made] if isinstance(made, Value) else made.outputs
        for old, new in zip(node.outputs, news, strict=False):
            if old.name:
                rewriter.replace(old, new)
                # A Gradient node finds the value by its name, which the new one inherits.
                new.pinned, old.pinned = old.pinned, False


def _require_valid(node: Node, source: int, target: int) -> None:
    before, after = schema_of(node.op, source), schema_of(node.op, target)
    is_new = node.source is None
    require(before is not None or is_new, f"opset {source} has no such operator")
    require(after is not None, "it came with a later opset")
    assert after is not None
    if before is None or before.since_version != after.since_version:
        low, high = sorted((source, target))
        for version in (*range(low + 1, OLDEST + 1), *range(NEWEST + 1, high + 1)):
            require(not changes_at(node.op, version), f"its change in opset {version} is unknown")
        require_fit(node, before, after)
