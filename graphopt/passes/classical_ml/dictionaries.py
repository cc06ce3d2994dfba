"""Says how to cut off a ZipMap, where making its dictionaries takes long."""

import shlex

from graphopt.analysis.sizes import usual_sizes
from graphopt.analysis.time import Estimate
from graphopt.ir import facts
from graphopt.ir.graph import Model
from graphopt.options import Options
from graphopt.passes import Remarks
from graphopt.targets import speeds_of, target_for

_LARGE_SHARE = 0.2


def remarks(model: Model, options: Options) -> Remarks:
    graph = model.graph
    makers = {each: each.behind("Identity").made_by(*facts.ml("ZipMap")) for each in graph.outputs}
    maps = dict.fromkeys(node for node in makers.values() if node is not None)
    if not maps:
        return Remarks()
    estimate = Estimate(speeds_of(target_for(options)), usual_sizes(graph.inputs))
    share = estimate.of_all(maps) / (estimate.of_all(graph.nodes) + estimate.speeds.run)
    if share < _LARGE_SHARE:
        return Remarks()
    # Flags use the original's names.
    before = {new: old for old, new in options.rename.items()}
    names = ((node.inputs[0] if node else value).name for value, node in makers.items())
    flags = " ".join(f"--outputs {shlex.quote(before.get(n, n))}" for n in dict.fromkeys(names))
    return Remarks(
        [
            f"making dictionaries (ZipMap) takes an estimated {share:.0%} of the time of a batch; "
            f"{flags} gives an array in their place, with a column for each class"
        ]
    )
