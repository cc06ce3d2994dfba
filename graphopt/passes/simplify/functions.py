"""Inlines local functions, where that neither grows the file nor needs another opset."""

from collections import ChainMap, Counter
from collections.abc import Iterable, Iterator

from graphopt.ir import facts
from graphopt.ir.builder import Builder
from graphopt.ir.from_proto import Reader, Scope
from graphopt.ir.graph import ABSENT, Model, Node
from graphopt.ir.proto import AttributeProto, FunctionProto, NodeProto
from graphopt.ir.references import relies_on_names
from graphopt.ir.rewriter import Rewriter
from graphopt.ir.to_proto import Writer

Key = tuple[str, str, str]  # domain, name, overload

_MAX_GROWTH = 2048  # bytes, beyond the budget of one edit, that the copies of a body may add
_MAX_NODES = 1_000_000  # inlining stops at a model of this size
_MAX_CALL_DEPTH = 64


def inline_functions(rewriter: Rewriter, may_grow: bool = False) -> None:
    """`may_grow` is for a change that the user asked for, and that has to see inside the calls."""
    model = rewriter.model
    for _ in range(_MAX_CALL_DEPTH):
        if not model.header.functions:
            return
        edits = len(rewriter.log.edits)
        _inline_one_level(rewriter, may_grow)
        _drop_uncalled(rewriter)
        if len(rewriter.log.edits) == edits:
            return
        rewriter.refresh()


def _inline_one_level(rewriter: Rewriter, may_grow: bool) -> None:
    model, budget = rewriter.model, rewriter.budget
    nodes = list(model.walk())
    calls: dict[Key, list[Node]] = {}
    for node in nodes:
        if not facts.traits(node.op) and not node.subgraphs:
            calls.setdefault(called_by(node), []).append(node)
    nested = Counter(map(call_key, body_nodes(model)))
    total, opsets = len(nodes), model.opsets
    for function in model.header.functions:
        key = key_of(function)
        sites = calls.get(key, [])
        # A function that another one calls waits for that one. This also leaves recursion alone.
        if not sites or nested[key] or not fits_imports(function, opsets):
            continue
        if any(map(relies_on_names, all_nodes(function.node))):
            continue
        saved = sum(site.source.ByteSize() for site in sites if site.source is not None)
        growth = 0 if may_grow else max(0, (len(sites) - 1) * function.ByteSize() - saved)
        total += len(sites) * len(function.node)
        if growth > min(_MAX_GROWTH + 16 * budget.per_edit, budget.left or 0) or total > _MAX_NODES:
            continue
        budget.spend(growth)
        for site in sites:
            pinned = any(value.pinned for value in (*site.inputs, *site.outputs))
            if site.alive and not pinned and rewriter.allows("inline_function", site):
                inline_call(rewriter, site, function)


def inline_call(rewriter: Rewriter, call: Node, function: FunctionProto) -> None:
    with rewriter.edit("inline_function", call) as build:
        scope = copy_body(build, call, function)
        for old, name in zip(call.outputs, function.output, strict=False):
            if old.uses:
                rewriter.replace(old, scope[name])
        rewriter.release(*call.outputs)


def copy_body(build: Builder, call: Node, function: FunctionProto) -> Scope:
    """Adds the function's nodes beside the call. Returns their values, by the body's names."""
    model, message = build.model, NodeProto()
    Writer(model).node(call, message)
    given = {each.name: each for each in (*function.attribute_proto, *message.attribute)}
    body = FunctionProto(node=function.node)
    for each in all_nodes(body.node):
        _bind_attributes(each, given)
    scope: Scope = dict.fromkeys(function.input, ABSENT) | dict(
        zip(function.input, call.inputs, strict=False)
    )
    inner: Scope = {}
    made = Reader(model).nodes(call.graph, body.node, ChainMap(inner, scope))
    for node in made:
        node.position = call.position
        node.name = node.name and call.name and f"{call.name}/{node.name}"
    for value in inner.values():
        if model.names[value.name] > 1:
            value.name = model.fresh_name(value.name)
    build.nodes += made
    return ChainMap(inner, scope)


def _bind_attributes(node: NodeProto, given: dict[str, AttributeProto]) -> None:
    for attribute in [each for each in node.attribute if each.ref_attr_name]:
        name, actual = attribute.name, given.get(attribute.ref_attr_name)
        if actual is None:
            node.attribute.remove(attribute)
        else:
            attribute.CopyFrom(actual)
            attribute.name = name


def _drop_uncalled(rewriter: Rewriter) -> None:
    model = rewriter.model
    functions = model.header.functions
    called = {called_by(node) for node in model.walk()}
    called.update(map(call_key, body_nodes(model)))
    for index, function in reversed(list(enumerate(functions))):
        unused = key_of(function) not in called
        if unused and rewriter.log.allows("dead_function", function.name):
            with rewriter.edit_header("dead_function", function.name):
                del functions[index]


def fits_imports(function: FunctionProto, outer: dict[str, int]) -> bool:
    """Whether each node of the body means the same under the model's imports."""
    own = {each.domain: each.version for each in function.opset_import}
    for node in all_nodes(function.node):
        versions = own.get(node.domain), outer.get(node.domain)
        if versions[0] != versions[1] and not _same_schema(node, *versions):
            return False
    return True


def _same_schema(node: NodeProto, a: int | None, b: int | None) -> bool:
    from onnx import defs

    if a is None or b is None or not defs.has(node.op_type, min(a, b), node.domain):
        return False
    return defs.get_schema(node.op_type, max(a, b), node.domain).since_version <= min(a, b)


def all_nodes(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    for node in nodes:
        # The subgraphs are listed first, since the caller may bind attributes to other ones.
        graphs = [graph for each in node.attribute for graph in (each.g, *each.graphs)]
        yield node
        for graph in graphs:
            yield from all_nodes(graph.node)


def body_nodes(model: Model) -> Iterator[NodeProto]:
    return (node for function in model.header.functions for node in all_nodes(function.node))


def key_of(function: FunctionProto) -> Key:
    return function.domain, function.name, function.overload


def call_key(node: NodeProto) -> Key:
    return node.domain, node.op_type, node.overload


def called_by(node: Node) -> Key:
    return node.domain, node.op_type, node.source.overload if node.source is not None else ""
