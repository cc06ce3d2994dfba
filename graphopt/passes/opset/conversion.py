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
from graphopt.passes.opset.spelling import spell_out
from graphopt.passes.opset.steps import Step, Unconvertible, require, revised

Refusals = dict[Node, str]  # why each of these nodes could not be converted


def convert_graphs(rewriter: Rewriter, target: int) -> Refusals:
    """The types and shapes must be fresh. After a refusal the model is of no use."""
    model, source, walk = rewriter.model, rewriter.model.opset, _Walk(rewriter)
    waiting = list(model.walk()) if target < source else []
    for node in waiting:
        if downward.is_lost(node, source, target):
            waiting += walk.take("spell_out", node, spell_out)
    for version, steps in _route(model, source, target):
        _set_opset(model, version)
        for node in [node for node in model.walk() if node.op in steps]:
            walk.take("convert_opset", node, steps[node.op])
    with rewriter.edit_header("set_opset", "ai.onnx"):
        _set_opset(model, target)
    for node in model.walk():
        added = node.op in rewriter.target.in_any_opset and schema_of(node.op, source) is None
        if node.op == node.op_type and not added:
            try:
                _require_valid(node, source, target)
            except Unconvertible as reason:
                walk.refuse(node, reason)
    return walk.refusals


class _Walk:
    """Takes steps, and lays a refusal on the node of the original that led to it."""

    def __init__(self, rewriter: Rewriter) -> None:
        self.rewriter = rewriter
        self.refusals = Refusals()
        self.origins: dict[Node, Node] = {}

    def refuse(self, node: Node, reason: Unconvertible) -> None:
        origin = self.origins.get(node, node)
        detour = "" if origin.op == node.op else f"it needs {node.op}, and "
        self.refusals.setdefault(origin, f"{detour}{reason}")

    def take(self, rule: str, node: Node, step: Step) -> list[Node]:
        """Returns the new nodes. The edit begins once it is clear that there is one."""
        rewriter, origin = self.rewriter, self.origins.get(node, node)
        if not node.alive or origin in self.refusals:
            return []
        draft = Builder(rewriter.model, node.graph, rewriter.analysis, rewriter.target)
        draft.position = node.position
        try:
            made = step(node, draft)
        except Unconvertible as reason:
            self.refuse(node, reason)
            return []
        if made is None:
            return []
        news = made.outputs if isinstance(made, Node) else made
        pairs = zip(node.outputs, [news] if isinstance(news, Value) else news, strict=False)
        with rewriter.edit(rule, node) as build:
            build.nodes, build.constants = draft.nodes, draft.constants
            build.ancestors = draft.ancestors
            for old, new in pairs:
                if old.name:
                    rewriter.replace(old, new)
                    # A Gradient node finds the value by its name, which the new one inherits.
                    new.pinned, old.pinned = new.pinned or old.pinned, False
        inner = [each for top in draft.nodes for graph in top.subgraphs for each in graph.walk()]
        self.origins |= dict.fromkeys((*draft.nodes, *inner), origin)
        return [*draft.nodes, *inner]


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
    return revised(node, build, **dict.fromkeys(idle_attributes(node, build.opset + 1)))


def _set_opset(model: Model, version: int) -> None:
    imports = model.header.opset_import
    for entry in [e for e in imports if e.domain in ("", "ai.onnx")] or [imports.add()]:
        entry.version = version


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
