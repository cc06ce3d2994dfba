"""Reads the JSON of Paddle 3 as a program of the earlier kind, with a variable for each value."""

import json
import math
from itertools import chain
from typing import Any

from graphopt.errors import GraphoptError
from graphopt.paddle.pir_operators import IMPLIED, SIGNATURES
from graphopt.paddle.program import (
    ARRAY,
    DENSE,
    Block,
    Operator,
    Program,
    Reference,
    Variable,
    assignment,
)

Json = dict[str, Any]

# Paddle's number for each data type, and its names in types and in attributes.
_DTYPES = {
    0: "bool bool",
    1: "i16 int16",
    2: "i32 int32",
    3: "i64 int64",
    4: "f16 float16",
    5: "f32 float32",
    6: "f64 float64",
    20: "ui8 uint8",
    21: "i8 int8",
    22: "bf16 bfloat16",
    23: "c64 complex64",
    24: "c128 complex128",
}
_CODES = {name: code for code, names in _DTYPES.items() for name in names.split()}
_KINDS = {"t_dtensor": DENSE, "t_dense_tensor_array": ARRAY}
_NON_FINITE = {"INF": math.inf, "-INF": -math.inf, "NaN": math.nan}
_ABSENT = 0  # the id of an omitted input
# The input that an in-place variant overwrites with its first output, where that is not the first.
_OVERWRITTEN = {"assign_out": 1, "array_write": None, "batch_norm": None, "rnn": None}


def parse_pir(data: bytes) -> Program:
    try:
        document = json.loads(data)
    except ValueError as error:
        raise GraphoptError(f"the JSON is truncated or damaged: {error}") from error
    if document["base_code"]["magic"] != "pir":
        raise GraphoptError("not a Paddle program")
    reader = _Reader()
    operators = reader.operators(_only_block(document["program"]["regions"][0])["ops"])
    return Program(Block(operators), reader.variables, (3, 0))


def _only_block(region: Json) -> Json:
    (block,) = region["blocks"]
    return dict(block)


def _kind(entry: Json) -> str:
    """Without the dialect's number in front."""
    return str(entry["#"]).rpartition(".")[2]


def _id(value: Json) -> Any:
    """The argument of a block has its id under another key."""
    return value.get("%", value.get("#"))


def _attribute(entry: Json) -> Any:
    if "VD" in entry:
        return _NON_FINITE[entry["VD"]]
    data = entry.get("D")
    if _kind(entry) == "a_dtype":
        return _CODES.get(data or "", -1)
    if _kind(entry) == "a_scalar":
        return data[1]  # type: ignore[index]
    return list(map(_attribute, data or ())) if _kind(entry) == "a_array" else data


def _only_fills(block: Block) -> bool:
    """A conditional of Paddle 2 has one side, and is translated with placeholders for the other."""
    return all(name in block.own for operator in block.walk() for name in operator.reads())


