"""Calls the converter of each operator, and binds what it gives to the operator's outputs."""

from collections.abc import Mapping, Sequence

from graphopt.errors import GraphoptError, about
from graphopt.ir.graph import Model, Value
from graphopt.paddle.bindings import Binding, Dense
from graphopt.paddle.call import Call, Entry, MissingLevels, Output, Result
from graphopt.paddle.program import MALFORMED, Operator, Program
from graphopt.paddle.state import Forward, State

_NO_VARIABLE = "@EMPTY@"


class Converter(State):
    def __init__(self, program: Program, model: Model, table: Mapping[str, Entry]) -> None:
        super().__init__(program, model)
        self.table = table
        self.missing: MissingLevels | None = None
        self.current: Operator | None = None  # after an error, the one that was refused

    def run(self, operators: Sequence[Operator]) -> None:
        for operator in operators:
            label = next((f" that writes {name!r}" for name in operator.writes()), "")
            self.current = operator
            with about(f"the {operator.type}{label}"):
                try:
                    self._convert(operator, self.table[operator.type])
                except MissingLevels as error:
                    self.missing = error
                    raise
                except MALFORMED as error:
                    raise GraphoptError(
                        "its inputs, outputs or attributes are malformed"
                    ) from error

    def _convert(self, operator: Operator, entry: Entry) -> None:
        call, first = Call(operator, self), len(self.build.nodes)
        outputs = {}
        for slot, output in _by_slot(entry.convert(call, self.build), entry.out).items():
            names = operator.outputs.get(slot, [])
            lod = entry.lod if slot == entry.out else None
            made = [_as_binding(each, call, lod) for each in _as_list(output)] if names else []
            outputs[slot] = [
                each if name == _NO_VARIABLE else self.write(name, each)
                for name, each in zip(names, made, strict=True)
            ]
        call.require_all_read()
        nodes = [node for node in self.build.nodes[first:] if node.graph is self.build.graph]
        # A branch that is never taken may be impossible.
        if self.build.graph is self.model.graph and any(node.suspect for node in nodes):
            raise GraphoptError("the shapes of its inputs don't fit each other or its attributes")
        if self.trains:
            forward = Forward(call.taken, outputs, nodes)
            for name in operator.writes():
                self.forwards.setdefault((operator.type, name), []).append(forward)


def _by_slot(result: Result, main: str) -> Mapping[str, Output]:
    if isinstance(result, Mapping):
        return result
    return {} if result is None else {main: result}


def _as_list(output: Output) -> Sequence[Value | Binding]:
    return output if isinstance(output, Sequence) else [output]


def _as_binding(output: Value | Binding, call: Call, lod: str | None) -> Binding:
    if not isinstance(output, Value):
        return output
    return Dense(output) if lod is None else call.with_lod(output, lod)
