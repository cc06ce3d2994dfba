"""`--as-step`: one training step as a plain model."""

from graphopt.errors import GraphoptError
from graphopt.ir import facts
from graphopt.ir.builder import Builder
from graphopt.ir.facts import GRADIENT
from graphopt.ir.graph import Graph, Model, Training, Value
from graphopt.ir.proto import ValueInfoProto
from graphopt.ir.rewriter import Rewriter
from graphopt.ir.to_proto import info_of, type_of
from graphopt.options import Options
from graphopt.passes.momentum_inputs.lowering import lower
from graphopt.passes.momentum_inputs.slots import optimizers
from graphopt.passes.variable_format.state import states

_OLDEST_OPSET = 9  # for Where
_DEFAULT_OPSET = 13  # for a model that has nothing but optimizer nodes
_DEFAULTS_SINCE = 4  # the IR version from which an input can have a default


def as_step(rewriter: Rewriter, options: Options) -> None:
    """State becomes inputs with defaults and `<name>.next` outputs; optimizers are lowered."""
    model = rewriter.model
    if not options.as_step and not model.from_paddle:
        return
    if not model.training and not optimizers(model):
        if not model.from_paddle:
            raise GraphoptError("--as-step needs training_info or an optimizer node; there is none")
        rewriter.drop_import(facts.TRAINING_DOMAIN)
        return
    _require_one_runnable_step(model)
    if not model.opset:
        with rewriter.edit_header("set_opset", "ai.onnx"):
            model.header.opset_import.add(domain="", version=_DEFAULT_OPSET)
    if model.training:
        _join_training(rewriter)
    rewriter.refresh()
    for node in optimizers(model):
        if node.alive:
            lower(rewriter, node)
    rewriter.drop_import(facts.TRAINING_DOMAIN)


def _require_one_runnable_step(model: Model) -> None:
    for node in model.walk():
        if node.op == GRADIENT:
            raise GraphoptError(
                f"--as-step needs explicit gradients, but the Gradient node {node.label!r} asks "
                "the runtime to derive them; export the backward pass as ordinary nodes"
            )
    stages = len(_stages(model))
    if stages > 1:
        raise GraphoptError(f"--as-step writes one step, but training_info has {stages} in a row")
    if 0 < model.opset < _OLDEST_OPSET:
        raise GraphoptError(f"--as-step needs opset {_OLDEST_OPSET} or later; add --opset")


def _stages(model: Model) -> list[Training]:
    return [t for t in model.training if t.update_binding or (t.algorithm and t.algorithm.outputs)]


def _join_training(rewriter: Rewriter) -> None:
    model, main = rewriter.model, rewriter.model.graph
    stage = next(iter(_stages(model)), Training(None, None, {}, {}))
    algorithm = stage.algorithm or Graph("", main)
    variables = {v.name: v for v in states(model) if v.graph in (main, algorithm)}
    results = {value.name: value for value in (*main.outputs, *algorithm.outputs)}
    for name, output in stage.update_binding.items():
        if name not in variables or output not in results:
            missing = f"variable {name!r}" if name not in variables else f"output {output!r}"
            raise GraphoptError(f"update_binding names the {missing}, which the model lacks")
    bound = set(stage.update_binding.values())
    outputs = [*main.outputs, *(value for value in algorithm.outputs if value.name not in bound)]
    with rewriter.edit("join_training", main.sink) as build:
        for value in results.values():
            value.pinned = False
        rewriter.set_inputs(algorithm.sink, [])
        for info in model.training:
            if info is not stage and info.algorithm is not None:
                for node in info.algorithm.walk():
                    node.connect(())
        _absorb(main, algorithm)
        model.training = []
        fed = set(main.inputs)
        for value in variables.values():
            if value not in fed:
                value.declared = info_of(value)
                main.inputs.append(value)
        build.position = max(main.sink.position, algorithm.sink.position)
        taken = {value.name: value for value in main.values()}
        interface = {*main.inputs, *outputs}
        for name, output in stage.update_binding.items():
            _free_name(model, taken.get(f"{name}.next"), interface)
            outputs.append(_next_state(build, variables[name], results[output]))
        rewriter.set_inputs(main.sink, dict.fromkeys(outputs))
        model.header.ir_version = max(model.header.ir_version, _DEFAULTS_SINCE)


def _absorb(main: Graph, algorithm: Graph) -> None:
    for value in list(algorithm.values()):
        value.graph = main
    for node in algorithm.nodes:
        node.graph = main
        for subgraph in node.subgraphs:
            subgraph.parent = main
    main.inputs += algorithm.inputs
    main.initializers |= algorithm.initializers
    main.sparse |= algorithm.sparse
    main.nodes |= algorithm.nodes
    main.declared_outputs = algorithm.declared_outputs | main.declared_outputs


def _free_name(model: Model, holder: Value | None, interface: set[Value]) -> None:
    if holder is None:
        return
    if holder in interface:
        raise GraphoptError(f"--as-step needs the name {holder.name!r}, which is taken")
    holder.name = model.fresh_name(holder.name)


def _next_state(build: Builder, variable: Value, update: Value) -> Value:
    same_type = update.dtype == variable.dtype
    new = build.Identity(update) if same_type else build.Cast(update, to=variable.dtype)
    new.name = f"{variable.name}.next"
    build.model.names[new.name] += 1
    described = variable if new.shape is None or new.rank == variable.rank else new
    build.graph.declared_outputs[new.name] = ValueInfoProto(name=new.name, type=type_of(described))
    return new
