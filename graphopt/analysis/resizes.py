"""What a Resize or an Upsample does, in any opset's spelling."""

import numpy as np

from graphopt.ir import dims, facts
from graphopt.ir.graph import Node, Value

RESIZES = ("Resize", "Upsample")
CENTRED = ("half_pixel", "pytorch_half_pixel", "half_pixel_symmetric")  # alike, for whole factors
_LARGEST_FACTOR = 1024


def mode(resize: Node) -> str:
    return str(resize.attrs.get("mode", "nearest"))


def coordinates(resize: Node) -> str:
    default = "asymmetric" if _is_early(resize) else "half_pixel"
    return str(resize.attrs.get("coordinate_transformation_mode", default))


def resized_axes(resize: Node) -> list[int]:
    """The axes that its scales or sizes are for."""
    rank = resize.inputs[0].rank or 0
    return [axis % rank for axis in resize.attrs.get("axes") or range(rank) if rank]


def factors(resize: Node) -> list[float | None]:
    """By how much it stretches each axis, where that is known."""
    before, after = resize.inputs[0].shape or (), resize.output.shape
    if after is None or coordinates(resize) == "tf_crop_and_resize":
        return [None] * len(before)
    if resize.input(3) is not None:
        pairs = zip(after, before, strict=True)
        quotients = (1 if a == b else dims.exact_quotient(a, b) if b else None for a, b in pairs)
        return [each if isinstance(each, int) else None for each in quotients]
    given = facts.argument(resize, "scales") or resize.inputs[min(2, len(resize.inputs) - 1)]
    scales = given.array if isinstance(given, Value) else np.asarray(given)
    axes = resized_axes(resize)
    known = [None] * len(axes) if scales is None else scales.ravel().tolist()
    by_axis = dict(zip(axes, known, strict=False))
    return [by_axis.get(axis, 1) for axis in range(len(before))]


def is_spatial(resize: Node) -> bool:
    """Whether it treats each channel of each image on its own."""
    found = factors(resize)
    # One of three axes interpolates along them all, and a weight of 0 still passes a NaN on.
    mixes = len(found) == 3 and mode(resize) != "nearest"
    return len(found) > 2 and found[:2] == [1, 1] and not mixes


def whole_factors(resize: Node) -> list[int] | None:
    """Those of a spatial upsampling, for all axes."""
    found = factors(resize)
    whole = [int(n) for n in found if n is not None and 1 <= n <= _LARGEST_FACTOR and n % 1 == 0]
    return whole if whole == found and is_spatial(resize) else None


def repeats(resize: Node) -> list[int] | None:
    """How often it repeats each pixel along each axis, if that is all it does."""
    found = whole_factors(resize) if mode(resize) == "nearest" else None
    if found is None or _is_early(resize):
        return found
    rounding, most = _rounding(resize), max(found)
    if coordinates(resize) == "asymmetric":
        is_exact = rounding == "floor" or (rounding == "round_prefer_floor" and most <= 2)
    else:
        is_exact = coordinates(resize) in CENTRED and rounding.startswith("round")
    return found if is_exact else None


def is_plain_upsampling(resize: Node) -> bool:
    """By whole factors that are constants, in the spelling that runtimes have a quick path for."""
    sizes = resize.input(3)
    is_constant = sizes is None or sizes.tensor is not None
    if not is_constant or "axes" in resize.attrs or whole_factors(resize) is None:
        return False
    if mode(resize) == "nearest":
        return coordinates(resize) == "asymmetric" and _rounding(resize) == "floor"
    usual = coordinates(resize) in ("asymmetric", "align_corners", "half_pixel")
    return mode(resize) == "linear" and usual


def _is_early(resize: Node) -> bool:
    """Before opset 11 there was one way to place and to round."""
    return len(resize.inputs) < 3


def _rounding(resize: Node) -> str:
    default = "floor" if _is_early(resize) else "round_prefer_floor"
    return str(resize.attrs.get("nearest_mode", default))
