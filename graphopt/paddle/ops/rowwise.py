"""IfElse: rows or whole sequences go to one of two branches, and come back in order."""

from functools import reduce

from graphopt.ir import dtypes, facts
from graphopt.ir.graph import Graph, Value
from graphopt.ir.shapes.common import Type
from graphopt.paddle import lod
from graphopt.paddle.bindings import Dense
from graphopt.paddle.call import Call, Result, converts
from graphopt.paddle.emitter import Emitter
from graphopt.paddle.ops.control_flow import branch, tensor_in
from graphopt.paddle.program import Block


@converts("if_else")
def if_else(op: Call, b: Emitter) -> Result:
    op.ignore("Mask", "splits", "branches", "merges")
    if any(each.lod for each in op.all("X", Dense)):
        op.state.run(op.operator.blocks[0].operators)
        return None
    mask = b.cast(op.input("Mask"), dtypes.BOOL)
    graphs = {"then_branch": _side(op, b, 0, "True"), "else_branch": _side(op, b, 1, "False")}
    b.require_domain(facts.OWN_DOMAIN)
    inputs, count = [mask, *(_rows_of(b, x, mask) for x in op.inputs("X"))], op.output_count()
    return b.node("RowwiseIf", inputs, graphs, outputs=count, domain=facts.OWN_DOMAIN).outputs


def _rows_of(b: Emitter, x: Value, model: Value) -> Value:
    """Paddle takes as many rows as it needs from a tensor that has more."""
    same = x.shape and model.shape and x.shape[0] == model.shape[0]
    return x if same else b.cut(x, 0, b.size(model, 0))


def _side(op: Call, b: Emitter, index: int, side: str) -> Graph:
    with b.subgraph(side.lower()) as graph:
        given, rows = {}, None
        for split, x in zip(op.attr("splits"), op.inputs("X"), strict=True):
            value = b.add_input(Type(x.dtype, [rows, *(x.shape or ())[1:]]))
            rows = value.shape[0] if value.shape else None
            given[split.outputs[f"Out{side}"][0]] = Dense(value)
        scope = op.state.run_block(op.attr("branches")[index].blocks[0], given)
        results = [tensor_in(scope, merge.inputs[f"In{side}"][0]) for merge in op.attr("merges")]
        b.set_outputs([_rows_of(b, x, graph.inputs[0]) for x in results])
    return graph


@converts("conditional_block", "conditional_block_infer")
def block_of_rows(op: Call, b: Emitter) -> None:
    """It runs if none of its inputs is empty."""
    op.ignore("Cond")
    tensors = [each.value for each in op.bindings("Input") if isinstance(each, Dense)]
    filled = [b.Greater(b.Size(x), 0) for x in tensors]
    branch(op, b, reduce(b.And, filled, b.constant(True)), [op.operator.blocks[0], Block()])


@converts("split_lod_tensor")
def split(op: Call, b: Emitter) -> Result:
    level, mask = op.integer("level", 0), _mask(op, b)
    x = Dense(op.input(), op.lod("X", level and level + 1)[level:])
    sides = {"OutTrue": mask, "OutFalse": b.Not(mask)}
    return {slot: lod.take(b, x, b.flat(b.NonZero(side))) for slot, side in sides.items()}


@converts("merge_lod_tensor", "merge_lod_tensor_infer")
def merge(op: Call, b: Emitter) -> Result:
    level, mask = op.integer("level", 0), _mask(op, b)
    sides = [*op.all("InTrue", Dense), *op.all("InFalse", Dense)]
    chosen = b.Cast(mask, to=dtypes.INT64)
    trues_before = b.CumSum(chosen, b.ints(0), exclusive=1)
    falses_before = b.Sub(b.count_to(b.size(mask, 0)), trues_before)
    first_false = lod.count(b, sides[0]) if op.bindings("InTrue") else 0
    order = b.Where(mask, trues_before, b.Add(falses_before, first_false))
    merged = lod.take(b, lod.concatenate(b, sides), order)
    return Dense(merged.value, (*op.lod("X", level)[:level], *merged.lod))


def _mask(op: Call, b: Emitter) -> Value:
    return b.flat(b.cast(op.input("Mask"), dtypes.BOOL))
