"""The user's pins: input shapes, input values and outputs."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphopt.errors import GraphoptError
from graphopt.ir import dtypes
from graphopt.ir.graph import Graph, Value
from graphopt.ir.proto import ValueInfoProto
from graphopt.ir.rewriter import Rewriter
from graphopt.ir.tensor import Array, Tensor
from graphopt.ir.to_proto import type_of
from graphopt.options import Options


def apply_pins(rewriter: Rewriter, options: Options) -> None:
    graph = rewriter.model.graph
    for name, sizes in options.input_shapes.items():
        value = _tensor_input(graph, name)
        pinned = _with_shape(value, sizes)
        if pinned != value.declared:
            with rewriter.edit("pin_shape", value):
                value.declared = pinned
    for name, given in options.input_values.items():
        value = _tensor_input(graph, name)
        with rewriter.edit("pin_value", value):
            value.hold(Tensor.of(_as_array(value, given)))
            value.default = value.declared = None
            graph.inputs.remove(value)
            graph.initializers[value] = None
    if options.outputs:
        _keep_outputs(rewriter, options.outputs)


def _tensor_input(graph: Graph, name: str) -> Value:
    inputs = {value.name: value for value in graph.inputs}
    if name not in inputs:
        raise GraphoptError(f"there is no input {name!r}; the inputs are {', '.join(inputs)}")
    if not _declaration(inputs[name]).type.HasField("tensor_type"):
        raise GraphoptError(f"the input {name!r} is not a tensor, so it can't be pinned")
    return inputs[name]


def _declaration(value: Value) -> ValueInfoProto:
    """A copy, which may be changed."""
    info = ValueInfoProto()
    info.CopyFrom(value.declared or ValueInfoProto(name=value.name, type=type_of(value)))
    return info


def _with_shape(value: Value, sizes: Sequence[int | str]) -> ValueInfoProto:
    """A name or a negative number leaves that size open."""
    info = _declaration(value)
    shape = info.type.tensor_type.shape
    if not info.type.tensor_type.HasField("shape"):
        shape.SetInParent()
        for _ in sizes:
            shape.dim.add()
    if len(shape.dim) != len(sizes):
        raise GraphoptError(f"the input {value.name!r} has rank {len(shape.dim)}, not {len(sizes)}")
    for axis, (dim, size) in enumerate(zip(shape.dim, sizes, strict=True)):
        fixed = dim.HasField("dim_value") and dim.dim_value >= 0
        if isinstance(size, str) or size < 0:
            if isinstance(size, str) and size != "?" and not fixed:
                dim.dim_param = size
        elif fixed and dim.dim_value != size:
            fault = f"is fixed at {dim.dim_value}, not {size}"
            raise GraphoptError(f"axis {axis} of the input {value.name!r} {fault}")
        else:
            dim.dim_value = size
    return info


def _as_array(value: Value, given: Any) -> Array:
    declared = _declaration(value).type.tensor_type
    wanted = dtypes.name(declared.elem_type)
    try:
        with np.errstate(over="raise"):
            # A copy, since the caller may go on using its array.
            array = np.array(given, dtypes.to_numpy(declared.elem_type))
    except (ValueError, ArithmeticError, TypeError, KeyError) as error:
        raise GraphoptError(f"{given!r} is no {wanted} value for {value.name!r}") from error
    if declared.elem_type == dtypes.STRING and not all(isinstance(s, str) for s in array.flat):
        raise GraphoptError(f"{value.name!r} takes strings; put {given!r} in double quotes")
    if array.dtype.kind in "biu" and not np.array_equal(array, given):
        raise GraphoptError(f"{given!r} is no {wanted} value for {value.name!r}")
    if declared.HasField("shape") and array.size == 1:
        array = array.reshape((1,) * len(declared.shape.dim))
    _with_shape(value, array.shape)
    return array


def _keep_outputs(rewriter: Rewriter, names: Sequence[str]) -> None:
    model, graph = rewriter.model, rewriter.model.graph
    values = {value.name: value for value in graph.values()}
    for name in names:
        if name not in values:
            raise GraphoptError(f"there is no value {name!r} to make an output")
    # Training needs its bound outputs, and one step of it needs the next state.
    state = {f"{value.name}.next" for value in graph.inputs if value.default is not None}
    state.update(name for info in model.training for name in info.update_binding.values())
    kept = [value.name for value in graph.outputs if value.name in state]
    outputs = [values[name] for name in dict.fromkeys([*names, *kept])]
    if outputs == list(graph.outputs):
        return
    with rewriter.edit("pin_outputs", outputs[0]):
        fed = [value for value in graph.inputs if value.uses]
        rewriter.set_inputs(graph.sink, outputs)
    # An input that only the dropped outputs needed would still have to be fed.
    for value in [v for v in fed if not v.uses and v.default is None]:
        with rewriter.edit("drop_input", value):
            graph.inputs.remove(value)
