"""Whether two models take and give the same things, and how the one's values map to the other's."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from graphopt.errors import GraphoptError
from graphopt.ir import dtypes
from graphopt.ir.graph import Graph, Model
from graphopt.ir.proto import ModelProto, TypeProto
from graphopt.measure.protos import defaulted
from graphopt.metadata.formats import renamed_variables
from graphopt.runtimes import Values
from graphopt.verification.comparing.padding import IgnoredPadding
from graphopt.verification.policy import Policy
from graphopt.verification.running.programs import NEXT, Program
from graphopt.verification.task import CannotVerify, Mismatch

Move = tuple[str, tuple[int, ...]]  # a value's name in the candidate, and its permutation

_DISPLACED = "#displaced"  # a value whose name the user has given to another


class Translation:
    """Puts values of the original in the candidate's names, layouts and types."""

    def __init__(self, original: ModelProto, candidate: ModelProto, policy: Policy) -> None:
        self.moves: dict[str, Move] = {}
        for name, (old, new) in policy.layouts.items():
            self.moves[name] = name, tuple(map(old.upper().index, new.upper()))
        before, after = _renamed(original), _renamed(candidate)
        for was in before.keys() | after.keys():
            old_name, old_perm = before.get(was, (was, ()))
            name, perm = after.get(was, (was, ()))
            if name != old_name:
                back = np.argsort(old_perm) if old_perm else np.arange(len(perm))
                move = tuple(back[list(perm)].tolist() if perm else back.tolist())
                self.moves |= {old_name + end: (name + end, move) for end in ("", NEXT)}
        self.raw_inputs = policy.raw_inputs
        for name in set(policy.renames.values()) - policy.renames.keys():
            self.moves[name] = name + _DISPLACED, ()
        for name, new_name in policy.renames.items():
            self.moves[name] = new_name, self.moves.get(name, (name, ()))[1]
        mask = policy.ignored_padding
        self.padding = IgnoredPadding(candidate.graph, mask and self.name(mask))

    def name(self, name: str) -> str:
        return self.moves[name][0] if name in self.moves else name

    def __call__(self, values: Mapping[str, Any]) -> Values:
        raw = {n: how.raw(values[n]) for n, how in self.raw_inputs.items() if n in values}
        given = {**values, **raw}
        moved = {name: value for name, value in given.items() if name not in self.moves}
        for name in self.moves.keys() & values.keys():
            (new, perm), array = self.moves[name], given[name]
            moved[new] = array.transpose(perm).copy() if perm and array.ndim == len(perm) else array
        return moved


def _renamed(proto: ModelProto) -> dict[str, Move]:
    try:
        entries = renamed_variables(Model(Graph(""), proto))  # it reads the metadata alone
        return {each["was"]: (each["name"], tuple(each["perm"])) for each in entries}
    except GraphoptError as error:
        raise CannotVerify(str(error)) from error


def require_same_interface(
    original: Program, candidate: Program, translation: Translation, policy: Policy
) -> None:
    """Up to the changes that the user asked for."""
    ours, theirs = original.proto.graph, candidate.proto.graph
    kept = [value for value in ours.input if value.name not in policy.pinned_values]
    before = {translation.name(value.name): value.type for value in kept}
    after = {value.name: value.type for value in theirs.input}
    for name in defaulted(ours).difference(after) if policy.pins_defaults else ():
        before.pop(name, None)
    for name in map(translation.name, policy.starts):
        if name not in before and after.pop(name, None) is None:
            raise Mismatch(f"the inputs lack {name!r}")
    if policy.kept_outputs or policy.starts:
        before = {name: kind for name, kind in before.items() if name in after}
    _require_names("inputs", list(before), list(after))
    optional = {translation.name(name) for name in defaulted(ours)} - defaulted(theirs)
    moved = {name for name, perm in translation.moves.values() if perm}
    resized = moved.union(map(translation.name, policy.pinned_shapes))
    types = {translation.name(name): raw.dtype for name, raw in policy.raw_inputs.items()}
    for name, kind in before.items():
        sized = name not in resized
        old, new = (
            _spelled(kind, sized, types.get(name, dtypes.UNKNOWN)),
            _spelled(after[name], sized),
        )
        if old != new:
            raise Mismatch(f"the input {name!r} is {new}, not {old}")
        if name in optional:
            raise Mismatch(f"the input {name!r} has lost its default")
    if not policy.kept_outputs:
        _require_names("outputs", list(map(translation.name, original.outputs)), candidate.outputs)


def _require_names(what: str, before: list[str], after: list[str]) -> None:
    for names, others, fault in ((before, set(after), "lack"), (after, set(before), "also have")):
        odd = [repr(name) for name in names if name not in others]
        if odd:
            raise Mismatch(f"the {what} {fault} {', '.join(odd[:5])}{' ...' * (len(odd) > 5)}")
    if before != after:
        raise Mismatch(f"the {what} are in another order")


def _spelled(kind: TypeProto, sized: bool, dtype: int = dtypes.UNKNOWN) -> str:
    if not kind.HasField("tensor_type"):
        return str(kind.WhichOneof("value")).removesuffix("_type")
    tensor = kind.tensor_type
    element = dtypes.name(dtype or tensor.elem_type)
    if not sized or not tensor.HasField("shape"):
        return element
    fixed = [dim.dim_value if dim.HasField("dim_value") else -1 for dim in tensor.shape.dim]
    return f"{element}[{','.join(str(n) if n >= 0 else '?' for n in fixed)}]"
