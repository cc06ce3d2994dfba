"""Rebuilds the conversions of a tensor with the fewest nodes. This is where Transposes cancel."""

from graphopt.ir import forms
from graphopt.ir.builder import Builder
from graphopt.ir.graph import Graph, Node, Value
from graphopt.ir.rewriter import Rewriter
from graphopt.passes.reshaping import constant_target
from graphopt.passes.variable_format.copies import Copies, Step, plan, roots, shape_nodes
from graphopt.passes.variable_format.layouts import Layout, convert, is_view, order, sizes

_RULE = "merge_conversions"


def tidy(rewriter: Rewriter) -> None:
    main = rewriter.model.graph
    for root, scope in roots(rewriter.model):
        copies = Copies(root, scope)
        if _is_plainly_tidy(copies):
            continue
        wanted = {(use.home, copies.layouts[use.value]): None for use in copies.uses}
        steps = plan(copies.layouts[root], list(wanted), copies.shape, main)
        if not rewriter.may_make(forms.SEVERAL_NEW_AXES) and _unsqueezes_several(copies, steps):
            continue
        if _improves(copies, steps, main) and rewriter.allows(_RULE, copies.converters[0]):
            _rebuild(rewriter, copies, steps)


def _is_plainly_tidy(copies: Copies) -> bool:
    """The usual case: one converter that changes something, and whose result is needed."""
    if len(copies.converters) != 1 or copies.shape_readers:
        return False
    (node,), ((home, source, target),) = copies.converters, copies.steps
    changes = order(source) != order(target) if node.op == "Transpose" else source != target
    return changes and any(use.value is node.output and use.home is home for use in copies.uses)


def _improves(copies: Copies, steps: list[Step], main: Graph) -> bool:
    made = copies.layouts[copies.root]
    read = {copies.layouts[node.inputs[0]] for node in copies.shape_readers}
    extra = sum(shape_nodes(made, layout) for layout in read - {step.target for step in steps})
    transposes = sum(not is_view(step.source, step.target, copies.shape) for step in steps)
    present = copies.steps
    savings = (
        len(present) - len(steps) - extra,
        _reorderings(present) - _reorderings(steps),
        sum(step.home is main for step in present) - sum(step.home is main for step in steps),
    )
    turns_into_view = transposes < sum(node.op == "Transpose" for node in copies.converters)
    return min(savings) >= 0 and (max(savings) > 0 or turns_into_view)


def _unsqueezes_several(copies: Copies, steps: list[Step]) -> bool:
    pairs = ((sizes(s.source, copies.shape), sizes(s.target, copies.shape)) for s in steps)
    return any(len(b) > len(a) + 1 and constant_target(a, b) is None for a, b in pairs)


def _reorderings(steps: list[Step]) -> int:
    return sum(order(step.source) != order(step.target) for step in steps)


def _rebuild(rewriter: Rewriter, copies: Copies, steps: list[Step]) -> None:
    main, root = rewriter.model.graph, copies.root
    built: dict[tuple[Graph, Layout], Value] = {}

    def find(home: Graph, layout: Layout) -> Value | None:
        if layout == copies.layouts[root]:
            return root
        return built.get((main, layout)) or built.get((home, layout))

    with rewriter.edit(_RULE, copies.converters[0]) as build:
        build.position = min(node.position for node in copies.converters)
        for home, source, target in steps:
            build.graph, value = home, find(home, source)
            assert value is not None
            built[home, target] = convert(build, value, source, target, copies.shape)
        for reader in copies.shape_readers:
            layout = copies.layouts[reader.inputs[0]]
            if (copy := find(reader.graph, layout)) is None:
                build.graph = reader.graph
                rewriter.replace(reader.output, _shape_from_root(build, copies, reader))
            elif copy is not reader.inputs[0]:
                rewriter.set_inputs(reader, [copy])
        homes: dict[Value, dict[Graph, list[Node]]] = {}
        for use in copies.uses:
            homes.setdefault(use.value, {}).setdefault(use.home, []).append(use.node)
        homes.pop(root, None)
        for old, users_by_home in homes.items():
            for home, users in users_by_home.items():
                new = find(home, copies.layouts[old])
                assert new is not None
                if home is old.graph:
                    rewriter.replace(old, new)
                else:
                    rewriter.substitute(old, new, dict.fromkeys(users))
        rewriter.release(*(node.output for node in copies.converters))


def _shape_from_root(build: Builder, copies: Copies, reader: Node) -> Value:
    made = copies.layouts[copies.root]
    part = slice(reader.attrs.get("start", 0), reader.attrs.get("end"))
    read = copies.layouts[reader.inputs[0]][part]
    shape = build.Shape(copies.root)
    if None in read and None not in made:
        shape, made = build.Concat(shape, build.ints([1]), axis=0), (*made, None)
    return build.Gather(shape, build.ints([made.index(axis) for axis in read]))
