"""The operators that the user forbids, however their names are spelled."""

import re
from collections.abc import Iterator, Sequence
from difflib import get_close_matches

from graphopt.ir.graph import Node
from graphopt.review.findings import Fault, and_others
from graphopt.review.loading import Subject
from graphopt.runtimes.onnxruntime import installed_kernels

_DEFAULT_DOMAIN = ("", "onnx", "ai.onnx")

_Name = tuple[str | None, str]  # a domain, or None for any, and an operator; in lower case


class Forbidden:
    def __init__(self, given: Sequence[str]) -> None:
        typed = (name for text in given for name in re.split(r"[,;\s]+", text) if name)
        self._names = {_parse(name): name for name in typed}
        self._met: set[_Name] = set()

    def faults(self, subject: Subject) -> Iterator[Fault]:
        found: dict[str, list[Node]] = {}
        for node in subject.nodes() if self._names else ():
            if matches := self._names.keys() & _spellings(node.domain, node.op_type):
                self._met |= matches
                found.setdefault(node.op, []).append(node)
        for op, nodes in found.items():
            where = f"{nodes[0].label!r}{and_others(len(nodes), 'node')}"
            message = f"the forbidden operator {op} is at {where}"
            yield Fault("forbidden-op", nodes[0].label, message)

    def doubts(self) -> Iterator[str]:
        """About names that neither onnx, onnxruntime nor any model so far has, such as typos."""
        unknown = [name for name in self._names if name not in self._met]
        known: dict[_Name, str] = {}
        for list_operators in (_standard_operators, installed_kernels):  # the slower one last
            for domain, op in list_operators() if unknown else ():
                known |= dict.fromkeys(_spellings(domain, op), f"{domain}.{op}".lstrip("."))
            unknown = [name for name in unknown if name not in known]
        plain = {op: spelled for (domain, op), spelled in known.items() if domain is None}
        for name in unknown:
            close = get_close_matches(name[1], plain, 1)
            hint = f"; did you mean {plain[close[0]]}?" if close else ""
            yield f"the forbidden operator {self._names[name]!r} is not a known one{hint}"


def _parse(name: str) -> _Name:
    """`Relu`, `ai.onnx.Relu`, or `onnx::Relu` as PyTorch prints it."""
    match = re.fullmatch(r"(.*?)[.:/]+([^.:/]+)", name.casefold())
    if match is None:
        return None, name.casefold()
    return "" if match[1] in _DEFAULT_DOMAIN else match[1], match[2]


def _spellings(domain: str, op: str) -> set[_Name]:
    return {(None, op.casefold()), _parse(f"{domain}.{op}"), _parse(op)}


def _standard_operators() -> set[tuple[str, str]]:
    from onnx import defs

    return {(schema.domain, schema.name) for schema in defs.get_all_schemas_with_history()}
