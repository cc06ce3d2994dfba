"""Conditionals and loops. They carry the outer variables that their blocks write."""

from collections import Counter
from collections.abc import Sequence

from graphopt.errors import GraphoptError
from graphopt.ir import dtypes
from graphopt.ir.graph import Graph, Value
from graphopt.paddle.bindings import Binding, Dense, Scope
from graphopt.paddle.block_variables import Carried, fixed
from graphopt.paddle.call import Call, Result, converts
from graphopt.paddle.emitter import Emitter
from graphopt.paddle.program import Block, Operator, assignment

_ATTEMPTS = 8  # at a loop's body; each one knows less about the carried variables


@converts("feed", "fetch")
def boundary(op: Call, _: Emitter) -> None:
    op.ignore("X", "col")


@converts("assert")
def assertion(op: Call, _: Emitter) -> None:
    """ONNX has no way to fail on purpose."""
    op.ignore("Cond", "Data", "summarize")


def truth(b: Emitter, x: Value) -> Value:
    return b.scalar(b.cast(x, dtypes.BOOL))


@converts("if")
def conditional(op: Call, b: Emitter) -> None:
    branch(op, b, truth(b, op.input("Cond")), op.operator.blocks)


@converts("select_input")
def select_input(op: Call, b: Emitter) -> None:
    op.ignore("X")
    names, (target,) = op.operator.inputs["X"], op.operator.writes()
    if len(names) != 2:
        raise GraphoptError("a choice among more than two inputs is not supported")
    blocks = [Block([assignment(name, target)]) for name in reversed(names)]
    branch(op, b, truth(b, op.input("Mask")), blocks)


def branch(op: Call, b: Emitter, condition: Value, blocks: Sequence[Block]) -> None:
    """An If on two blocks. A variable that a side doesn't write keeps its value there."""
    state, graphs, sides = op.state, {}, []
    names = _lasting(op, blocks)
    for key, block in zip(("then_branch", "else_branch"), blocks, strict=True):
        with b.subgraph(key) as graphs[key]:
            sides.append(_after(op, block, names, state.run_block(block)))
    carried: dict[str, Carried] = {}
    for name in names:
        # The side that left the variable alone comes first, as the older one.
        for side in sorted(sides, key=lambda side: side[name] is not state.scope.get(name)):
            if (found := Carried.of(side[name])) is not None:
                carried[name] = found.join(carried.get(name))
    if not carried:
        _discard(*graphs.values())
        return
    for graph, side in zip(graphs.values(), sides, strict=True):
        with b.inside(graph):
            b.set_outputs([v for name, each in carried.items() for v in each.pack(b, side[name])])
    count = len(graphs["then_branch"].outputs)
    _write_back(op, b, carried, b.node("If", [condition], graphs, outputs=count).outputs)


@converts("while")
def loop(op: Call, b: Emitter) -> None:
    (block,), find = op.operator.blocks, op.state.find
    names, start = _lasting(op, [block]), truth(b, op.input("Condition"))
    carried = {name: found for name in names if (found := Carried.of(find(name)))}
    for _ in range(_ATTEMPTS):
        with b.subgraph("body") as body:
            widened = _loop_body(op, b, names, carried)
        if widened == carried:
            break
        _discard(body)
        carried = widened
    else:
        raise GraphoptError("the shapes of its variables don't settle")
    if not carried:
        raise GraphoptError("it changes nothing, so it would never end")
    starts = [value for name, each in carried.items() for value in each.pack(b, find(name))]
    node = b.node("Loop", [None, start, *starts], {"body": body}, outputs=len(starts))
    _write_back(op, b, carried, node.outputs)


def _loop_body(
    op: Call, b: Emitter, names: list[str], carried: dict[str, Carried]
) -> dict[str, Carried]:
    """Convert on the assumption `carried`, and return what holds after one more pass."""
    b.add_loop_inputs()
    given = {name: each.unpack(b, map(b.add_input, each.types())) for name, each in carried.items()}
    (block,), (condition,) = op.operator.blocks, op.operator.inputs["Condition"]
    scope = op.state.run_block(block, given)
    after = _after(op, block, [*names, condition], scope)
    widened = dict(carried)
    for name in names:
        if (found := Carried.of(after[name])) is not None:
            first = found._replace(form=fixed(found.form))
            widened[name] = found.join(carried[name]) if name in carried else first
    goes_on = after[condition]
    if widened == carried and isinstance(goes_on, Dense):
        results = [v for name, each in carried.items() for v in each.pack(b, after[name])]
        b.set_outputs([truth(b, goes_on.value), *results])
    return widened


@converts("recurrent", out="outputs")
def static_rnn(op: Call, b: Emitter) -> Result:
    """In the block, the name of an input or output stands for one step of it."""
    op.ignore("parameters", "is_train", "has_states")
    operator: Operator = op.operator
    before, after = op.attr("ex_states", []), op.attr("states", [])

    def step(states: list[Value], items: list[Value]) -> list[Value]:
        names = [*before, *operator.inputs["inputs"]]
        given = dict(zip(names, map(Dense, [*states, *items]), strict=True))
        scope = op.state.run_block(operator.blocks[0], given)
        return [tensor_in(scope, name) for name in (*after, *operator.outputs["outputs"])]

    results = b.scan(op.inputs("initial_states"), op.inputs("inputs"), step, op.flag("reverse"))
    return results[len(after) :]


def tensor_in(scope: Scope, name: str) -> Value:
    binding = scope.get(name)
    if not isinstance(binding, Dense):
        raise GraphoptError(f"its block gives no tensor {name!r}")
    return binding.value


def _lasting(op: Call, blocks: Sequence[Block]) -> list[str]:
    """The variables that the blocks write, and that matter after them."""
    state = op.state
    within = Counter(name for block in blocks for each in block.walk() for name in each.reads())
    written = dict.fromkeys(name for block in blocks for name in block.outer_writes())
    # With no reader at all, a variable may be a result of a program that names no fetches.
    return [
        name
        for name in written
        if name in state.scope or state.readers[name] > within[name] or not within[name]
    ]


def _after(op: Call, block: Block, names: list[str], scope: Scope) -> dict[str, Binding | None]:
    """A block's own variable may hide an outer one."""
    outer = op.state.scope
    return {name: (outer if name in block.own else scope).get(name) for name in names}


def _write_back(op: Call, b: Emitter, carried: dict[str, Carried], outputs: list[Value]) -> None:
    values = iter(outputs)
    for name, each in carried.items():
        op.state.write(name, each.unpack(b, values))


def _discard(*graphs: Graph) -> None:
    """Their nodes must not count as users of outer values."""
    for graph in (inner for each in graphs for inner in each.graphs()):
        for node in (*graph.nodes, graph.sink):
            node.connect(())
