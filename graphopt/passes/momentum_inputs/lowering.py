"""Momentum, Adagrad and Adam in standard operators, after the formulas of their specification."""

from collections.abc import Callable

import numpy as np

from graphopt.errors import GraphoptError
from graphopt.ir import dtypes
from graphopt.ir.builder import Builder
from graphopt.ir.graph import Node, Value
from graphopt.ir.rewriter import Rewriter
from graphopt.passes.momentum_inputs.slots import node_faults, slots

_DEFAULTS: dict[str, dict[str, float]] = {
    "Momentum": {},
    "Adagrad": {"decay_factor": 0.0, "epsilon": 1e-6, "norm_coefficient": 0.0},
    "Adam": {"alpha": 0.9, "beta": 0.999, "epsilon": 1e-6}
    | {"norm_coefficient": 0.0, "norm_coefficient_post": 0.0},
}


def lower(rewriter: Rewriter, node: Node) -> None:
    if not slots(node):
        raise GraphoptError(next(node_faults(node)).message)
    with rewriter.edit("lower_optimizer", node) as build:
        formulas = _Formulas(build, node)
        for slot in slots(node):
            results = formulas.update(*(node.inputs[place] for place in slot.operands))
            for place, new in zip(slot.results, results, strict=True):
                rewriter.replace(node.outputs[place], new)
        if any(made.must_fail for made in build.nodes):
            unfit = f"the shapes that the {node.op_type} node {node.label!r} reads don't fit"
            raise GraphoptError(next((fault.message for fault in node_faults(node)), unfit))


class _Formulas:
    """What depends on the step alone is worked out once, in double: 1 - beta**t is tiny."""

    def __init__(self, build: Builder, node: Node) -> None:
        self.build, self.node = build, node
        self._shared: dict[tuple[str, int], Value] = {}

    def update(self, x: Value, g: Value, *state: Value) -> list[Value]:
        if self.node.op_type == "Adam":
            return self._adam(x, g, *state)
        return (self._momentum if self.node.op_type == "Momentum" else self._adagrad)(x, g, *state)

    def _momentum(self, x: Value, g: Value, v: Value) -> list[Value]:
        build, mode = self.build, self.node.attrs.get("mode")
        if mode not in ("standard", "nesterov"):
            raise GraphoptError(f"the Momentum node {self.node.label!r} has the mode {mode!r}")
        g = weighted = self._regularized(x, g)
        if self._attribute("beta") != 1:
            weighted = build.Mul(g, self._once(self._beta_after_first_step, x))
        v = build.Add(self._scaled(v, self._attribute("alpha")), weighted)
        step = v if mode == "standard" else build.Add(g, self._scaled(v, self._attribute("alpha")))
        return [build.Sub(x, build.Mul(step, self._once(self._rate, x))), v]

    def _adagrad(self, x: Value, g: Value, h: Value) -> list[Value]:
        build, g = self.build, self._regularized(x, g)
        h = build.Add(h, build.Mul(g, g))
        rate = self._decayed_rate if self._attribute("decay_factor") else self._rate
        return [build.Sub(x, build.Div(build.Mul(g, self._once(rate, x)), self._root(h))), h]

    def _adam(self, x: Value, g: Value, v: Value, h: Value) -> list[Value]:
        build, g = self.build, self._regularized(x, g)
        v = self._average(v, g, self._attribute("alpha"))
        h = self._average(h, build.Mul(g, g), self._attribute("beta"))
        step = build.Mul(build.Div(v, self._root(h)), self._once(self._corrected_rate, x))
        keep = 1 - self._attribute("norm_coefficient_post")
        return [self._scaled(build.Sub(x, step), keep), v, h]

    def _regularized(self, x: Value, g: Value) -> Value:
        decay = self._attribute("norm_coefficient")
        return self.build.Add(self._scaled(x, decay), g) if decay else g

    def _average(self, old: Value, new: Value, weight: float) -> Value:
        return self.build.Add(self._scaled(old, weight), self._scaled(new, 1 - weight))

    def _root(self, h: Value) -> Value:
        epsilon = self.build.constant(self._attribute("epsilon"), h.dtype)
        return self.build.Add(self.build.Sqrt(h), epsilon)

    def _scaled(self, value: Value, factor: float) -> Value:
        if factor == 1:
            return value
        return self.build.Mul(value, self.build.constant(factor, value.dtype))

    def _once(self, scalar: Callable[[], Value], like: Value) -> Value:
        key = scalar.__name__, like.dtype
        if key not in self._shared:
            self._shared[key] = self.build.cast(scalar(), like.dtype)
        return self._shared[key]

    def _rate(self) -> Value:
        return self.node.inputs[0]

    def _beta_after_first_step(self) -> Value:
        beta = self._double(self._attribute("beta"))
        return self._after_first_step(self._step(), beta, self._double(1))

    def _decayed_rate(self) -> Value:
        decay = self._scaled(self._step(), self._attribute("decay_factor"))
        rate = self.build.cast(self._rate(), dtypes.DOUBLE)
        return self.build.Div(rate, self.build.Add(decay, self._double(1)))

    def _corrected_rate(self) -> Value:
        build, step, rate = self.build, self._step(), self.build.cast(self._rate(), dtypes.DOUBLE)
        first, second = (
            build.Sub(self._double(1), build.Pow(self._double(self._attribute(name)), step))
            for name in ("alpha", "beta")
        )
        corrected = build.Div(build.Mul(rate, build.Sqrt(second)), first)
        return self._after_first_step(step, corrected, rate)

    def _after_first_step(self, step: Value, later: Value, first: Value) -> Value:
        return self.build.Where(self.build.Greater(step, self._double(0)), later, first)

    def _step(self) -> Value:
        return self.build.cast(self.node.inputs[1], dtypes.DOUBLE)

    def _double(self, number: float) -> Value:
        return self.build.constant(number, dtypes.DOUBLE)

    def _attribute(self, name: str) -> float:
        node = self.node
        given = node.attrs.get(name, _DEFAULTS[node.op_type].get(name))
        if not isinstance(given, int | float):
            raise GraphoptError(f"the {node.op_type} node {node.label!r} has no number {name!r}")
        return float(np.float32(given))  # a default is a float attribute like any other
