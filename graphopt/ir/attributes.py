"""The types of the attributes that shape rules and rewrites compute with."""

from numbers import Integral, Real

from graphopt.ir.graph import Graph, Node
from graphopt.ir.tensor import Tensor

_SINGLE = {
    Integral: "axis batch_dims blocksize block_size end group hidden_size k kv_num_heads "
    "num_scan_inputs q_num_heads start to dtype output_dtype stash_type transA transB",
    Real: "alpha beta epsilon min max",
    str: "auto_pad mode equation coordinate_transformation_mode",
    Graph: "body then_branch else_branch",
}
_LISTS = "axes dilations ends kernel_shape output_padding pads perm shape split starts strides "
_LISTS += "scan_input_axes scan_output_axes"
_TYPES: dict[str, type] = {
    **{name: kind for kind, names in _SINGLE.items() for name in names.split()},
    **dict.fromkeys(_LISTS.split(), tuple),
}


def are_well_typed(node: Node) -> bool:
    """False in a damaged file, and in a function whose caller sets one of them."""
    for name, given in node.attrs.items():
        kind = Tensor if (name, node.op) == ("value", "ConstantOfShape") else _TYPES.get(name)
        if kind is not None and not isinstance(given, kind):
            return False
        if kind is tuple and not all(isinstance(item, Integral) for item in given):
            return False
    return True
