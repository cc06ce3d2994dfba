"""Drops the `value_info` entries that are wrong. Runtimes believe them, to their harm."""

from graphopt.ir.graph import Value
from graphopt.ir.rewriter import Rewriter


def contradicts(value: Value) -> bool:
    """Whether the file declares a type, rank or size other than the one that was proved."""
    if value.declared is None or not value.declared.type.HasField("tensor_type"):
        return False
    declared = value.declared.type.tensor_type
    if declared.elem_type and value.dtype and declared.elem_type != value.dtype:
        return True
    if value.shape is None or not declared.HasField("shape"):
        return False
    if len(declared.shape.dim) != len(value.shape):
        return True
    return any(isinstance(size, int) and size != fixed for size, fixed in _fixed_sizes(value))


def _fixed_sizes(value: Value) -> list[tuple[object, int]]:
    """The proved size beside each size that is declared as a number."""
    assert value.declared is not None
    pairs = zip(value.shape or (), value.declared.type.tensor_type.shape.dim, strict=False)
    return [
        (s, dim.dim_value) for s, dim in pairs if dim.HasField("dim_value") and dim.dim_value >= 0
    ]


def drop_stale_declarations(rewriter: Rewriter) -> None:
    for graph in rewriter.model.graphs():
        inputs = set(graph.inputs)
        for value in [v for v in graph.values() if v.declared is not None and v not in inputs]:
            # A number where the size varies is left from an export with fixed shapes.
            stale = contradicts(value) or any(size != fixed for size, fixed in _fixed_sizes(value))
            if stale and rewriter.allows("stale_shape", value):
                with rewriter.edit("stale_shape", value):
                    _forget_type(value)


def _forget_type(value: Value) -> None:
    assert value.declared is not None
    kept = type(value.declared)()
    kept.CopyFrom(value.declared)
    kept.type.tensor_type.ClearField("shape")
    kept.type.tensor_type.elem_type = value.dtype
    value.declared = kept if kept.doc_string or kept.metadata_props else None
