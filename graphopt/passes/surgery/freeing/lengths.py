"""A size other than the batch can be freed if no node has it built in."""

from itertools import product

from graphopt.analysis.freed_sizes import Freed
from graphopt.ir import dims
from graphopt.ir.dims import Shape
from graphopt.ir.graph import Node, Value
from graphopt.ir.needs import needed_nodes
from graphopt.ir.rewriter import Rewriter
from graphopt.passes.surgery.freeing.batch import Prevented
from graphopt.passes.surgery.pins import declaration


def require_no_fixed_length(rewriter: Rewriter, freed: list[Freed]) -> dict[Value, dict[int, str]]:
    """Infers all shapes with each size doubled. Returns the axes of the outputs that then grow."""
    graph = rewriter.model.graph
    needed = needed_nodes(graph.outputs)
    before = {value: value.shape for value in graph.values()}
    varying: dict[Value, dict[int, str]] = {value: {} for value in graph.outputs}
    for name in dict.fromkeys(each.name for each in freed):
        group = [each for each in freed if each.name == name]
        _infer_with(rewriter, group, 2)
        for node in graph.nodes:
            if node in needed and (node.must_fail or _has_it_built_in(node, before)):
                raise Prevented(node, f"is made for the size {group[0].size}")
        for value, axes in varying.items():
            for axis, (old, new) in enumerate(
                zip(before[value] or (), value.shape or (), strict=False)
            ):
                if old != new or not isinstance(new, int):
                    is_own = (old, new) == (group[0].size, 2 * group[0].size) and axis not in axes
                    axes[axis] = name * is_own
        _infer_with(rewriter, group, 1)
    return varying


def _infer_with(rewriter: Rewriter, group: list[Freed], factor: int) -> None:
    for each in group:
        each.value.declared = declaration(each.value)
        each.value.declared.type.tensor_type.shape.dim[each.axis].dim_value = each.size * factor
    rewriter.refresh()


def _has_it_built_in(node: Node, before: dict[Value, Shape | None]) -> bool:
    """It would run, but on other elements, or give the old size."""
    if node.op not in ("Reshape", "Resize"):
        return False
    data, result = node.inputs[0], node.output
    old_data, old_result = before[data], before[result]
    if not (old_data and old_result and data.shape and result.shape) or data.shape == old_data:
        return False
    if node.op == "Resize":
        return result.shape == old_result
    for i, j in product(range(1, len(old_data)), range(1, len(old_result))):
        was_apart = dims.volume(old_data[:i]) == dims.volume(old_result[:j])
        if was_apart and dims.volume(data.shape[:i]) != dims.volume(result.shape[:j]):
            return True
    return False
