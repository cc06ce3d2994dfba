"""How each operator follows its data into another layout."""

from collections.abc import Callable

from graphopt.analysis.sizes import elements, typical_shape
from graphopt.analysis.time import broadcast_run
from graphopt.ir import dtypes, facts, forms
from graphopt.ir.builder import Builder
from graphopt.ir.facts import Trait
from graphopt.ir.graph import Node, Value
from graphopt.ir.target import Quirk, SlowCase, Target
from graphopt.passes.variable_format.copies import root_of
from graphopt.passes.variable_format.fusions import is_core_of_norm
from graphopt.passes.variable_format.layouts import layout_of, order, shape_of
from graphopt.passes.variable_format.sites import Arrangement, NoiseSite, Operator, Rigid
from graphopt.targets import speeds_of

_FEW_NODES = 16  # a loss that is worth less than starting so many kernels is not counted


class Elementwise(Operator):
    def __init__(self, node: Node, opset: int) -> None:
        data = [place for place, value in enumerate(node.inputs) if value.name and value.rank != 0]
        super().__init__(node, opset, [0] if node.op == "Clip" else data)
        for port in self.ports:
            port.broadcasts = len(port.axes) < self.rank

    def hidden_transposes(self, arrangement: Arrangement) -> int:
        """Broadcasting is slow where it leaves short runs, as beside a last axis of 1."""
        if len(self.node.inputs) < 2 or not facts.has(self.node, Trait.BROADCASTS):
            return 0
        first, *others = (self._sizes(place, arrangement) for place in range(len(self.node.inputs)))
        speeds = speeds_of(self.target)
        overhead = sum(speeds.broadcast_run / broadcast_run(first, other) for other in others)
        transposing = speeds.element_by_operator.get("Transpose", speeds.element)
        is_small = elements(self.node.output) * overhead < _FEW_NODES * speeds.node
        return 0 if is_small else int(overhead / transposing)

    def _sizes(self, place: int, arrangement: Arrangement) -> tuple[int, ...]:
        value, port = self.node.inputs[place], self.port_at.get(place)
        if port is None:
            # `save-work` gives a constant the rank that it needs.
            return (1,) * len(arrangement) if value.tensor is not None else ()
        shape = typical_shape(value)
        arranged = port.arranged(layout_of(shape_of(value)), arrangement)
        return tuple(1 if axis is None else shape[axis] for axis in arranged)


class AlongAxis(Operator):
    """An operator with an `axis` attribute."""

    def __init__(self, node: Node, opset: int, default: int, data: int = 1) -> None:
        super().__init__(node, opset, range(data))
        (self.axis,) = self.act_on([node.attrs.get("axis", default)])

    def rebuild(self, build: Builder, inputs: list[Value], arrangement: Arrangement) -> Node:
        return build.like(self.node, inputs, axis=self.moved(self.axis, arrangement))


class Softmax(AlongAxis):
    def __init__(self, node: Node, opset: int) -> None:
        super().__init__(node, opset, -1 if opset >= 13 else 1)
        self.keeps_rank = opset < 13

    def allows(self, arrangement: Arrangement) -> bool:
        # Before opset 13 it works on all axes from `axis` on, as one.
        start = self.acts_on[0]
        return self.opset >= 13 or arrangement[start:] == tuple(range(start, self.rank))

    def hidden_transposes(self, arrangement: Arrangement) -> int:
        is_inner = self.opset >= 13 and arrangement[-1] != self.acts_on[0]
        return is_inner * self.target.loses(SlowCase.SOFTMAX_ALONG_INNER_AXIS)


class Reduce(Operator):
    def __init__(self, node: Node, opset: int) -> None:
        super().__init__(node, opset)
        given = facts.ints(node, "axes", ())
        if given == () and not node.attrs.get("noop_with_empty_axes"):
            given = tuple(range(self.rank))
        self.axes = self.act_on(given)
        if not self.axes:
            raise Rigid
        if not node.attrs.get("keepdims", 1):
            self.drop_from_results()

    def rebuild(self, build: Builder, inputs: list[Value], arrangement: Arrangement) -> Node:
        return build.like(self.node, inputs, axes=[self.moved(a, arrangement) for a in self.axes])