class _Reader:
    def __init__(self) -> None:
        self.variables: dict[str, Variable] = {}
        self.names: dict[int, list[str]] = {_ABSENT: []}  # a value may be a list of tensors
        self.storage: dict[str, list[str]] = {}  # the variables that are one tensor

    def operators(self, entries: list[Json]) -> list[Operator]:
        return [operator for entry in entries for operator in self._translate(entry)]

    def _translate(self, entry: Json) -> list[Operator]:
        if entry["#"] == "p":
            (name,) = self._define(entry["O"], entry["A"][3], exact=True)
            # The state of a recurrent layer's dropout is a parameter that is not saved.
            is_saved = entry.get("OA") or ["__non_persistable" not in name]
            self.variables[name].persistable = bool(is_saved[0])
            return []
        # A trailing underscore marks the variant that works in place.
        kind = _kind(entry).removesuffix("_")
        attrs = {each["N"]: _attribute(each["AT"]) for each in entry.get("A", ())}
        inputs = [self.names[each["%"]] for each in entry.get("I", ())]
        given = [name for names in inputs for name in names]
        if kind in ("data", "feed"):
            (name,) = self._define(entry["O"][0], attrs["name"], exact=True)
            return [Operator("feed", {}, {"Out": [name]}, {"col": 0})]
        if kind == "fetch":
            (name,) = self._define(entry["O"][0], attrs["name"], exact=True)
            (source,) = given
            self.variables[name].shape = self.variables[source].shape
            return [assignment(source, name), Operator("fetch", {"X": [name]}, {}, attrs)]
        if entry["#"] in ("0.combine", "0.split", "0.slice"):
            parts = [[name] for name in given[attrs.get("index", 0) :]]
            for output, names in zip(
                entry["O"], [given] if kind == "combine" else parts, strict=False
            ):
                self.names[output["%"]] = names
            return []
        if kind == "while":
            return self._loop(entry, given)
        outputs = [self._define(each, kind) for each in entry["O"]]
        if kind == "if":
            results = [name for names in outputs for name in names]
            blocks = [self._block(_only_block(region), results) for region in entry["regions"]]
            if attrs.get("fake_false_branch") and _only_fills(blocks[1]):
                blocks[1] = Block()
            return [Operator("if", {"Cond": given}, {}, {}, blocks)]
        operators = self._plain(entry, kind, inputs, outputs, attrs)
        place = _OVERWRITTEN.get(kind, 0) if _kind(entry).endswith("_") else None
        if place is not None and inputs[place:] and outputs:
            for target, result in zip(inputs[place], outputs[0], strict=False):
                operators += self._overwrite(target, result)
        return operators

    def _overwrite(self, target: str, result: str) -> list[Operator]:
        """Whoever reads the target later, as the next pass of a loop does, sees the result."""
        sharing = self.storage[result] = self.storage.setdefault(target, [target])
        sharing.append(result)
        return [assignment(result, name) for name in sharing[:-1]]

    def _plain(
        self, entry: Json, kind: str, inputs: list[list[str]], outputs: list[list[str]], attrs: Json
    ) -> list[Operator]:
        # These two take the tensor that they overwrite as an extra input.
        if kind == "assign_out":
            return [assignment(*inputs[0], *outputs[0])]
        if kind == "assign_value":
            inputs = []
        if kind == "select_input":
            inputs = [inputs[0], list(chain(*inputs[1:]))]
        if kind not in SIGNATURES or any(inputs[len(SIGNATURES[kind].inputs) :]):
            label = f"pd_op.{kind}" + f" with {len(inputs)} inputs" * (kind in SIGNATURES)
            return [Operator(label, {"X": list(chain(*inputs))}, {"Out": list(chain(*outputs))})]
        if kind == "full_int_array":
            attrs["shape"] = [len(attrs["value"])]
        op_type, input_slots, output_slots, renames = SIGNATURES[kind]
        attrs = {renames.get(name, name): value for name, value in attrs.items()}
        given = {slot: names for slot, names in zip(input_slots, inputs, strict=False) if names}
        for slot in [slot for slot in given if slot.startswith("@")]:
            attrs[slot[1:]] = Reference(tuple(given.pop(slot)))
        if "Array" in given:
            outputs[0] = self.names[entry["O"][0]["%"]] = given.pop("Array")
        made = {slot: names for slot, names in zip(output_slots, outputs, strict=False) if names}
        return [Operator(op_type, given, made, attrs | IMPLIED.get(kind, {}))]

    def _block(self, block: Json, targets: list[str], own: tuple[str, ...] = ()) -> Block:
        """What it yields is assigned to `targets`."""
        entries, before = list(block["ops"]), len(self.variables)
        last = entries.pop() if entries and _kind(entries[-1]) == "yield" else {"I": []}
        operators = self.operators(entries)
        sources = [name for each in last["I"] for name in self.names[each["%"]]]
        operators += [assignment(*pair) for pair in zip(sources, targets, strict=True)]
        return Block(operators, frozenset([*own, *list(self.variables)[before:]]))

    def _loop(self, entry: Json, given: list[str]) -> list[Operator]:
        """The results carry the state. The body copies them first, so its yields can't clash."""
        block, condition = _only_block(entry["regions"][0]), self._fresh("condition")
        self.variables[condition] = Variable(condition, dtype=0)
        results = self._carriers(entry["O"], given[1:], "while")
        arguments = self._carriers(block["args"], given[1:], "argument")
        body = self._block(block, [condition, *results], tuple(set(arguments) - set(given)))
        body.operators[:0] = [assignment(*pair) for pair in zip(results, arguments, strict=True)]
        starts = [assignment(*pair) for pair in zip(given, [condition, *results], strict=True)]
        return [*starts, Operator("while", {"Condition": [condition]}, {}, {}, [body])]

    def _carriers(self, values: list[Json], starts: list[str], stem: str) -> list[str]:
        """A loop changes an array in place, so that keeps its variable."""
        for value, start in zip(values, starts, strict=True):
            if self.variables[start].kind == ARRAY:
                self.names[_id(value)] = [start]
            else:
                self._define(value, stem)
        return [name for value in values for name in self.names[_id(value)]]

    def _define(self, value: Json, stem: str, exact: bool = False) -> list[str]:
        declared = value.get("TT") or {"#": ""}
        types = declared["D"] if _kind(declared) == "t_vec" else [declared]
        names = []
        for each in [each for each in types if _kind(each) in _KINDS]:
            name, kind = stem if exact else self._fresh(stem), _KINDS[_kind(each)]
            code = _CODES.get(_kind(each["D"][0]).removeprefix("t_"), -1)
            self.variables[name] = Variable(name, kind, code, tuple(map(int, each["D"][1])))
            names.append(name)
        self.names[_id(value)] = names
        self.names[_ABSENT] = []
        return names

    def _fresh(self, stem: str) -> str:
        """Paddle has no colon in the names of its own."""
        return f"{stem}:{len(self.variables)}"
