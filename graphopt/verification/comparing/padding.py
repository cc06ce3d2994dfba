"""Leaves the rows of padding out of a comparison, as `--ignore-padding` asks."""

import numpy as np

from graphopt.ir.proto import GraphProto, ValueInfoProto
from graphopt.runtimes import Values


class IgnoredPadding:
    def __init__(self, candidate: GraphProto, mask: str | None) -> None:
        self.mask = mask
        is_open = any(each.name == mask and not _has_fixed_length(each) for each in candidate.input)
        # A row of two logits has the shape of a mask of two tokens.
        by_token = (each for each in candidate.output if not (is_open and _has_fixed_length(each)))
        self.outputs = [] if mask is None else [each.name for each in by_token]

    def forgiven(self, known: Values, got: Values) -> Values:
        """`got`, with the original's numbers in the place of its finite ones for the padding.

        `known` has the inputs, and what the original made of them.
        """
        mask, forgiven = known.get(self.mask or ""), dict(got)
        if not isinstance(mask, np.ndarray):
            return got
        for name in self.outputs:
            want, found = known.get(name), got.get(name)
            if not (isinstance(want, np.ndarray) and isinstance(found, np.ndarray)):
                continue
            is_alike = (want.shape, want.dtype) == (found.shape, found.dtype)
            if is_alike and want.dtype.kind in "biuf" and want.shape[:2] == mask.shape:
                is_padding = np.expand_dims(mask == 0, tuple(range(2, want.ndim)))
                forgiven[name] = np.where(is_padding & np.isfinite(found), want, found)
        return forgiven


def _has_fixed_length(value: ValueInfoProto) -> bool:
    return any(dim.dim_value > 0 for dim in value.type.tensor_type.shape.dim[1:2])