class Slice(Operator):
    def __init__(self, node: Node, opset: int) -> None:
        super().__init__(node, opset)
        starts = facts.argument(node, "starts")
        count = (starts.shape or [None])[0] if isinstance(starts, Value) else len(starts)
        leading = tuple(range(count)) if isinstance(count, int) else None
        self.axes = self.act_on(facts.ints(node, "axes", leading))

    def rebuild(self, build: Builder, inputs: list[Value], arrangement: Arrangement) -> Node:
        axes = [self.moved(axis, arrangement) for axis in self.axes]
        if self.opset < 10:
            return build.like(self.node, inputs, axes=axes)
        # The axes must have the type of the bounds.
        return build.like(self.node, inputs, axes=build.constant(axes, inputs[1].dtype))


class PerAxis(Operator):
    """An operator whose input at `place` has an entry for each axis, `fill` where it is idle."""

    def __init__(
        self, node: Node, opset: int, place: int = 1, fill: int = 1, runs: int = 1
    ) -> None:
        super().__init__(node, opset)
        self.place, self.fill, self.runs = place, fill, runs
        vector = node.input(place)
        if vector is None or vector.shape != (runs * self.rank,):
            raise Rigid
        entries = vector.array
        self.keeps_rank = self.is_dynamic = entries is None
        if entries is not None:
            self.act_on(i % self.rank for i, entry in enumerate(entries) if entry != fill)

    def rebuild(self, build: Builder, inputs: list[Value], arrangement: Arrangement) -> Node:
        vector = inputs[self.place]
        inputs[self.place] = self.per_axis(build, vector, arrangement, self.fill, self.runs)
        return build.like(self.node, inputs)


class PadByArgument(Operator):
    """A Pad whose `pads` are an attribute, or come with `axes`."""

    def __init__(self, node: Node, opset: int) -> None:
        super().__init__(node, opset)
        self.axes = self.act_on(facts.ints(node, "axes", tuple(range(self.rank))))

    def rebuild(self, build: Builder, inputs: list[Value], arrangement: Arrangement) -> Node:
        if self.opset >= 11:
            axes = [self.moved(axis, arrangement) for axis in self.axes]
            return build.like(self.node, inputs, axes=axes)
        pads = self.node.attrs["pads"]
        runs = (0, self.rank)
        moved = [0 if axis is None else pads[run + axis] for run in runs for axis in arrangement]
        return build.like(self.node, inputs, pads=moved)


class Resize(Operator):
    keeps_rank = True

    def __init__(self, node: Node, opset: int) -> None:
        super().__init__(node, opset)
        self.place = 1 if opset < 11 else 3 if node.input(3) else 2
        vector = node.input(self.place)
        self.axes = self.act_on(node.attrs.get("axes", range(self.rank)))
        crops = node.attrs.get("coordinate_transformation_mode", "").startswith("tf_")
        if vector is None or vector.shape != (len(self.axes),) or crops:
            raise Rigid
        self.is_dynamic = vector.tensor is None and "axes" not in node.attrs
        before, after = shape_of(node.inputs[0]), shape_of(node.output)
        if self.place == 3 and node.attrs.get("keep_aspect_ratio_policy", "stretch") == "stretch":
            self.scaled = [axis for axis in sorted(self.acts_on) if before[axis] != after[axis]]
        elif self.place != 3 and (scales := vector.array) is not None:
            self.scaled = sorted(a for a, s in zip(self.acts_on, scales, strict=True) if s != 1)
        else:
            self.scaled = sorted(self.acts_on)

    def allows(self, arrangement: Arrangement) -> bool:
        interpolates = self.node.attrs.get("mode", "nearest") != "nearest"
        if not interpolates or not self.target.has(Quirk.INTERPOLATES_IMAGES_ONLY):
            return True
        # It also mixes along a spatial axis that is not scaled, which shows if there is a NaN.
        spatial = {1, 2} if 1 in self.scaled else set(range(2, self.rank))
        is_image = self.node.output.dtype in dtypes.FLOATS and self.rank in (4, 5)
        return is_image and set(self.scaled) <= spatial == set(arrangement[2:])

    def hidden_transposes(self, arrangement: Arrangement) -> int:
        leads = any(arrangement.index(axis) < 2 for axis in self.scaled)
        return leads * self.target.loses(SlowCase.RESIZE_OF_LEADING_AXES)

    def rebuild(self, build: Builder, inputs: list[Value], arrangement: Arrangement) -> Node:
        if "axes" in self.node.attrs:
            axes = [arrangement.index(axis) for axis in self.acts_on]
            return build.like(self.node, inputs, axes=axes)
        inputs[self.place] = self.per_axis(build, inputs[self.place], arrangement, fill=1)
        return build.like(self.node, inputs)


