"""All that is known of an operator: its schema in onnx, joined with our facts and shape rules."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from graphopt.ir import facts
from graphopt.ir.facts import Trait
from graphopt.ir.shapes import SHAPE_RULES
from graphopt.runtimes.onnxruntime import installed_kernels

if TYPE_CHECKING:
    from onnx.defs import OpSchema

# Integer attributes that name an element type.
DTYPE_ATTRIBUTES = frozenset(
    {"to", "dtype", "stash_type", "output_dtype", "output_datatype", "output_type"}
    | {"precision", "softmax_precision"}
)

# A schema calls these inputs tensors, and only its prose says more.
_SCALAR_INPUTS = (
    "axis k K start limit delta min max constant_value depth position count ratio training_mode "
    "dft_length frame_step frame_length num_mel_bins sample_rate lower_edge_hertz upper_edge_hertz "
    "max_output_boxes_per_class iou_threshold score_threshold If.cond Loop.M Loop.cond "
    "BlackmanWindow.size HammingWindow.size HannWindow.size Momentum.R Adagrad.R Adam.R T"
)
_INTEGER_ARRAY_INPUTS = (
    "axes starts ends steps pads shape split repeats sizes output_shape image_shape block_shape "
    "ConstantOfShape.input AffineGrid.size"
)
_NOT_SCALAR = ("Attention", "FlexAttention")  # whose K is the keys
_ATTRIBUTE_FORMS = {"INT": "scalar", "FLOAT": "scalar", "INTS": "integer array"}
_RENAMED = {("Pad", "constant_value"): "value", ("TopK", "K"): "k"}  # as inputs, and as attributes


@dataclass(frozen=True)
class Argument:
    name: str
    role: str  # input, attribute or output
    form: str  # tensor, scalar, integer array, dtype, or another type of attribute
    optional: bool
    variadic: bool = False
    mutable_since: int | None = None  # an attribute before this opset, and an input from it on
    no_need_buffer: bool = False


@dataclass(frozen=True)
class Operator:
    name: str  # as Node.op spells it
    since: int
    arguments: tuple[Argument, ...]
    base: bool  # has a shape rule, and onnxruntime has a kernel for it
    composite: bool  # has a decomposition
    own_shape_rule: bool  # a symbolic one; the others get their shapes from onnx
    traits: Trait

    @property
    def only_composite(self) -> bool:
        return self.composite and not self.base


def operators(opset: int | None = None) -> dict[str, Operator]:
    """By name, each as it is in `opset`, or in its latest version. This imports onnxruntime."""
    from onnx import defs

    kernels = installed_kernels()
    found = {}
    for schema in sorted(defs.get_all_schemas_with_history(), key=lambda s: s.since_version):
        if opset is None or schema.domain or schema.since_version <= opset:
            name = f"{schema.domain}.{schema.name}".removeprefix(".")
            found[name] = _operator(name, schema, (schema.domain, schema.name) in kernels)
    return dict(sorted(found.items()))


def _operator(name: str, schema: "OpSchema", has_kernel: bool) -> Operator:
    arguments = [
        *(_input(name, schema, place) for place in range(len(schema.inputs))),
        *(_attribute(name, given) for _, given in sorted(schema.attributes.items())),
        *(Argument(given.name, "output", "tensor", *_arity(given)) for given in schema.outputs),
    ]
    has_shapes = name in SHAPE_RULES or schema.has_type_and_shape_inference_function
    composite = schema.has_function or schema.has_context_dependent_function  # type: ignore[attr-defined]
    return Operator(
        name,
        schema.since_version,
        tuple(arguments),
        base=has_kernel and has_shapes,
        composite=composite,
        own_shape_rule=name in SHAPE_RULES,
        traits=facts.traits(name),
    )


def _input(op: str, schema: "OpSchema", place: int) -> Argument:
    given = schema.inputs[place]
    spellings = {given.name, f"{schema.name}.{given.name}"}
    form = "tensor"
    if spellings.intersection(_INTEGER_ARRAY_INPUTS.split()):
        form = "integer array"
    elif spellings.intersection(_SCALAR_INPUTS.split()) and schema.name not in _NOT_SCALAR:
        form = "scalar"
    since = _mutable_since(op, _RENAMED.get((op, given.name), given.name))
    unread = facts.NO_NEED_BUFFER.get(op) == place
    return Argument(given.name, "input", form, *_arity(given), since, unread)


def _attribute(op: str, given: "OpSchema.Attribute") -> Argument:
    kind = str(given.type).rpartition(".")[2]
    names_type = kind == "INT" and given.name in DTYPE_ATTRIBUTES
    form = "dtype" if names_type else _ATTRIBUTE_FORMS.get(kind, kind.lower().replace("_", " "))
    since = _mutable_since(op, given.name)
    return Argument(given.name, "attribute", form, not given.required, mutable_since=since)


def _arity(given: "OpSchema.FormalParameter") -> tuple[bool, bool]:
    """Whether it is optional, and whether it is variadic."""
    options = type(given.option)
    return given.option == options.Optional, given.option == options.Variadic


def _mutable_since(op: str, name: str) -> int | None:
    from onnx import defs

    since, places = facts.MUTABLE.get(op, (0, {}))
    # Some of these, such as the steps of Slice, were inputs from their start.
    return since if name in places and name in defs.get_schema(op, since - 1).attributes else None
