"""One small function for each operator, by family. Importing a family registers it."""

from importlib import import_module

from graphopt.errors import GraphoptError
from graphopt.paddle.call import CONVERTERS, Entry
from graphopt.paddle.cutting import advice
from graphopt.paddle.ops.gradient import forward_type, gradient
from graphopt.paddle.program import Program

# Each module, with its title in the manual.
FAMILIES = {
    "activations": "Activations",
    "arithmetic": "Arithmetic and logic",
    "creation": "Making tensors",
    "layout": "Shapes",
    "indexing": "Indexing",
    "assignment": "Indexed assignment",
    "diagonals": "Diagonals",
    "tables": "Lookup tables",
    "reductions": "Reductions",
    "products": "Products",
    "convolution": "Convolution",
    "pooling": "Pooling",
    "resizing": "Resizing",
    "images": "Images",
    "sampling": "Sampling",
    "priors": "Priors and anchors",
    "detection": "Boxes",
    "nms": "Suppression",
    "proposals": "Proposals",
    "regions": "Region pooling",
    "normalization": "Normalization",
    "quantization": "Quantization",
    "complex_numbers": "Complex numbers",
    "spectra": "Spectra",
    "sequences": "Sequences",
    "recurrent": "Recurrent layers",
    "arrays": "Arrays and rank tables",
    "control_flow": "Control flow",
    "rowwise": "IfElse",
    "losses": "Losses",
    "optimizers": "Optimizers",
    "assorted": "Others",
}
for _family in FAMILIES:
    import_module(f"{__name__}.{_family}")
_WITHOUT_GRADIENT = {f"{__name__}.{family}" for family in ("arrays", "control_flow", "rowwise")}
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
