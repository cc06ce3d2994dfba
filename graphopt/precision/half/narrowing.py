"""Makes the planned nodes float16.

Each one is put between Casts. The next takes the float16 value from before the last Cast, which
then goes unless something needs float32.
"""

from collections.abc import Iterable, Mapping

from graphopt.analysis.magnitudes import Kind, Magnitudes
from graphopt.analysis.raw_values import implied_size, of_unknown_size
from graphopt.ir import dtypes, facts
from graphopt.ir.facts import Trait
from graphopt.ir.graph import Node, Value
from graphopt.ir.rewriter import Rewriter
from graphopt.ir.tensor import LARGE
from graphopt.precision.half.copies import Copies
from graphopt.precision.half.plan import Plan, plan_for
from graphopt.verification.policy import HALF_SUFFIX

_NODE, _WEIGHT = "narrow_node", "narrow_weight"


def narrow(
    rewriter: Rewriter, peaks: Mapping[Value, float] | None = None, kept: Iterable[Node] = ()
) -> None:
    """`peaks` has the largest size of each measured value. The `kept` nodes stay float32."""
    model, halves = rewriter.model, Copies(rewriter, dtypes.FLOAT16, HALF_SUFFIX)
    magnitudes = Magnitudes(model, peaks)
    kept = {*kept, *(node for node in model.walk() if not rewriter.allows(_NODE, node))}
    # In a graph that real inputs never reached, raw numbers may be of any size.
    measured = {value.graph for value, peak in (peaks or {}).items() if peak}
    unsized = of_unknown_size(model)
    exposed = {node for value in unsized for node in value.uses if node.graph not in measured}
    # The weights that suit large numbers are too small for float16.
    kept |= {
        node for node in exposed if any(implied_size(node, v) for v in unsized & {*node.inputs})
    }
    plan = plan_for(model, magnitudes, kept | exposed)
    # Behind a smaller weight, `simplify` would fold the Cast again.
    least = max(LARGE, 4 * rewriter.budget.per_edit)
    weights = [
        value
        for graph in model.graphs()
        for value in graph.values()
        if value.tensor is not None and value.tensor.nbytes >= least and kept.isdisjoint(value.uses)
    ]
    for weight in [each for each in weights if _may_be_stored_narrow(each, plan, magnitudes)]:
        if rewriter.allows(_WEIGHT, weight):
            with rewriter.edit(_WEIGHT, weight) as build:
                halves.replace(weight, halves.of(weight, build), build)
    for node, places in plan.items():
        if node.alive and rewriter.allows(_NODE, node):
            _narrow_node(rewriter, node, places, halves)


def _may_be_stored_narrow(weight: Value, plan: Plan, magnitudes: Magnitudes) -> bool:
    """For the weight of a layer that computes in float32."""
    wide = [node for node in weight.uses if node not in plan]
    if not wide or weight.dtype != dtypes.FLOAT or not magnitudes.fits(weight):
        return False
    return all(
        facts.has(node, Trait.LAYER) and magnitudes.of(node.output) is not Kind.COUNT
        for node in wide
    )


def _narrow_node(rewriter: Rewriter, node: Node, places: list[int], halves: Copies) -> None:
    with rewriter.edit(_NODE, node) as build:
        inputs = list(node.inputs)
        for place in places:
            inputs[place] = halves.of(inputs[place], build)
        for old, new in zip(node.outputs, build.like(node, inputs).outputs, strict=True):
            if old.name and old.dtype == dtypes.FLOAT:
                halves.adopt(old, new, build)
            elif old.name:
                rewriter.replace(old, new)