class Gather(AlongAxis):
    def __init__(self, node: Node, opset: int) -> None:
        super().__init__(node, opset, 0)
        # A lookup table is best read by rows, whatever Transposes that takes.
        data = root_of(node.inputs[0], self.scope)
        sources = data.producer.inputs if data.producer else [data]
        if all(v.tensor or v.default for v in sources) or node.inputs[1].rank not in (0, 1):
            raise Rigid
        if node.inputs[1].rank == 0:
            self.drop_from_results()

    def hidden_transposes(self, arrangement: Arrangement) -> int:
        is_last = order(arrangement)[-1] == self.acts_on[0]
        return is_last * self.target.loses(SlowCase.GATHER_ALONG_LAST_AXIS)


def _quantizer(node: Node, opset: int) -> Operator:
    scale = node.inputs[1].shape
    if scale is None or node.attrs.get("block_size"):
        raise Rigid
    return Operator(node, opset) if scale in ((), (1,)) else AlongAxis(node, opset, 1)


def _arg_reduce(node: Node, opset: int) -> Operator:
    site = AlongAxis(node, opset, 0)
    if not node.attrs.get("keepdims", 1):
        site.drop_from_results()
    return site


def _pad(node: Node, opset: int) -> Operator:
    if opset < 11 or node.input(3):
        return PadByArgument(node, opset)
    return PerAxis(node, opset, fill=0, runs=2)


_SITES: dict[str, Callable[[Node, int], Operator]] = {
    **dict.fromkeys(facts.ELEMENTWISE, Elementwise),
    **dict.fromkeys(facts.REDUCTIONS, Reduce),
    **dict.fromkeys(facts.SOFTMAXES, Softmax),
    **dict.fromkeys(("QuantizeLinear", "DequantizeLinear"), _quantizer),
    **dict.fromkeys(("ArgMax", "ArgMin"), _arg_reduce),
    **dict.fromkeys(("Resize", "Upsample"), Resize),
    **dict.fromkeys(("Tile", "Expand"), PerAxis),
    "CastLike": Operator,
    "Concat": lambda node, opset: AlongAxis(node, opset, 1, data=len(node.inputs)),
    "Gather": Gather,
    "Pad": _pad,
    "Slice": Slice,
    "Split": lambda node, opset: AlongAxis(node, opset, 0),
}


def site_of(node: Node, opset: int, target: Target) -> Operator | None:
    """None for a node that fixes its layout, or that we can't prove free."""
    # Broadcasting followed other rules before opset 7.
    if node.op not in _SITES or node.suspect or opset < 7 or is_core_of_norm(node, opset):
        return None
    mirrors = node.op == "Pad" and node.attrs.get("mode", "constant") != "constant"
    if (mirrors or node.op == "Resize") and forms.NO_IMAGE in target.missing_forms:
        return None
    try:
        site = _SITES[node.op](node, opset)
    except Rigid:
        return None
    site.target = target
    return site if site.rank and all(_is_free(site, port) for port in site.ports) else None


def _is_free(site: Operator, port: NoiseSite) -> bool:
    value, is_result = port.value, port.place is None
    whole = is_result or port.broadcasts or len(port.axes) == site.rank
    movable = site.target.has_kernel("Transpose", value.dtype) or value.tensor is not None
    return whole and movable and len(port.axes) == value.rank and not (is_result and value.pinned)
