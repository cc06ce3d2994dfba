"""A site is a node or a variable that can work in another layout.

It has a frame of axes, and each of its tensors, a port, spans some of them. An arrangement is a new
order for the frame, in which None is a new axis of size 1. Axes of size 1 may be left out.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from graphopt.ir.builder import Builder
from graphopt.ir.graph import Node, Value
from graphopt.ir.target import Target
from graphopt.passes.variable_format.copies import Scope, scope_of
from graphopt.passes.variable_format.layouts import Layout, order, shape_of

Arrangement = tuple[int | None, ...]


class Rigid(Exception):
    """This node has to keep its layout."""


@dataclass(eq=False)
class NoiseSite:
    value: Value
    axes: tuple[int, ...]  # of the frame, for each axis of the value
    place: int | None = None  # among the inputs; None for a result
    broadcasts: bool = False  # it lacks the frame's leading axes

    def arranged(self, layout: Layout, arrangement: Arrangement) -> Layout:
        """What becomes of the port's layout."""
        own = dict(zip(self.axes, layout, strict=True))
        new = [
            None if axis is None else own.get(axis)
            for axis in arrangement
            if axis is None or axis in own or self.broadcasts
        ]
        while self.broadcasts and len(new) > len(layout) and new[0] is None:
            del new[0]
        return tuple(new)


class Site:
    keeps_rank = False
    scope: Scope = None

    def __init__(self, rank: int, ports: list[NoiseSite]) -> None:
        self.rank, self.ports = rank, ports
        self.unchanged: Arrangement = tuple(range(rank))
        self.acts_on: tuple[int, ...] = ()  # the axes that can't be left out

    def allows(self, arrangement: Arrangement) -> bool:
        return True

    def hidden_transposes(self, arrangement: Arrangement) -> int:
        """What the runtime loses in this arrangement, counted in Transposes of the last port."""
        return 0

    def arrangement_for(self, port: NoiseSite, layout: Layout, wanted: Layout) -> Arrangement:
        """The arrangement that brings a port from `layout` to `wanted`, or to its order."""
        axes = port.axes
        if port.broadcasts:
            axes, layout = tuple(range(self.rank)), (None,) * (self.rank - len(axes)) + layout
        frame_axis = dict(zip(layout, axes, strict=True))
        units = [axis for axis, own in zip(axes, layout, strict=True) if own is None]
        surplus = len(layout) - len(wanted)
        idle = [axis for axis in units if self._is_idle(axis)] if surplus > 0 else []
        new: list[int | None]
        if surplus > len(idle) or (surplus and self.keeps_rank):
            filled = iter(order(wanted))
            pairs = zip(axes, layout, strict=True)
            new = [axis if own is None else frame_axis[next(filled)] for axis, own in pairs]
        else:
            kept = (axis for axis in units if axis not in idle[len(idle) - surplus :])
            new = [next(kept, None) if own is None else frame_axis[own] for own in wanted]
        for axis in range(self.rank):
            if axis not in axes:
                new.insert(axis, axis)
        return tuple(new)

    def _is_idle(self, axis: int) -> bool:
        spanning = (port for port in self.ports if axis in port.axes)
        return axis not in self.acts_on and all(
            shape_of(port.value)[port.axes.index(axis)] == 1 for port in spanning
        )


class Operator(Site):
    """A node whose `data` inputs and whose outputs all span the whole frame."""

    target: Target
    is_dynamic = False  # an argument is not constant, and it takes a node to rearrange it

    def __init__(self, node: Node, opset: int, data: Iterable[int] = (0,)) -> None:
        self.node, self.opset, self.scope = node, opset, scope_of(node.graph)
        self.port_at = {place: NoiseSite(node.inputs[place], (), place) for place in data}
        ports = [*self.port_at.values(), *(NoiseSite(value, ()) for value in node.outputs)]
        if any(port.value.shape is None or not port.value.name for port in ports):
            raise Rigid
        super().__init__(max(len(shape_of(port.value)) for port in ports), ports)
        for port in ports:
            port.axes = tuple(range(self.rank - len(shape_of(port.value)), self.rank))

    def rebuild(self, build: Builder, inputs: list[Value], arrangement: Arrangement) -> Node:
        """The node on `inputs`, whose data is arranged already."""
        return build.like(self.node, inputs)

    def act_on(self, axes: Iterable[int] | None) -> tuple[int, ...]:
        """Note the axes that an argument names. They must be constant and valid."""
        given = None if axes is None else tuple(axes)
        if given is None or any(not -self.rank <= axis < self.rank for axis in given):
            raise Rigid
        self.acts_on = tuple(axis % self.rank for axis in given)
        return given

    def drop_from_results(self) -> None:
        """The results lack the axes that the node acts on."""
        kept = tuple(axis for axis in range(self.rank) if axis not in self.acts_on)
        for port in self.ports[1:]:
            port.axes = kept

    def moved(self, axis: int, arrangement: Arrangement) -> int:
        """Where an axis ends up. One that counts from the end still does."""
        return arrangement.index(axis % self.rank) - (len(arrangement) if axis < 0 else 0)

    def per_axis(
        self, build: Builder, vector: Value, arrangement: Arrangement, fill: int, runs: int = 1
    ) -> Value:
        """Rearrange an argument that has `runs` runs of one entry for each axis."""
        picks = [
            None if axis is None else run * self.rank + axis
            for run in range(runs)
            for axis in arrangement
        ]
        entries = vector.array
        if entries is None:
            return build.Gather(vector, build.ints(picks))
        return build.constant([fill if i is None else entries[i] for i in picks], vector.dtype)
