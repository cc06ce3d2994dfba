"""A program becomes a model: feeds, parameters and state in; fetches and the next state out."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from graphopt.errors import GraphoptError, unknown_name
from graphopt.io.wrong_files import require_model_bytes
from graphopt.ir import dtypes
from graphopt.ir.graph import Graph, Model, Value
from graphopt.ir.proto import ModelProto
from graphopt.ir.tensor import Tensor
from graphopt.ir.to_proto import info_of
from graphopt.metadata.tables import Marks, write_marks
from graphopt.paddle import cutting, files, ops
from graphopt.paddle.bindings import Dense
from graphopt.paddle.call import Entry
from graphopt.paddle.complex_parts import split_complex
from graphopt.paddle.converter import Converter
from graphopt.paddle.integer_layers import finish_layers
from graphopt.paddle.interface import Interface, find_interface
from graphopt.paddle.parameters import read_parameters
from graphopt.paddle.pir import parse_pir
from graphopt.paddle.program import MALFORMED, Program, element_type
from graphopt.paddle.program_desc import parse_program
from graphopt.paddle.structure import restructure

_OPSET, _IR_VERSION = 18, 8
_MAX_LEVELS = 8


def convert_file(path: Path, outputs: Sequence[str]) -> Model:
    require_model_bytes(path)
    try:
        program = (parse_pir if files.is_pir(path) else parse_program)(path.read_bytes())
        split_complex(program)
        restructure(program)
        cutting.cut(program, outputs)
        table = _converters(program, outputs)
        interface = find_interface(program)
    except MALFORMED as error:
        raise GraphoptError("the Paddle program is damaged") from error
    tensors = read_parameters(path, program, frozenset(interface.parameters))
    levels = {name: max(program.variables[name].lod_level, 0) for name in interface.feeds}
    # A feed may be declared with fewer levels than its readers need, which shows only on the way.
    while max(levels.values(), default=0) <= _MAX_LEVELS:
        converter = Converter(program, _empty_model(program), table)
        try:
            return _convert(converter, interface, tensors, levels)
        except GraphoptError:
            if converter.missing is None or not converter.missing.feed:
                raise
            levels[converter.missing.feed] += converter.missing.missing
    raise GraphoptError(f"a feed has more than {_MAX_LEVELS} levels of LoD")


def _converters(program: Program, outputs: Sequence[str]) -> dict[str, Entry]:
    """A misspelled output cuts nothing, and is then the cause to name."""
    try:
        return ops.converters_for(program)
    except GraphoptError:
        names = cutting.computed(program)
        for name in outputs:
            if cutting.variable_of(name) not in names:
                raise unknown_name("value", name, sorted(names)) from None
        raise


def _run(converter: Converter) -> None:
    try:
        converter.run(converter.program.main.operators)
    except GraphoptError as error:
        cut = cutting.advice(converter.program, lambda each: each is converter.current)
        raise GraphoptError(f"{error}{cut}") from error


def _empty_model(program: Program) -> Model:
    header = ModelProto(ir_version=_IR_VERSION, producer_name="graphopt")
    header.opset_import.add(domain="", version=_OPSET)
    # Paddle's names are set aside, so that no helper value takes one.
    written = (name for operator in program.main.walk() for name in operator.writes())
    names = Counter(dict.fromkeys([*program.variables, *written], 1))
    return Model(Graph("main"), header, from_paddle=True, names=names)


def _convert(
    converter: Converter,
    interface: Interface,
    tensors: Mapping[str, Tensor],
    levels: Mapping[str, int],
) -> Model:
    model = converter.model
    for name in interface.feeds:
        _add_feed(converter, name, levels[name])
    for name in interface.parameters:
        _add_parameter(converter, name, tensors[name], name in interface.state)
    entering = {value.name for value in converter.claimed}
    _run(converter)
    outputs = [v for name in interface.fetches for v in _fetch(converter, name, interface.guessed)]
    outputs += [_next_state(converter, name) for name in interface.state]
    for name, value in converter.last_writes.items():
        if name not in entering:
            value.name = name
    if not outputs:
        raise GraphoptError("the program computes nothing")
    model.graph.sink.connect(outputs)
    model.graph.declared_outputs = {value.name: info_of(value) for value in outputs}
    finish_layers(converter.build)
    _mark_tables(model, converter.lookups)
    model.sort()
    return model


def _add_feed(converter: Converter, name: str, levels: int) -> None:
    declared = converter.program.variables[name]
    sizes = [size if size >= 0 else None for size in declared.shape]
    value = _add_input(converter, name, element_type(declared.dtype), sizes)
    names = [converter.model.fresh_name(f"{name}.lod{level}") for level in range(levels)]
    lod = tuple(_add_input(converter, each, dtypes.INT64, [None]) for each in names)
    converter.scope[name] = Dense(value, lod, name)


def _add_input(converter: Converter, name: str, dtype: int, sizes: list[int | None]) -> Value:
    graph = converter.model.graph
    value = converter.build.assume(Value(name, graph), dtype, sizes)
    value.declared = info_of(value)
    graph.inputs.append(value)
    converter.claimed[value] = name
    return value


def _add_parameter(converter: Converter, name: str, tensor: Tensor, changes: bool) -> None:
    graph = converter.model.graph
    if changes:
        value = _add_input(converter, name, tensor.dtype, list(tensor.shape))
        value.default = tensor
    else:
        value = Value(name, graph)
        value.hold(tensor)
        converter.claimed[value] = name
    graph.initializers[value] = None
    converter.scope[name] = Dense(value)


def _fetch(converter: Converter, name: str, guessed: bool) -> list[Value]:
    binding = converter.find(name)
    if not isinstance(binding, Dense):
        if guessed:
            return []
        raise GraphoptError(f"the fetch {name!r} is never written, or is not a tensor")
    if binding.value.shape is None:
        raise GraphoptError(f"the rank of the fetch {name!r} is not known")
    offsets = [converter.build.Identity(level) for level in binding.lod]
    for level, value in enumerate(offsets):
        converter.build.assume(value, dtypes.INT64, value.shape or [None])
        value.name = converter.model.fresh_name(f"{name}.lod{level}")
    return [binding.value, *offsets]


def _next_state(converter: Converter, name: str) -> Value:
    binding, start = converter.read(name), converter.program.variables[name]
    if not isinstance(binding, Dense):
        raise GraphoptError(f"the parameter {name!r} is overwritten with what is not a tensor")
    value = binding.value
    if value.producer is None:
        value = converter.build.Identity(value)
    if value.shape is None:
        converter.build.assume(value, value.dtype, [None] * len(start.shape))
    value.name = converter.model.fresh_name(f"{name}.next")
    return value


def _mark_tables(model: Model, lookups: Mapping[str, tuple[str, bool]]) -> None:
    distributed = list(dict.fromkeys(table for table, marked in lookups.values() if marked))
    local = [
        (table, output)
        for output, (table, marked) in lookups.items()
        if table in distributed and not marked
    ]
    if distributed:
        write_marks(model, Marks(distributed, local))
