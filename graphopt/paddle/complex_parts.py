"""Makes two real variables of each complex one, since ONNX computes with no complex numbers.

An operator that treats both parts alike is repeated. Any other becomes `complex <type>`, whose
slots list the real part and then the imaginary part.
"""

from dataclasses import replace

from graphopt.paddle.program import Operator, Program

_PART_TYPES = {23: 5, 24: 6}
_LINEAR = """
assign share_data reshape2 transpose2 squeeze2 unsqueeze2 flatten_contiguous_range concat split
stack unstack unbind slice strided_slice gather gather_nd index_select flip roll tile expand_v2
reduce_sum reduce_mean cumsum where frame overlap_add
"""
Slots = dict[str, list[str]]


def split_complex(program: Program) -> None:
    parts = {}
    for name, variable in list(program.variables.items()):
        if variable.dtype in _PART_TYPES and not variable.persistable:
            parts[name] = [f"{name}.real", f"{name}.imag"]
            for part in parts[name]:
                dtype = _PART_TYPES[variable.dtype]
                program.variables[part] = replace(variable, name=part, dtype=dtype)
    if not parts:
        return
    for block in [program.main, *(block for each in program.main.walk() for block in each.blocks)]:
        block.operators = [new for old in block.operators for new in _split(old, parts)]
        block.own |= {part for name in block.own for part in parts.get(name, ())}


def _split(operator: Operator, parts: Slots) -> list[Operator]:
    if operator.blocks or parts.keys().isdisjoint([*operator.reads(), *operator.writes()]):
        return [operator]

    def named(slots: Slots, which: slice) -> Slots:
        def names(name: str) -> list[str]:
            return parts[name][which] if name in parts else [name]

        return {
            slot: [part for name in each for part in names(name)] for slot, each in slots.items()
        }

    def taking(which: slice, kind: str = operator.type) -> Operator:
        inputs, outputs = named(operator.inputs, which), named(operator.outputs, which)
        return Operator(kind, inputs, outputs, operator.attrs)

    if operator.type in _LINEAR.split() and not parts.keys().isdisjoint(operator.reads()):
        return [taking(slice(0, 1)), taking(slice(1, 2))]
    if operator.type == "shape":
        return [taking(slice(0, 1))]
    return [taking(slice(0, 2), f"complex {operator.type}")]
