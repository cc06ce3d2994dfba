"""Finds the float16 nodes that are to blame for an output that is too far off."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

import numpy as np

from graphopt.ir import dtypes
from graphopt.ir.graph import Node, Value
from graphopt.ir.needs import needed_nodes
from graphopt.ir.shapes import Analysis
from graphopt.ir.tensor import Array
from graphopt.runtimes import Refused, Values
from graphopt.verification.comparing.distance import distance
from graphopt.verification.comparing.excerpts import Excerpt
from graphopt.verification.comparing.interior import Comparison
from graphopt.verification.policy import HALF_SUFFIX

_SUFFIX = re.compile(rf"{HALF_SUFFIX}(_\d+)?$")
_STEPS = ("Floor", "Ceil", "Round", "Sign", "Hardmax")


def nodes_at_fault(comparison: Comparison, failed: bool) -> tuple[tuple[str, ...], ...]:
    """By the name of their first output before the conversion, in rings around the faults.

    A step flips under any rounding, so it counts as a fault only if verification `failed`.
    """
    drifted, model = comparison.drifted, comparison.program.model
    if not drifted:
        return ()
    model.sort()
    Analysis(model).run()
    case = max(drifted, key=lambda key: drifted[key].error)[0]
    outputs = [value for value in model.graph.outputs if (case, value.name) in drifted]
    needed = needed_nodes(outputs)
    values = [v for node in model.graph.nodes if node in needed for v in node.outputs]
    known = comparison.translation(case.feeds | case.values)
    wanted = _counterparts(values, known)
    with suppress(Refused), np.errstate(over="ignore"):
        origins = _origins(comparison, known, wanted)
        origins = [value for value in origins if failed or not _is_step(value)]
        halves = (value for value in origins if value.dtype == dtypes.FLOAT16)
        unfit = [v for v in halves if _differ(wanted[v], wanted[v].astype(np.float16), comparison)]
        return tuple(_rings(origins, unfit))
    return ()


def _counterparts(values: list[Value], known: Values) -> dict[Value, Array]:
    found = {v: known.get(v.name, known.get(_SUFFIX.sub("", v.name))) for v in values}
    return {
        v: a for v, a in found.items() if isinstance(a, np.ndarray) and v.dtype in dtypes.NATIVE
    }


def _differ(want: Array, got: Array, comparison: Comparison) -> bool:
    return distance(want, got.astype(want.dtype), comparison.tolerance).wrong > 0


def _origins(comparison: Comparison, known: Values, wanted: dict[Value, Array]) -> list[Value]:
    """Those that are wrong even if each earlier wrong one is replaced by the original's."""

    def wrong(among: list[Value], cuts: list[Value]) -> list[Value]:
        names, types = [v.name for v in among], {v.name: v.dtype for v in cuts}
        excerpt = Excerpt(comparison.program, comparison.runtime, names, types, {})
        given = {v.name: wanted[v].astype(dtypes.NATIVE[v.dtype]) for v in cuts}
        got = excerpt.run(known | given, comparison.policy.timeout)
        return [value for value in among if _differ(wanted[value], got[value.name], comparison)]

    suspects = wrong(list(wanted), []) if wanted else []
    return suspects and wrong(suspects, suspects)


def _is_step(value: Value) -> bool:
    return value.dtype not in dtypes.FLOATS or value.made_by(*_STEPS) is not None


def _rings(origins: list[Value], unfit: list[Value]) -> Iterator[tuple[str, ...]]:
    """First the nodes that make a wrong value or read an unfit one, then what came before."""
    seen: set[Node] = set()
    ring = _nearest_makers(origins, seen)
    readers = [node for value in unfit for node in value.uses if _is_half(node)]
    while ring or readers:
        firsts = (next(v for v in node.outputs if v.name) for node in (*ring, *readers))
        yield tuple(dict.fromkeys(map(_name_before, firsts)))
        ring, readers = _nearest_makers((v for node in ring for v in node.inputs), seen), []


def _nearest_makers(values: Iterable[Value], seen: set[Node]) -> list[Node]:
    pending, found = list(values), []
    for value in pending:
        node = value.producer
        if node is not None and node not in seen:
            seen.add(node)
            if _is_half(node):
                found.append(node)
            else:
                pending += [*node.inputs, *(v for body in node.subgraphs for v in body.outputs)]
    return found


def _is_half(node: Node) -> bool:
    computes = node.op not in ("Cast", "Identity") and not node.is_sink and not node.subgraphs
    return computes and any(value.dtype == dtypes.FLOAT16 for value in node.inputs)


def _name_before(value: Value) -> str:
    """The name is on the far side of the Identities that round the value."""
    while not _SUFFIX.search(value.name) and value.dtype == dtypes.FLOAT16:
        user = value.only_user
        if user is None or user.op != "Identity":
            break
        value = user.output
    return _SUFFIX.sub("", value.name)
