"""The types of the attributes that shape rules and rewrites compute with."""

from numbers import Integral, Real

import numpy as np

from graphopt.ir.graph import Graph, Node
from graphopt.ir.tensor import Array, Tensor

_SINGLE = {
    Integral: "axis batch_dims blocksize block_size end group hidden_size k kv_num_heads "
    "n_supports n_targets num_scan_inputs q_num_heads start targets to dtype output_dtype "
    "stash_type transA transB",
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
_ARRAY_TYPES = {int: np.int64, float: np.float32, str: object}


def are_well_typed(node: Node) -> bool:
    """False in a damaged file, and in a function whose caller sets one of them."""
    for name, given in node.attrs.items():
        kind = Tensor if (name, node.op) == ("value", "ConstantOfShape") else _TYPES.get(name)
        if kind is not None and not isinstance(given, kind):
            return False
        if kind is tuple and not all(isinstance(item, Integral) for item in given):
            return False
    return True


def listed(node: Node, name: str, kind: type) -> Array:
    """A list of int, float or str. It is empty if the node has none of that kind."""
    given = node.attrs.get(name)
    is_list = isinstance(given, tuple) and all(isinstance(item, kind) for item in given[:1])
    return np.array(given if is_list else (), _ARRAY_TYPES[kind])


def length(node: Node, *names: str) -> int:
    """Of these lists together."""
    return sum(len(given) for given in map(node.attrs.get, names) if isinstance(given, tuple))
