"""The IR version, which a runtime checks before the opset: it refuses one newer than itself."""

from collections.abc import Iterator

from graphopt.ir import dtypes
from graphopt.ir.graph import Model
from graphopt.ir.proto import FunctionProto, TypeProto
from graphopt.ir.rewriter import Rewriter
from graphopt.ir.to_proto import type_of
from graphopt.passes import Remarks
from graphopt.passes.simplify.functions import body_nodes

# Version 3 wants each weight listed as an input, so nothing is lowered to it.
_LOWEST = 4
# By the first opset that needs it.
_OF_OPSETS = {
    "": {9: 4, 10: 5, 11: 6, 12: 7, 15: 8, 19: 9, 21: 10, 23: 11, 24: 12, 25: 13, 28: 14},
    "ai.onnx.ml": {2: 6, 3: 8, 4: 9, 5: 10},
}
# By the first element type that needs it: float8, int4, float4, float8e8m0, int2, float6.
_OF_TYPES = {17: 9, 21: 10, 23: 11, 24: 12, 25: 13, 27: 14}
_NODE_METADATA, _DEVICES = 10, 11


def for_opset(opset: int, domain: str = "") -> int:
    return _reached(_OF_OPSETS.get(domain, {}), opset)


def for_function(function: FunctionProto) -> int:
    return 10 if function.overload else 9 if function.attribute_proto else 8


def set_to(rewriter: Rewriter, version: int) -> None:
    if rewriter.model.header.ir_version != version:
        with rewriter.edit_header("set_ir_version", "ir_version"):
            rewriter.model.header.ir_version = version


def lower(rewriter: Rewriter) -> None:
    """To the oldest that holds the model."""
    model = rewriter.model
    for domain, opset in model.opsets.items():
        if for_opset(opset, domain) > for_opset(model.opset):
            drop_if_unused(rewriter, domain)
    needed = max(version for version, _ in _needs(model))
    set_to(rewriter, min(needed, model.header.ir_version))


def drop_if_unused(rewriter: Rewriter, domain: str) -> None:
    model = rewriter.model
    used = {node.domain for node in model.walk()}
    used.update(node.domain for node in body_nodes(model))
    if domain not in used:
        rewriter.drop_import(domain)


def remarks(model: Model) -> Remarks:
    found, version, due = Remarks(), model.header.ir_version, max(_LOWEST, for_opset(model.opset))
    if version > due:
        causes = ", ".join(sorted({what for needed, what in _needs(model) if needed > due}))
        found.warnings.append(
            f"the IR version is {version}, not the {due} of opset {model.opset}, "
            f"because of {causes}; an old runtime may refuse it"
        )
    notes = [node.notes for node in model.walk() if node.notes is not None]
    if version < _NODE_METADATA and any(each.metadata_props for each in notes):
        found.notes.append(f"readers of IR version {version} skip the metadata of nodes")
    if version < _DEVICES and model.header.configuration:
        found.notes.append(f"readers of IR version {version} skip the device configurations")
    return found


def _needs(model: Model) -> Iterator[tuple[int, str]]:
    """Each thing without which the model means something else, and the version it came with."""
    yield _LOWEST, "weights that are no inputs"
    for domain, opset in model.opsets.items():
        yield for_opset(opset, domain), f"opset {opset} of {domain or 'ai.onnx'}"
    for function in model.header.functions:
        yield for_function(function), "local functions"
    if model.training:
        yield 7, "training_info"
    for graph in model.graphs():
        if graph.sparse:
            yield 6, "sparse weights"
        if graph.notes is not None and graph.notes.quantization_annotation:
            yield 5, "quantization annotations"
        for value in graph.values():
            if value.container is not None or dtypes.is_exotic(value.dtype):
                yield from _needs_of_type(type_of(value))


def _needs_of_type(message: TypeProto) -> Iterator[tuple[int, str]]:
    kind = message.WhichOneof("value")
    if kind in ("optional_type", "sparse_tensor_type"):
        yield 8, "optional or sparse values"
    if kind in ("optional_type", "sequence_type"):
        yield from _needs_of_type(getattr(message, kind).elem_type)
    elif kind in ("tensor_type", "sparse_tensor_type"):
        dtype = getattr(message, kind).elem_type
        yield _reached(_OF_TYPES, dtype), f"the type {dtypes.name(dtype)}"


def _reached(versions: dict[int, int], number: int) -> int:
    return max((version for first, version in versions.items() if first <= number), default=3)
