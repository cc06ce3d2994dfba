"""Converts the bodies of local functions."""

from collections.abc import Container, Iterable
from graphlib import CycleError, TopologicalSorter
from typing import Any

from graphopt.ir.from_proto import Reader, Scope
from graphopt.ir.graph import Graph, Model
from graphopt.ir.proto import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto
from graphopt.ir.rewriter import Rewriter
from graphopt.ir.to_proto import Writer
from graphopt.passes.opset import ir_version
from graphopt.passes.opset.conversion import Refusals, convert_graphs
from graphopt.passes.simplify.functions import (
    Key,
    all_nodes,
    call_key,
    called_by,
    inline_call,
    same_opsets,
)


def convert_functions(rewriter: Rewriter, target: int) -> Refusals:
    """A body is inlined if it can't be converted without its caller's attributes or types, or if
    the IR version of the target opset can't hold it."""
    model, refusals = rewriter.model, Refusals()
    converted: dict[Key, FunctionProto] = {}
    stuck: dict[Key, Refusals] = {}
    too_new: list[Key] = []
    for function in model.header.functions:
        if ir_version.for_function(function) > ir_version.for_opset(target):
            too_new.append(_key_of(function))
        body = _as_model(function, model)
        if body.opset in (0, target):
            continue
        inner = Rewriter(body, target=rewriter.target)
        inner.refresh()
        if found := convert_graphs(inner, target):
            stuck[_key_of(function)] = found
        else:
            converted[_key_of(function)] = _as_function(body, function)
    inlined = _inline_all(
        rewriter, _with_callers(model, {*stuck, *too_new}) or _with_callers(model, stuck)
    )
    for index, function in reversed(list(enumerate(model.header.functions))):
        key = _key_of(function)
        if key in inlined:
            with rewriter.edit_header("dead_function", function.name):
                del model.header.functions[index]
        elif key in stuck:
            refusals |= stuck[key]
        elif key in converted:
            with rewriter.edit_header("convert_function", function.name):
                function.CopyFrom(converted[key])
    return refusals


def body_nodes(model: Model) -> Iterable[NodeProto]:
    return (node for function in model.header.functions for node in all_nodes(function.node))


class _BodyReader(Reader):
    def _attribute(self, attribute: AttributeProto, graph: Graph, scope: Scope) -> Any:
        return attribute if attribute.ref_attr_name else super()._attribute(attribute, graph, scope)


def _as_model(function: FunctionProto, model: Model) -> Model:
    header = ModelProto(ir_version=model.header.ir_version, opset_import=function.opset_import)
    body, message = Model(Graph(function.name), header), GraphProto(node=function.node)
    for names, infos in ((function.input, message.input), (function.output, message.output)):
        for name in names:
            infos.add(name=name)
    _BodyReader(body).fill(body.graph, message, {})
    return body


def _as_function(body: Model, original: FunctionProto) -> FunctionProto:
    body.sort()
    message, function = GraphProto(), FunctionProto()
    Writer(body).graph(body.graph, message)
    function.CopyFrom(original)
    del function.node[:], function.opset_import[:]
    function.opset_import.extend(body.header.opset_import)
    for tensor in message.initializer:  # a function has none
        constant = function.node.add(op_type="Constant", output=[tensor.name])
        constant.attribute.add(name="value", type=AttributeProto.TENSOR, t=tensor)
    function.node.extend(message.node)
    names = {*function.input, *(name for node in function.node for name in node.output)}
    del function.value_info[:]
    function.value_info.extend(info for info in original.value_info if info.name in names)
    return function


def _with_callers(model: Model, keys: Container[Key]) -> dict[Key, FunctionProto]:
    """These functions and all that call them, callers first. Empty if they can't be inlined."""
    functions = {_key_of(function): function for function in model.header.functions}
    callers: dict[Key, list[Key]] = {key: [] for key in functions}
    for key, function in functions.items():
        for node in all_nodes(function.node):
            callers.get(call_key(node), []).append(key)
    needed = [key for key in functions if key in keys]
    for key in needed:
        needed += [each for each in dict.fromkeys(callers[key]) if each not in needed]
    if not all(same_opsets(functions[key], model) for key in needed):
        return {}
    try:
        order = TopologicalSorter({key: callers[key] for key in needed}).static_order()
        return {key: functions[key] for key in order}
    except CycleError:
        return {}


def _inline_all(rewriter: Rewriter, functions: dict[Key, FunctionProto]) -> set[Key]:
    for key, function in functions.items():
        for call in [node for node in rewriter.model.walk() if called_by(node) == key]:
            if call.alive:
                inline_call(rewriter, call, function)
    return set(functions)


def _key_of(function: FunctionProto) -> Key:
    return function.domain, function.name, function.overload
