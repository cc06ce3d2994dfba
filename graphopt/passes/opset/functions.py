"""Converts the bodies of local functions."""

from collections.abc import Container
from graphlib import CycleError, TopologicalSorter

from graphopt.ir.from_proto import function_as_model
from graphopt.ir.graph import Model
from graphopt.ir.proto import AttributeProto, FunctionProto, GraphProto
from graphopt.ir.rewriter import Rewriter
from graphopt.ir.to_proto import Writer
from graphopt.passes.opset import ir_version
from graphopt.passes.opset.conversion import Refusals, convert_graphs
from graphopt.passes.simplify.functions import (
    Key,
    all_nodes,
    call_key,
    called_by,
    fits_imports,
    inline_call,
    key_of,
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
            too_new.append(key_of(function))
        body = function_as_model(function, model)
        if body.opset in (0, target):
            continue
        inner = Rewriter(body, target=rewriter.target)
        inner.refresh()
        if found := convert_graphs(inner, target):
            stuck[key_of(function)] = found
        else:
            converted[key_of(function)] = _as_function(body, function)
    inlined = _with_callers(model, {*stuck, *too_new}) or _with_callers(model, stuck)
    for key, function in inlined.items():
        for call in [node for node in model.walk() if called_by(node) == key]:
            if call.alive:
                inline_call(rewriter, call, function)
    for index, function in reversed(list(enumerate(model.header.functions))):
        key = key_of(function)
        if key in inlined:
            with rewriter.edit_header("dead_function", function.name):
                del model.header.functions[index]
        elif key in stuck:
            refusals |= stuck[key]
        elif key in converted:
            with rewriter.edit_header("convert_function", function.name):
                function.CopyFrom(converted[key])
    return refusals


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
    functions = {key_of(function): function for function in model.header.functions}
    callers: dict[Key, list[Key]] = {key: [] for key in functions}
    for key, function in functions.items():
        for node in all_nodes(function.node):
            callers.get(call_key(node), []).append(key)
    needed = [key for key in functions if key in keys]
    for key in needed:
        needed += [each for each in dict.fromkeys(callers[key]) if each not in needed]
    if not all(fits_imports(functions[key], model.opsets) for key in needed):
        return {}
    try:
        order = TopologicalSorter({key: callers[key] for key in needed}).static_order()
        return {key: functions[key] for key in order}
    except CycleError:
        return {}
