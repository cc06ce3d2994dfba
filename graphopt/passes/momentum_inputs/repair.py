"""An accumulator that a node is fed in another format than its variable's can't be added to it."""

from graphopt.ir import dims
from graphopt.ir.graph import Node, Value
from graphopt.ir.rewriter import Rewriter
from graphopt.ir.shapes.common import Impossible, broadcast_shapes
from graphopt.passes.momentum_inputs.slots import slots
from graphopt.passes.variable_format.layouts import Permutation, inverse
from graphopt.passes.variable_format.state import State, store_transposed, transpose_binding


def repair_accumulators(rewriter: Rewriter, node: Node, variables: dict[Value, State]) -> None:
    """Store such an accumulator like its variable, where there is no doubt how."""
    for slot in slots(node):
        wanted = dims.static(node.inputs[slot.tensor].shape)
        for place, result in zip(slot.accumulators, slot.results[1:], strict=True):
            old, update = node.inputs[place], node.outputs[result]
            state = variables.get(old)
            if state is None or wanted is None or old.only_user is not node or old.uses[node] > 1:
                continue
            perm = _evident_permutation(old, wanted)
            direct = state.updates == [update] and len(update.uses) == 1
            if not (perm and direct and state.can_change_format):
                continue
            if not rewriter.allows("repair_accumulator", old):
                continue
            with rewriter.edit("repair_accumulator", old) as build:
                new = store_transposed(build, state, perm)
                rewriter.substitute(old, new)
                node.graph.declared_outputs.pop(update.name, None)
                update.declared, update.shape = None, wanted
                for binding in state.bindings:
                    if not binding.is_update:
                        transpose_binding(rewriter, build, binding, new, perm)


def _evident_permutation(accumulator: Value, wanted: tuple[int, ...]) -> Permutation | None:
    assert accumulator.default is not None
    shape = accumulator.default.shape
    if sorted(shape) != sorted(wanted) or _broadcast(shape, wanted):
        return None
    usual = [p for p in _kernel_permutations(len(shape)) if tuple(shape[a] for a in p) == wanted]
    if len(usual) == 1:
        return usual[0]
    # Axes of one size can't be told apart, which only doesn't matter if all numbers are equal.
    sizes, data = [size for size in shape if size != 1], accumulator.default.numpy()
    if len(set(sizes)) < len(sizes) and data.size and (data != data.flat[0]).any():
        return None
    by_size = sorted(range(len(shape)), key=shape.__getitem__)
    ranks = inverse(tuple(sorted(range(len(shape)), key=wanted.__getitem__)))
    return tuple(by_size[rank] for rank in ranks)


def _kernel_permutations(rank: int) -> list[Permutation]:
    """HWIO and OHWI to OIHW, and back."""
    if rank < 3:
        return []
    forward = [(rank - 1, rank - 2, *range(rank - 2)), (0, rank - 1, *range(1, rank - 1))]
    return list(dict.fromkeys([*forward, *map(inverse, forward)]))


def _broadcast(a: tuple[int, ...], b: tuple[int, ...]) -> bool:
    try:
        broadcast_shapes([a, b])
    except Impossible:
        return False
    return True
