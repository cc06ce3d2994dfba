"""The attributes that may go unread, because they don't change what an operator computes."""

import re
from typing import Any

# Where and how fast an operator runs, and what tools have noted about it.
_HINTS = """
op_role op_role_var op_namescope op_device force_cpu place place_type name struct_name
stop_gradient persistable is_test use_cudnn use_mkldnn use_onednn mkldnn_data_type
onednn_data_type use_quantizer use_addto workspace_size_MB exhaustive_search force_fp32_output
skip_eager_deletion_vars with_quant_attr out_threshold skip_quant
quantization_type activation_bits weight_bits bit_length
@ALL_KERNELS_MUST_COMPUTE_RUNTIME_SHAPE@
Scale_in Scale_out Scale_x Scale_y Scale_weights Scale_in_eltwise scale_x scale_y scale_out
"""
HINTS = frozenset(_HINTS.split())
# Settings of features that are off, at the values that Paddle gives them then.
_IDLE = {"data_format": "AnyLayout", "fuse_brelu_threshold": 6.0, "head_number": 1}


def is_harmless(name: str, value: Any) -> bool:
    """Paddle adds features as attributes that are off, zero or empty in older programs."""
    if name in HINTS or re.fullmatch(r"\w+\d_threshold", name):  # the range that a slot was seen in
        return True
    return not value or _IDLE.get(name) == value
