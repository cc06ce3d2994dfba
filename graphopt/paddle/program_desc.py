"""Reads the protobuf programs of Paddle 1.x and 2.x."""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from graphopt.errors import GraphoptError
from graphopt.paddle.program import Block, Operator, Program, Reference, Variable

# The fields that we use, as `number name type`; a star marks a repeated one. Enums are read as
# integers and strings as bytes, so that protobuf drops and rejects nothing.
_SCHEMA = {
    "ProgramDesc": "1 blocks BlockDesc*, 4 version Version, 5 operator_versions bytes",
    "Version": "1 number int64",
    "BlockDesc": "3 vars VarDesc*, 4 ops OpDesc*",
    "VarDesc": "1 name bytes, 2 type VarType, 3 persistable bool",
    "VarType": "1 kind int32, 3 dense DenseDesc, 4 array DenseDesc",
    "DenseDesc": "1 tensor TensorDesc, 2 lod_level int32",
    "TensorDesc": "1 dtype int32, 2 dims int64*",
    "OpDesc": "1 inputs Slot*, 2 outputs Slot*, 3 type bytes, 4 attrs Attr*",
    "Slot": "1 name bytes, 2 variables bytes*",
    "Attr": "1 name bytes, 2 type int32, 3 int int32, 4 float float, 5 string bytes, "
    "6 ints int32*, 7 floats float*, 8 strings bytes*, 10 boolean bool, 11 booleans bool*, "
    "12 block int32, 13 long int64, 14 blocks int32*, 15 longs int64*, 16 doubles double*, "
    "17 var bytes, 18 vars bytes*, 19 double double, 20 scalar Scalar, 21 scalars Scalar*",
    "Scalar": "2 boolean bool, 3 integer int64, 4 double double",
}
# The field that holds an attribute's value, by the attribute's type.
_VALUE_FIELDS = (
    "int float string ints floats strings boolean booleans block long blocks longs doubles var "
    "vars double scalar scalars"
)
_VALUE_FIELD = dict(enumerate(_VALUE_FIELDS.split()))


def _message_classes() -> dict[str, Any]:
    field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="paddle.proto")
    for message_name, fields in _SCHEMA.items():
        message = file.message_type.add(name=message_name)
        for number, name, spelled in map(str.split, fields.split(",")):
            kind = spelled.rstrip("*")
            entry = message.field.add(name=name, number=int(number))
            entry.label = field.LABEL_OPTIONAL if kind == spelled else field.LABEL_REPEATED
            if kind in _SCHEMA:
                entry.type, entry.type_name = field.TYPE_MESSAGE, f".{kind}"
            else:
                entry.type = field.Type.Value(f"TYPE_{kind.upper()}")
    return message_factory.GetMessages([file], descriptor_pool.DescriptorPool())


MESSAGES = _message_classes()


def parse_program(data: bytes) -> Program:
    try:
        message = MESSAGES["ProgramDesc"].FromString(data)
        declared = [list(map(_variable, block.vars)) for block in message.blocks]
        operators = [list(map(_operator, block.ops)) for block in message.blocks]
    except (DecodeError, UnicodeDecodeError) as error:
        raise GraphoptError("not a Paddle program, or a truncated or damaged one") from error
    if not operators or not operators[0]:
        raise GraphoptError("no operators: the file is truncated, or not a Paddle program")
    owns = [frozenset(v.name for v in each if not v.persistable) for each in declared]
    variables = {variable.name: variable for each in reversed(declared) for variable in each}
    return Program(_nest(list(map(Block, operators, owns))), variables, _version(message))


def _version(message: Any) -> tuple[int, ...]:
    """It is 0 before 1.6 and in development builds. Operators have versions from 2.0 on."""
    if message.version.number > 0:
        return divmod(int(message.version.number) // 1000, 1000)
    return (2, 0) if message.HasField("operator_versions") else (1, 0)


def _nest(blocks: list[Block]) -> Block:
    """Hand each block to the operator that runs it. Returns the main one."""
    free = dict(enumerate(blocks))
    pending = [free.pop(0)]
    for block in pending:
        for operator in block.operators:
            index = operator.attrs.pop("sub_block", None)
            if index is None:
                continue
            if not isinstance(index, int) or index not in free:
                raise GraphoptError(f"{operator.type} runs a block that is missing or in use")
            operator.blocks.append(free.pop(index))
            pending += operator.blocks
    return pending[0]


def _variable(message: Any) -> Variable:
    declared = message.type
    dense = declared.array if declared.HasField("array") else declared.dense
    return Variable(
        message.name.decode(),
        declared.kind,
        dense.tensor.dtype,
        tuple(dense.tensor.dims),
        dense.lod_level,
        message.persistable,
    )


def _operator(message: Any) -> Operator:
    inputs, outputs = (
        {slot.name.decode(): _texts(slot.variables) for slot in slots if slot.variables}
        for slots in (message.inputs, message.outputs)
    )
    # The call stack holds the author's source code, in any encoding.
    attrs = {a.name.decode(): _attribute(a) for a in message.attrs if a.name != b"op_callstack"}
    return Operator(message.type.decode(), inputs, outputs, attrs)


def _attribute(message: Any) -> Any:
    field = _VALUE_FIELD.get(message.type)
    if field is None:
        raise GraphoptError(f"the attribute {message.name.decode()!r} has an unknown type")
    value = getattr(message, field)
    if field.startswith("var"):
        return Reference(tuple(_texts(value if field == "vars" else [value])))
    items = [_item(item) for item in (value if field.endswith("s") else [value])]
    return items if field.endswith("s") else items[0]


def _item(item: Any) -> Any:
    if isinstance(item, MESSAGES["Scalar"]):
        return next((value for _, value in item.ListFields()), None)
    return item.decode(errors="replace") if isinstance(item, bytes) else item


def _texts(names: Any) -> list[str]:
    return [name.decode() for name in names]
