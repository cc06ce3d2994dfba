"""Makes the planned nodes float16.

Each one is put between Casts. The next takes the float16 value from before the last Cast, which
then goes unless something needs float32.
"""

import numpy as np

from graphopt.analysis.magnitudes import Magnitudes
from graphopt.ir import dtypes, facts
from graphopt.ir.builder import Builder
from graphopt.ir.facts import Trait
from graphopt.ir.graph import Node, Value
from graphopt.ir.rewriter import Rewriter
from graphopt.ir.tensor import LARGE
from graphopt.passes.half_precision.plan import Plan, plan_for

Halves = dict[Value, Value]  # a float32 value -> the same in float16


def narrow(rewriter: Rewriter) -> None:
    model, halves = rewriter.model, Halves()
    magnitudes = Magnitudes(model)
    plan = plan_for(model, magnitudes)
    # Behind a smaller weight, `simplify` would fold the Cast again.
    least = max(LARGE, 4 * rewriter.budget.per_edit)
    weights = [
        value
        for graph in model.graphs()
        for value in graph.values()
        if value.tensor is not None and value.tensor.nbytes >= least
    ]
    for weight in [each for each in weights if _may_be_stored_narrow(each, plan, magnitudes)]:
        with rewriter.edit("narrow_weight", weight) as build:
            _replace(rewriter, build, weight, _half(weight, build, halves), halves)
    for node, places in plan.items():
        if node.alive:
            _narrow_node(rewriter, node, places, halves)


def _may_be_stored_narrow(weight: Value, plan: Plan, magnitudes: Magnitudes) -> bool:
    """For the weight of a layer that computes in float32."""
    wide = [node for node in weight.uses if node not in plan]
    if not wide or weight.dtype != dtypes.FLOAT or not magnitudes.fits(weight):
        return False
    return all(facts.has(node, Trait.LAYER) and magnitudes.fits(node.output) for node in wide)


def _narrow_node(rewriter: Rewriter, node: Node, places: list[int], halves: Halves) -> None:
    with rewriter.edit("narrow_node", node) as build:
        inputs = list(node.inputs)
        for place in places:
            inputs[place] = _half(inputs[place], build, halves)
        for old, new in zip(node.outputs, build.like(node, inputs).outputs, strict=True):
            if old.name and old.dtype == dtypes.FLOAT:
                new.name, new.dtype = build.model.fresh_name(f"{old.name}_fp16"), dtypes.FLOAT16
                _replace(rewriter, build, old, new, halves)
            elif old.name:
                rewriter.replace(old, new)


def _replace(rewriter: Rewriter, build: Builder, old: Value, half: Value, halves: Halves) -> None:
    widened = build.Cast(half, to=dtypes.FLOAT)
    halves[widened] = half
    rewriter.replace(old, widened)


def _half(value: Value, build: Builder, halves: Halves) -> Value:
    """Made in the value's own graph, so that all its users can share it."""
    half = halves.get(value)
    if half is None or not (half.uses or half in build.constants or half.producer in build.nodes):
        graph, build.graph = build.graph, value.graph
        if value.tensor is None:
            half = build.Cast(value, to=dtypes.FLOAT16)
        else:
            half = build.constant(value.tensor.numpy().astype(np.float16))
        half.name = build.model.fresh_name(f"{value.name}_fp16")
        halves[value], build.graph = half, graph
    return half
