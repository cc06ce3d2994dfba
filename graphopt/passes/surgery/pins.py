"""The user's pins: input shapes, input values and outputs."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphopt.errors import GraphoptError, unknown_name
from graphopt.ir import dtypes
from graphopt.ir.graph import Graph, Model, Value
from graphopt.ir.proto import ValueInfoProto
from graphopt.ir.rewriter import Rewriter
from graphopt.ir.tensor import Array, Tensor
from graphopt.ir.to_proto import info_of
from graphopt.options import Options
from graphopt.passes import Remarks

_WORTH_A_NOTE = 4096  # bytes; less is more likely a setting, such as a threshold


def apply_pins(rewriter: Rewriter, options: Options) -> None:
    graph = rewriter.model.graph
    for name, sizes in options.input_shapes.items():
        if name not in options.start_at or any(value.name == name for value in graph.inputs):
            pin_shape(rewriter, name, sizes)
    for name, given in options.input_values.items():
        value = tensor_input(graph, name)
        _pin_value(rewriter, value, Tensor.of(_as_array(value, given)))
    if options.constant_weights:
        if options.as_step or _has_changing_weights(rewriter.model):
            raise GraphoptError("--constant-weights does not suit a model that trains its weights")
        for value in list(graph.inputs):
            if value.default is not None:
                _pin_value(rewriter, value, value.default)
    if options.outputs:
        _keep_outputs(rewriter, options.outputs)


def remarks_on_pins(model: Model, options: Options) -> Remarks:
    listed = [value.default for value in model.graph.inputs if value.default is not None]
    size = sum(tensor.nbytes for tensor in listed)
    if size < _WORTH_A_NOTE or options.as_step or _has_changing_weights(model):
        return Remarks()
    return Remarks(
        notes=[
            f"the model lists weights as inputs ({len(listed):,}), so callers may override "
            "them, and they can't be folded or narrowed; --constant-weights makes them constants"
        ]
    )


def _has_changing_weights(model: Model) -> bool:
    """Whether it trains, or is one step of training."""
    outputs = {value.name for value in model.graph.outputs}
    return bool(model.training) or any(f"{v.name}.next" in outputs for v in model.graph.inputs)


def _pin_value(rewriter: Rewriter, value: Value, tensor: Tensor) -> None:
    with rewriter.edit("pin_value", value):
        value.hold(tensor)
        value.default = value.declared = None
        value.graph.inputs.remove(value)
        value.graph.initializers[value] = None


def pin_shape(rewriter: Rewriter, name: str, sizes: Sequence[int | str]) -> None:
    value = tensor_input(rewriter.model.graph, name)
    pinned = _with_shape(value, sizes)
    if pinned != value.declared:
        with rewriter.edit("pin_shape", value):
            value.declared = pinned


def tensor_input(graph: Graph, name: str) -> Value:
    inputs = {value.name: value for value in graph.inputs}
    if name not in inputs:
        raise unknown_name("input", name, inputs)
    if not declaration(inputs[name]).type.HasField("tensor_type"):
        raise GraphoptError(f"the input {name!r} is not a tensor, so it can't be pinned")
    return inputs[name]


def declaration(value: Value, is_output: bool = False) -> ValueInfoProto:
    """A copy, which may be changed."""
    info = ValueInfoProto()
    given = value.graph.declared_outputs.get(value.name) if is_output else value.declared
    info.CopyFrom(given or info_of(value))
    return info


def _with_shape(value: Value, sizes: Sequence[int | str]) -> ValueInfoProto:
    """A name or a negative number leaves that size as it is, open or fixed."""
    info = declaration(value)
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
            fault = f"is fixed at {dim.dim_value}, not {size}; a name, such as N, frees it"
            raise GraphoptError(f"axis {axis} of the input {value.name!r} {fault}")
        else:
            dim.dim_value = size
    return info


def _as_array(value: Value, given: Any) -> Array:
    declared = declaration(value).type.tensor_type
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
            raise unknown_name("value", name, values)
    # Training needs its bound outputs, and one step of it needs the next state.
    state = {f"{value.name}.next" for value in graph.inputs if value.default is not None}
    state.update(name for info in model.training for name in info.update_binding.values())
    kept = [value.name for value in graph.outputs if value.name in state]
    outputs = [values[name] for name in dict.fromkeys([*names, *kept])]
    # A Paddle program comes cut already, with all its feeds.
    fed = [value for value in graph.inputs if value.uses or model.from_paddle]
    if outputs != list(graph.outputs):
        with rewriter.edit("pin_outputs", outputs[0]):
            rewriter.set_inputs(graph.sink, outputs)
    drop_unused_inputs(rewriter, fed)


def drop_unused_inputs(rewriter: Rewriter, fed: Sequence[Value]) -> None:
    """An input that only the part that was cut off needed would still have to be fed."""
    for value in [v for v in fed if not v.uses and v.default is None]:
        with rewriter.edit("drop_input", value):
            value.graph.inputs.remove(value)
