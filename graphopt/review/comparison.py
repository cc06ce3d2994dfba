"""What differs between two models, once their parts are paired."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from graphopt.errors import guarded
from graphopt.ir import dtypes
from graphopt.ir.graph import Graph, Value
from graphopt.ir.tensor import Tensor
from graphopt.review import matching, spelling
from graphopt.review.loading import Subject, load_whole
from graphopt.review.matching import Side, Vertex
from graphopt.sources import Source, diagnose, name_of

KINDS = ("interface", "opset", "metadata", "node", "weight")
_LISTED = ("node", "weight")  # the roles that get a line when they are added or removed
_BLOCK = 1 << 20  # elements compared at once


@dataclass(frozen=True)
class Change:
    kind: str  # one of KINDS
    name: str
    before: str | None  # None if it was added
    after: str | None  # None if it was removed
    detail: str = ""  # such as the size of a weight's change


def diff(a: Source, b: Source) -> list[Change]:
    """The changes from model `a` to model `b`, each a path or a ModelProto.

    The list is empty if only interior names and the order of nodes and weights differ.
    Raises GraphoptError on bad input.
    """
    old, new = _side(a), _side(b)
    with guarded(f"{name_of(a)} and {name_of(b)}", lambda: diagnose(a) or diagnose(b)):
        matching.match(old, new)
        changes = [*_header(old.subject, new.subject), *_interfaces(old, new), *_bodies(old, new)]
    return sorted(changes, key=lambda change: KINDS.index(change.kind))


def _side(source: Source) -> Side:
    with guarded(name_of(source), lambda: diagnose(source)):
        return Side(load_whole(source))


def _header(old: Subject, new: Subject) -> Iterator[Change]:
    before, after = spelling.header(old.model), spelling.header(new.model)
    for label in before | after:
        if before.get(label) != after.get(label):
            kind = "opset" if label.startswith(("opset", "ir_version")) else "metadata"
            texts = (
                f"{label}: {facts[label]}" if label in facts else None for facts in (before, after)
            )
            yield Change(kind, label, next(texts), next(texts))


def _interfaces(old: Side, new: Side) -> Iterator[Change]:
    for title in old.subject.roots | new.subject.roots:
        a, b = old.subject.roots.get(title), new.subject.roots.get(title)
        if a is None or b is None:
            yield Change("interface", title, title if a else None, title if b else None)
            continue
        yield from _ports(old, new, title, "input")
        yield from _ports(old, new, title, "output")


def _ports(old: Side, new: Side, title: str, role: str) -> Iterator[Change]:
    a, b = old.subject.roots[title], new.subject.roots[title]
    olds, news = (graph.inputs if role == "input" else graph.outputs for graph in (a, b))
    label = role if title == "graph" else f"{title} {role}"
    named = matching.has_named_ports(title)
    pairs = matching.pair_ports(title, olds, news)
    for mine, theirs in pairs:
        before, after = _port(old, a, label, mine), _port(new, b, label, theirs)
        if mine is None or theirs is None or (named and before != after):
            yield Change("interface", next(v.name for v in (theirs, mine) if v), before, after)
        elif not _same_source(old.origin[mine], new.origin[theirs]):
            yield Change("interface", mine.name, before, after, "comes from another node")
        if (
            role == "input"
            and mine
            and theirs
            and old.subject.data(mine)
            and new.subject.data(theirs)
        ):
            yield from _weight(old.subject, mine, new.subject, theirs)
    kept = {mine: theirs for mine, theirs in pairs if mine and theirs}
    arrived = set(kept.values())
    if [kept[value] for value in olds if value in kept] != [v for v in news if v in arrived]:
        orders = (f"{label}s: {', '.join(v.name for v in values)}" for values in (olds, news))
        yield Change("interface", f"{label}s", next(orders), next(orders), "another order")


def _port(side: Side, graph: Graph, label: str, value: Value | None) -> str | None:
    if value is None:
        return None
    if label.endswith("output"):
        return f"{label} {value.name}: {spelling.output_type(graph, value)}"
    default = ", with a default" if side.subject.data(value) else ""
    return f"{label} {value.name}: {spelling.input_type(value)}{default}"


def _bodies(old: Side, new: Side) -> Iterator[Change]:
    for vertex in old.vertices:
        mate = vertex.mate
        if mate is None:
            yield from _alone(vertex, old, removed=True)
        elif isinstance(vertex.item, Value) and isinstance(mate.item, Value):
            if vertex.role == "weight":
                yield from _weight(old.subject, vertex.item, new.subject, mate.item)
        elif (detail := _node_difference(vertex, mate, old, new)) is not None:
            yield Change("node", _name(mate), _line(vertex, old), _line(mate, new), detail)
    for vertex in new.unpaired():
        yield from _alone(vertex, new, removed=False)


def _alone(vertex: Vertex, side: Side, removed: bool) -> Iterator[Change]:
    if vertex.role in _LISTED:
        line = _line(vertex, side)
        before, after = (line, None) if removed else (None, line)
        yield Change(vertex.role, _name(vertex), before, after)


def _node_difference(a: Vertex, b: Vertex, old: Side, new: Side) -> str | None:
    """None if there is none; else what the two lines don't show themselves."""
    if a.label != b.label:
        return ""
    if len(a.sources) != len(b.sources) or not all(map(_same_source, a.sources, b.sources)):
        return "other inputs" if a.role == "node" else "other outputs"
    if old.ends[a.item.graph].mate is not new.ends[b.item.graph]:
        return "moved to another graph"
    if a.role == "end" and a.users and len(a.item.graph.inputs) != len(b.item.graph.inputs):
        return "another number of inputs"
    return None


