"""The window of a convolution or a pool, axis by axis."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from graphopt.ir import dtypes
from graphopt.ir.graph import Node

TO_THE_END = 2**63 - 1  # of a Slice


class Window(NamedTuple):
    """Along one axis. With its defaults, it leaves that axis as it is."""

    taps: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0  # padding
    after: int = 0

    @property
    def reach(self) -> int:
        """From its first tap to its last."""
        return (self.taps - 1) * self.dilation


def windows_of(convolution: Node) -> list[Window] | None:
    """None unless its weight is a float32 constant, and its padding is the same for any input."""
    weight, attrs = convolution.inputs[1].tensor, convolution.attrs
    if convolution.suspect or weight is None or weight.dtype != dtypes.FLOAT or not weight.size:
        return None
    kernel, mode = weight.shape[2:], attrs.get("auto_pad", "NOTSET")
    ones = (1,) * len(kernel)
    strides, dilations = attrs.get("strides") or ones, attrs.get("dilations") or ones
    pads = attrs.get("pads") or (0, 0) * len(kernel)
    if not kernel or attrs.get("kernel_shape", kernel) != kernel or "output_shape" in attrs:
        return None
    if (len(strides), len(dilations), len(pads)) != (len(kernel), len(kernel), 2 * len(kernel)):
        return None
    if min(*strides, *dilations) < 1 or min(pads) < 0 or (mode != "NOTSET" and any(pads)):
        return None
    if mode.startswith("SAME"):
        if strides != ones or dilations != ones or convolution.op != "Conv":
            return None
        less, more = [(taps - 1) // 2 for taps in kernel], [taps // 2 for taps in kernel]
        pads = less + more if mode == "SAME_UPPER" else more + less
    return list(map(Window, kernel, strides, dilations, pads, pads[len(kernel) :]))


def attributes_of(windows: Sequence[Window]) -> dict[str, Any]:
    """For a Conv. None stands for a default."""
    taps, strides, dilations, before, after = zip(*windows, strict=True)
    return {
        "kernel_shape": taps,
        "strides": strides if max(strides) > 1 else None,
        "dilations": dilations if max(dilations) > 1 else None,
        "pads": before + after if any(before + after) else None,
        "auto_pad": None,
    }


def is_padded(windows: Sequence[Window]) -> bool:
    return any(window.before or window.after for window in windows)


def has_finite_weight(convolution: Node) -> bool:
    """Only then is it the same whether a kernel skips the padding or multiplies its zeros."""
    weight = convolution.inputs[1].array
    return weight is not None and bool(np.isfinite(weight).all())
