"""Picks rows before the work on them, not after it."""

import heapq
from collections import Counter
from itertools import count

from graphopt.analysis.rows import ROW_WISE, Rows, rows_behind
from graphopt.ir import facts
from graphopt.ir.builder import Builder
from graphopt.ir.dims import Shape
from graphopt.ir.facts import Trait
from graphopt.ir.graph import Node, Value
from graphopt.ir.rules import rule
from graphopt.passes.reshaping import constant_target
from graphopt.passes.save_work.selections import Selection, as_selection

_LARGEST_REGION = 256  # nodes; the next edit goes on from there
_Region = dict[Node, tuple[int, Rows]]  # each node's axis, and its inputs'; users come first


@rule("Gather", "Slice", if_faster=True)
def select_first(node: Node, build: Builder) -> Value | None:
    """Gather(f(g(x)), i) -> f(g(Gather(x, i))), through all that works row by row."""
    selection = as_selection(node) if node.inputs[0].only_made_by(*ROW_WISE) else None
    if selection is None or not selection.is_never_empty:
        return None
    region = _region(selection, build)
    # Where data is only moved, the other passes arrange the nodes.
    if not any(facts.traits(each.op) & (Trait.LAYER | Trait.ELEMENTWISE) for each in region):
        return None
    return _Rebuilder(selection, region, build).result()


def _region(selection: Selection, build: Builder) -> _Region:
    """Grows towards the inputs, by each node whose users all want the same rows and no more."""
    source, serial = selection.node.inputs[0], count()
    wanted = {source: Counter([selection.axis])}  # the values at the edge, and each use's axis
    waiting = [(0, next(serial), source)]
    region: _Region = {}
    narrow: _Region = {}  # the largest so far that needs only one selection
    while waiting and len(region) < _LARGEST_REGION:
        value = heapq.heappop(waiting)[2]
        maker, axes = value.made_by(*ROW_WISE), wanted.get(value, Counter())
        if maker is None or maker.graph is not source.graph or len(axes) != 1:
            continue
        (axis,) = axes
        rows = _passage(maker, axis, selection, build)
        if rows is None or axes.total() != sum(value.uses.values()):
            continue
        region[maker] = axis, rows
        del wanted[value]
        for place, inner in rows.items():
            given = maker.inputs[place]
            wanted.setdefault(given, Counter())[inner] += 1
            position = given.producer.position if given.producer else 0
            heapq.heappush(waiting, (-position, next(serial), given))
        if sum(len(each) for given, each in wanted.items() if given.tensor is None) <= 1:
            narrow = dict(region)
    return region if build.target.is_chosen else narrow


def _passage(node: Node, axis: int, selection: Selection, build: Builder) -> Rows | None:
    rows = rows_behind(node, axis, build.opset)
    if not rows or _is_kept_whole(node, rows):
        return None
    sizes = [(node.inputs[place].shape or ())[inner] for place, inner in rows.items()]
    if any(size != selection.whole for size in sizes) and not selection.suits_a_single_row:
        return None
    if node.op == "Reshape":
        before = _resized(node.inputs[0], rows[0], selection)
        return (
            None
            if constant_target(before, _resized(node.output, axis, selection)) is None
            else rows
        )
    return rows


def _is_kept_whole(node: Node, rows: Rows) -> bool:
    """An attention and a quantized layer each become one kernel."""
    if node.op == "MatMul" and node.inputs[0].made_by("Softmax", "Where"):
        return node.inputs[1].tensor is None
    return any(node.inputs[place].made_by("DequantizeLinear") for place in rows)


def _resized(value: Value, axis: int, selection: Selection) -> Shape:
    shape = value.shape or ()
    return (*shape[:axis], selection.picked, *shape[axis + 1 :])


class _Rebuilder:
    """Where the selection drops its axis, the work goes without it as far as that can be done."""

    def __init__(self, selection: Selection, region: _Region, build: Builder) -> None:
        self.selection, self.region, self.build = selection, region, build
        self.made: dict[tuple[Value, int], Value] = {}
        self.drops = selection.drops_axis and all(
            _works_without_axis(node, *entry) for node, entry in region.items()
        )

    def result(self) -> Value:
        for node, (own, rows) in reversed(self.region.items()):
            self.made[node.output, own] = self._rebuilt(node, own, rows)
        axis, is_left = self.selection.axis, self.selection.drops_axis and not self.drops
        result = self.made[self.selection.node.inputs[0], axis]
        return self.build.Squeeze(result, axes=[axis]) if is_left else result

    def _picked(self, value: Value, axis: int) -> Value:
        if (value, axis) not in self.made:
            self.made[value, axis] = self.selection.of(value, axis, self.drops, self.build)
        return self.made[value, axis]

    def _rebuilt(self, node: Node, axis: int, rows: Rows) -> Value:
        build, rank = self.build, node.output.rank or 0
        inputs = [self._picked(v, rows[i]) if i in rows else v for i, v in enumerate(node.inputs)]
        if node.op == "Reshape":
            before = _resized(node.inputs[0], rows[0], self.selection)
            target = constant_target(before, _resized(node.output, axis, self.selection))
            return build.like(node, inputs, shape=target, allowzero=None).output
        if self.drops and node.op in facts.REDUCTIONS:
            axes = [each % rank - 1 for each in facts.ints(node, "axes") or ()]
            return build.like(node, inputs, axes=axes).output
        if self.drops and node.attrs.get("axis", -1) > axis:
            return build.like(node, inputs, axis=node.attrs["axis"] - 1).output
        return build.like(node, inputs).output


def _works_without_axis(node: Node, axis: int, rows: Rows) -> bool:
    """Whether all that it does lies behind the axis, in operands that don't reach up to it."""
    behind = (node.output.rank or 0) - 1 - axis
    others = [value for place, value in enumerate(node.inputs) if place not in rows]
    if node.op == "MatMul":
        return rows.keys() == {0} and others[0].rank == 2 and node.output.rank != 2
    if node.op in facts.REDUCTIONS:
        is_behind = all(
            each % (axis + 1 + behind) > axis for each in facts.ints(node, "axes") or ()
        )
        return bool(node.attrs.get("keepdims", 1)) and is_behind
    fits = all((value.rank or 0) <= behind for value in others)
    return fits and node.op in (*facts.ELEMENTWISE, "LayerNormalization", "RMSNormalization")
