"""One small function for each operator, by family. Importing a family registers it."""

from graphopt.errors import GraphoptError
from graphopt.paddle.call import CONVERTERS, Entry
from graphopt.paddle.cutting import advice
from graphopt.paddle.ops import (
    activations,
    arithmetic,
    arrays,
    assignment,
    assorted,
    complex_numbers,
    control_flow,
    convolution,
    creation,
    detection,
    diagonals,
    images,
    indexing,
    layout,
    losses,
    nms,
    normalization,
    optimizers,
    pooling,
    priors,
    products,
    proposals,
    quantization,
    recurrent,
    reductions,
    regions,
    resizing,
    rowwise,
    sampling,
    sequences,
    spectra,
    tables,
)
from graphopt.paddle.ops.gradient import forward_type, gradient
from graphopt.paddle.program import Program

FAMILIES = {
    "Activations": activations,
    "Arithmetic and logic": arithmetic,
    "Making tensors": creation,
    "Shapes": layout,
    "Indexing": indexing,
    "Indexed assignment": assignment,
    "Diagonals": diagonals,
    "Lookup tables": tables,
    "Reductions": reductions,
    "Products": products,
    "Convolution": convolution,
    "Pooling": pooling,
    "Resizing": resizing,
    "Images": images,
    "Sampling": sampling,
    "Priors and anchors": priors,
    "Boxes": detection,
    "Suppression": nms,
    "Proposals": proposals,
    "Region pooling": regions,
    "Normalization": normalization,
    "Quantization": quantization,
    "Complex numbers": complex_numbers,
    "Spectra": spectra,
    "Sequences": sequences,
    "Recurrent layers": recurrent,
    "Arrays and rank tables": arrays,
    "Control flow": control_flow,
    "IfElse": rowwise,
    "Losses": losses,
    "Optimizers": optimizers,
    "Others": assorted,
}
_WITHOUT_GRADIENT = {family.__name__ for family in (arrays, control_flow, rowwise)}
# Paddle trains with something else than the derivatives of these.
_ODD_GRADIENTS = ("cvm_grad", "data_norm_grad", "fused_embedding_seq_pool_grad", "group_norm_grad")


def converter_for(op_type: str) -> Entry | None:
    if op_type in CONVERTERS or op_type in _ODD_GRADIENTS:
        return CONVERTERS.get(op_type)
    forward = CONVERTERS.get(forward_type(op_type) or "")
    if forward is not None and forward.convert.__module__ not in _WITHOUT_GRADIENT:
        return Entry(gradient, "", None)
    return None


def converters_for(program: Program) -> dict[str, Entry]:
    """Raises one error that lists every operator without a converter."""
    types = sorted({operator.type for operator in program.main.walk()})
    found = {name: entry for name in types if (entry := converter_for(name)) is not None}
    if missing := [name for name in types if name not in found]:
        cut = advice(program, lambda operator: operator.type in missing)
        raise GraphoptError(f"unsupported Paddle operators: {', '.join(missing)}{cut}")
    return CONVERTERS | found
