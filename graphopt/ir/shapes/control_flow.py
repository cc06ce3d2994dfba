"""Shape rules for If, Loop and Scan. What a subgraph declares is not trusted."""

from graphopt.ir import dims, dtypes, facts
from graphopt.ir.dims import Dim
from graphopt.ir.graph import Graph, Node
from graphopt.ir.shapes.analysis import Analysis, shape_rule
from graphopt.ir.shapes.common import Type, items, type_of

_HOPEFUL_DEPTH = 3  # a body is inferred up to three times, which must not compound without end


@shape_rule("If")
def branches(node: Node, analysis: Analysis) -> list[Type]:
    then, otherwise = node.attrs["then_branch"], node.attrs["else_branch"]
    for graph in (then, otherwise):
        analysis.infer_graph(graph)
    pairs = zip(then.outputs, otherwise.outputs, strict=True)
    return [_join(type_of(a), type_of(b)) for a, b in pairs]


@shape_rule(facts.ROWWISE_IF)
def rowwise_branches(node: Node, analysis: Analysis) -> list[Type]:
    mask, *operands = node.inputs
    for graph in node.subgraphs:
        for outer, inner in zip(operands, graph.inputs, strict=True):
            rows = graph.inputs[0].shape if inner is not graph.inputs[0] else None
            sizes = outer.shape and [rows[0] if rows else None, *outer.shape[1:]]
            analysis.settle(inner, Type(outer.dtype, sizes))
        analysis.infer_graph(graph)
    count = mask.shape[0] if mask.shape else None
    pairs = zip(*(graph.outputs for graph in node.subgraphs), strict=True)
    joined = [_join(type_of(a), type_of(b)) for a, b in pairs]
    return [Type(each.dtype, each.shape and [count, *each.shape[1:]]) for each in joined]


@shape_rule("Loop")
def loop(node: Node, analysis: Analysis) -> list[Type]:
    body, starts = node.attrs["body"], [type_of(value) for value in node.inputs[2:]]
    # onnxruntime gives these two the rank that the body declares, be it 0 or 1.
    for value, dtype in zip(body.inputs, (dtypes.INT64, dtypes.BOOL), strict=False):
        declared = value.declared.type.tensor_type if value.declared else None
        scalar = declared is None or (declared.HasField("shape") and not declared.shape.dim)
        analysis.settle(value, Type(dtype, () if scalar and dtype == dtypes.INT64 else None))
    carried = _carry(body, starts, 2, 1, analysis)
    trips, goes = items(node.input(0)), items(node.input(1))
    # With no pass at all, the stacked outputs take their shape from declarations.
    runs = trips is not None and dims.positive(trips[0]) and (goes == [1] or node.input(1) is None)
    stacked = [
        Type(
            value.dtype, [None, *_fixed(value.shape)] if runs and value.shape is not None else None
        )
        for value in body.outputs[1 + len(starts) :]
    ]
    return carried + stacked


@shape_rule("Scan")
def scan(node: Node, analysis: Analysis) -> list[Type]:
    body, count = node.attrs["body"], len(node.inputs) - node.attrs["num_scan_inputs"]
    if analysis.model.opset < 9:
        raise ValueError("Scan had a batch axis before opset 9")
    axes = node.attrs.get("scan_input_axes") or (0,) * (len(node.inputs) - count)
    steps: Dim | None = None
    for outer, inner, axis in zip(node.inputs[count:], body.inputs[count:], axes, strict=True):
        sizes = None if outer.shape is None else list(outer.shape)
        steps = steps if sizes is None else sizes.pop(axis)
        analysis.settle(inner, Type(outer.dtype, sizes))
    types = _carry(body, [type_of(value) for value in node.inputs[:count]], 0, 0, analysis)
    axes = node.attrs.get("scan_output_axes") or (0,) * (len(body.outputs) - count)
    for value, axis in zip(body.outputs[count:], axes, strict=True):
        stacked = None if value.shape is None else _fixed(value.shape)
        if stacked is not None:
            stacked.insert(axis % (len(stacked) + 1), steps)
        types.append(Type(value.dtype, stacked))
    return types


def _carry(
    body: Graph, starts: list[Type], first_input: int, first_output: int, analysis: Analysis
) -> list[Type]:
    """Assume that the carried values keep their shapes, and give up what a pass contradicts."""
    unknown = [Type(start.dtype, None, start.container) for start in starts]
    assumed = starts if analysis.depth < _HOPEFUL_DEPTH else unknown
    for attempt in range(3):
        for value, assumption in zip(body.inputs[first_input:], assumed, strict=False):
            analysis.settle(value, assumption)
        analysis.depth += 1
        analysis.infer_graph(body)
        analysis.depth -= 1
        results = body.outputs[first_output:]
        joined = [_join(a, type_of(value)) for a, value in zip(assumed, results, strict=False)]
        if [_sizes(each) for each in joined] == [_sizes(each) for each in assumed]:
            return joined
        assumed = joined if attempt == 0 else unknown
    return unknown


def _join(a: Type, b: Type) -> Type:
    """What holds for both."""
    dtype, container = a.dtype or b.dtype, a.container if a.container == b.container else None
    if a.shape is None or b.shape is None or len(a.shape) != len(b.shape):
        return Type(dtype, None, container)
    return Type(dtype, [x if x == y else None for x, y in zip(a.shape, b.shape, strict=True)])


def _sizes(found: Type) -> list[Dim | None] | None:
    return None if found.shape is None else list(found.shape)


def _fixed(shape: dims.Shape) -> list[Dim | None]:
    """A symbol of the body means something else in each pass, so it can't leave."""
    return [size if isinstance(size, int) else None for size in shape]
