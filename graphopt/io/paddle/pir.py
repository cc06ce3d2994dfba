"""Reads the JSON of Paddle 3 as a program of the earlier kind, with a variable for each value."""

import json
import math
from typing import Any

from graphopt.errors import GraphoptError
from graphopt.io.paddle.pir_operators import IMPLIED, SIGNATURES
from graphopt.io.paddle.program import (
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
_NON_FINITE = {"INF": math.inf, "-INF": -math.inf, "NaN": math.nan}
_ABSENT = 0  # the id of an omitted input


def parse_pir(data: bytes) -> Program:
    try:
        document = json.loads(data)
    except ValueError as error:
        raise GraphoptError(f"the JSON is truncated or damaged: {error}") from error
    if document["base_code"]["magic"] != "pir":
        raise GraphoptError("not a Paddle program")
    reader = _Reader()
    operators = reader.operators(_only_block(document["program"]["regions"][0])["ops"])
    return Program(Block(operators), reader.variables, 3)


def _only_block(region: Json) -> Json:
    (block,) = region["blocks"]
    return dict(block)


def _kind(entry: Json) -> str:
    """Without the dialect's number in front."""
    return str(entry["#"]).rpartition(".")[2]


def _attribute(entry: Json) -> Any:
    if "VD" in entry:
        return _NON_FINITE[entry["VD"]]
    data = entry.get("D")
    if _kind(entry) == "a_dtype":
        return _CODES.get(data or "", -1)
    if _kind(entry) == "a_scalar":
        return data[1]  # type: ignore[index]
    return list(map(_attribute, data or ())) if _kind(entry) == "a_array" else data


class _Reader:
    def __init__(self) -> None:
        self.variables: dict[str, Variable] = {}
        self.names: dict[int, list[str]] = {_ABSENT: []}  # a value may be a list of tensors

    def operators(self, entries: list[Json]) -> list[Operator]:
        return [operator for entry in entries for operator in self._translate(entry)]

    def _translate(self, entry: Json) -> list[Operator]:
        if entry["#"] == "p":
            (name,) = self._define(entry["O"], entry["A"][3], exact=True)
            self.variables[name].persistable = True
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
        outputs = [self._define(each, kind) for each in entry["O"]]
        results = [name for names in outputs for name in names]
        if kind == "if":
            blocks = [self._block(_only_block(region), results) for region in entry["regions"]]
            return [Operator("if", {"Cond": given}, {}, {}, blocks)]
        if kind == "while":
            return self._loop(_only_block(entry["regions"][0]), given, results)
        return self._plain(entry, kind, inputs, outputs, attrs)

    def _plain(
        self, entry: Json, kind: str, inputs: list[list[str]], outputs: list[list[str]], attrs: Json
    ) -> list[Operator]:
        # These two take the tensor that they overwrite as an extra input.
        if kind == "assign_out":
            (source,) = inputs[0]
            return [assignment(source, name) for name in (*inputs[1], *outputs[0])]
        if kind == "assign_value":
            inputs = []
        if kind not in SIGNATURES:
            return [Operator(f"pd_op.{kind}", {}, {})]
        if kind == "full_int_array":
            attrs["shape"] = [len(attrs["value"])]
        op_type, input_slots, output_slots, renames = SIGNATURES[kind]
        if any(inputs[len(input_slots) :]):
            raise GraphoptError(f"{kind} has more inputs than are supported")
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

    def _loop(self, block: Json, given: list[str], results: list[str]) -> list[Operator]:
        """The results carry the state. The body copies them first, so its yields can't clash."""
        condition = self._fresh("condition")
        self.variables[condition] = Variable(condition, dtype=0)
        arguments = [name for each in block["args"] for name in self._define(each, "argument")]
        body = self._block(block, [condition, *results], tuple(arguments))
        body.operators[:0] = [assignment(*pair) for pair in zip(results, arguments, strict=True)]
        starts = [assignment(*pair) for pair in zip(given, [condition, *results], strict=True)]
        return [*starts, Operator("while", {"Condition": [condition]}, {}, {}, [body])]

    def _define(self, value: Json, stem: str, exact: bool = False) -> list[str]:
        declared = value.get("TT") or {"#": ""}
        types = declared["D"] if _kind(declared) == "t_vec" else [declared]
        names = []
        for each in [each for each in types if _kind(each).startswith("t_dtensor")]:
            name = stem if exact else self._fresh(stem)
            kind = DENSE if _kind(each) == "t_dtensor" else ARRAY
            code = _CODES.get(_kind(each["D"][0]).removeprefix("t_"), -1)
            self.variables[name] = Variable(name, kind, code, tuple(map(int, each["D"][1])))
            names.append(name)
        self.names[value.get("%", value.get("#"))] = names  # type: ignore[index]
        self.names[_ABSENT] = []
        return names

    def _fresh(self, stem: str) -> str:
        """Paddle has no colon in the names of its own."""
        return f"{stem}:{len(self.variables)}"