def _same_source(a: matching.Source, b: matching.Source) -> bool:
    if a is None or b is None:
        return a is b
    if a[0].mate is b[0]:
        return a[1] == b[1]
    # A maker that was added or removed has a line of its own, which says it all.
    if any(v.mate is None and v.role in _LISTED for v in (a[0], b[0])) and _read(*a) == _read(*b):
        return True
    # One copy of a constant is as good as another.
    constant = all(isinstance(v.item, Value) and v.item.tensor for v in (a[0], b[0]))
    return constant and a[0].label == b[0].label


def _read(vertex: Vertex, index: int) -> str:
    item = vertex.item
    return (
        item.name if isinstance(item, Value) else "" if item.is_sink else item.outputs[index].name
    )


def _name(vertex: Vertex) -> str:
    item = vertex.item
    if isinstance(item, Value):
        return item.name
    return item.graph.owner.label if item.is_sink and item.graph.owner else item.label


def _line(vertex: Vertex, side: Side) -> str:
    item = vertex.item
    if isinstance(item, Value):
        return _weight_line(side.subject, item)
    inputs = [value.name for value in item.inputs]
    if item.is_sink:
        return f"a subgraph of {_name(vertex)} returns {', '.join(inputs)}"
    return spelling.equation([v.name for v in item.outputs], spelling.operator_of(item), inputs)


def _weight_line(subject: Subject, value: Value) -> str:
    form, content = spelling.weight_type(subject, value), spelling.weight_content(subject, value)
    return f"{value.name}: {form} = {content}"


def _weight(old: Subject, a: Value, new: Subject, b: Value) -> Iterator[Change]:
    before, after = _weight_line(old, a), _weight_line(new, b)
    if before.removeprefix(a.name) != after.removeprefix(b.name):
        first, second = old.data(a), new.data(b)
        assert first is not None and second is not None
        yield Change("weight", b.name, before, after, _size_of_change(first, second))
    elif (a.producer is None) != (b.producer is None):
        home = "an initializer" if b.producer is None else "a Constant node"
        yield Change("weight", b.name, before, after, f"now {home}")


def _size_of_change(a: Tensor, b: Tensor) -> str:
    if a.shape != b.shape:
        return f"{a.size:,} -> {b.size:,} values"
    try:
        first, second = a.numpy().reshape(-1), b.numpy().reshape(-1)
    except (ValueError, TypeError, KeyError):  # an unknown type, or data that doesn't fit it
        return ""
    if dtypes.STRING in (a.dtype, b.dtype):
        return f"{np.count_nonzero(first.astype(object) != second):,} of {a.size:,} values differ"
    wide = np.complex128 if "c" in (first.dtype.kind, second.dtype.kind) else np.float64
    count, largest, scale = 0, 0.0, 0.0
    for start in range(0, a.size, _BLOCK):
        x, y = first[start : start + _BLOCK], second[start : start + _BLOCK]
        with np.errstate(all="ignore"):
            differs = (x != y) if x.dtype == y.dtype else x.astype(wide) != y.astype(wide)
            x, y = x.astype(wide), y.astype(wide)
            differs &= ~(np.isnan(x) & np.isnan(y))
            largest = float(np.max(np.abs(x - y), initial=largest, where=differs))
        count += int(np.count_nonzero(differs))
        scale = float(np.max(np.abs(x), initial=scale, where=np.isfinite(x)))
    if not count:
        return "equal values, stored otherwise"
    share = f" ({largest / scale:.2%} of the largest)" if scale and np.isfinite(largest) else ""
    return f"{count:,} of {a.size:,} values differ, by up to {largest:.3g}{share}"
