"""Lookup tables, and the operators that click models use with them."""

from graphopt.ir import dtypes
from graphopt.ir.graph import Value
from graphopt.paddle import lod
from graphopt.paddle.call import Call, Result, converts
from graphopt.paddle.emitter import END, Emitter, rank
from graphopt.paddle.ops.gradient import gradient

# How a table is stored, served and trained across machines.
_PLACEMENT = """
is_sparse remote_prefetch epmap table_names height_sections trainer_id grad_inplace slot entry
table_class
"""


@converts("lookup_table", "lookup_table_v2", lod="Ids")
def lookup(op: Call, b: Emitter) -> Value:
    op.ignore(*_PLACEMENT.split())
    table, ids = op.input("W"), b.cast(op.input("Ids"), dtypes.INT64)
    if op.type != "lookup_table_v2":
        ids = b.Squeeze(ids, axes=[rank(ids) - 1])
    # Paddle rejects a negative id, which Gather would count from the end.
    count = b.size(table, 0)
    rows = b.Gather(table, b.Where(b.Less(ids, 0), count if isinstance(count, int) else END, ids))
    if (padding := op.integer("padding_idx", -1)) != -1:
        rows = b.Where(b.Unsqueeze(b.Equal(ids, padding), axes=[rank(ids)]), 0, rows)
    mark = op.operator.inputs["W"][0], op.flag("is_distributed")
    op.state.lookups[op.operator.outputs["Out"][0]] = mark
    return rows


@converts("lookup_table_grad", "lookup_table_v2_grad")
def lookup_gradient(op: Call, b: Emitter) -> Result:
    """A sparse gradient reaches the padding row too."""
    if not op.flag("is_sparse"):
        return gradient(op, b)
    op.ignore(*op.operator.attrs)
    zeros, rows = b.full_like(0, op.input("W")), b.Flatten(op.input("Out@GRAD"), axis=-1)
    return {"W@GRAD": b.scatter_rows(zeros, b.flat(op.input("Ids")), rows, "add")}


@converts("fused_embedding_seq_pool")
def pooled_lookup(op: Call, b: Emitter) -> Result:
    op.choice("combiner", ["sum"], "sum")
    (offsets,) = op.lod("Ids")
    return b.Flatten(lod.combine(b, lookup(op, b), offsets, "add"), axis=1)


@converts("shard_index", lod="X")
def shard_index(op: Call, b: Emitter) -> Result:
    ids, size = op.input(), -(-op.integer("index_num") // op.integer("nshards"))
    is_here = b.Equal(b.Div(ids, size), op.integer("shard_id"))
    return b.Where(is_here, b.Mod(ids, size), op.integer("ignore_value", -1))


@converts("cvm", out="Y", lod="X")
def shows_and_clicks(op: Call, b: Emitter) -> Result:
    """The first two columns count shows and clicks. They become logarithms, or are dropped."""
    op.ignore("CVM")
    rest = b.cut(op.input(), 2, axis=1)
    if not op.flag("use_cvm", True):
        return rest
    shows, clicks = (b.Log(b.Add(b.cut(op.input(), i, i + 1, axis=1), 1)) for i in (0, 1))
    return b.Concat(shows, b.Sub(clicks, shows), rest, axis=1)
