"""What each runtime loads, has kernels for, fuses by itself, gets wrong and runs slowly."""

import re
from dataclasses import replace
from difflib import get_close_matches

from graphopt.errors import GraphoptError
from graphopt.ir.target import Quirk, SlowCase, Target
from graphopt.options import Options
from graphopt.runtimes import Genai, OrtSession
from graphopt.targets import onnxruntime, opencv, openvino
from graphopt.targets.onnxruntime import ONNXRUNTIME
from graphopt.targets.onnxruntime_versions import VERSIONS, with_flawed_attention
from graphopt.targets.opencv import OPENCV
from graphopt.targets.openvino import OPENVINO
from graphopt.targets.speeds import Speeds

__all__ = [
    "ONNXRUNTIME",
    "TARGETS",
    "onnxruntime_of",
    "speeds_of",
    "target_for",
    "target_named",
    "with_flawed_attention",
]

TARGETS = {each.name: each for each in (ONNXRUNTIME, OPENVINO, OPENCV)}
# Without a target, any version that has the result's opset may load it.
_ANY_ONNXRUNTIME = replace(
    ONNXRUNTIME,
    quirks=ONNXRUNTIME.quirks | {Quirk.ATTENTION_SPOILS_MASKED_ROWS},
    pairs_neighbours=False,  # other runtimes may load it too
)
_SPEEDS = {
    ONNXRUNTIME.name: onnxruntime.SPEEDS,
    OPENVINO.name: openvino.SPEEDS,
    OPENCV.name: opencv.SPEEDS,
}


def target_for(options: Options) -> Target:
    if options.target is None:
        # Only a user who asks for an opset or a target agrees to operators that refuse more.
        return replace(_ANY_ONNXRUNTIME, refusals_accepted=options.opset is not None)
    return replace(target_named(options.target), is_chosen=True, refusals_accepted=True)


def speeds_of(target: Target) -> Speeds:
    speeds = _SPEEDS.get(target.name) or Speeds()
    return speeds.with_block(target.channel_block) if target.channel_block else speeds


def target_named(given: str) -> Target:
    """As in `openvino` or `onnxruntime:1.17`. A third number in the version is passed over.

    `onnxruntime` alone is the installed version.
    """
    name, has_version, version = str(given).lower().partition(":")
    if name == Genai.name and not has_version:
        return _under_genai(onnxruntime_of(OrtSession.version()))
    if name not in (*TARGETS, Genai.name):
        near = get_close_matches(name, [*TARGETS, Genai.name], 1)
        hint = f" (did you mean {near[0]}?)" if near else ""
        known = ", ".join([*TARGETS, Genai.name, f"{ONNXRUNTIME.name}:VERSION"])
        raise GraphoptError(f"there is no target {given!r}{hint}; the targets are {known}")
    if not has_version:
        return onnxruntime_of(OrtSession.version()) if name == ONNXRUNTIME.name else TARGETS[name]
    if name != ONNXRUNTIME.name:
        raise GraphoptError(f"there is no target {given!r}; {name} takes no version")
    release = re.fullmatch(r"(\d+\.\d+)(\.\d+)?", version)
    if release is None or release[1] not in VERSIONS:
        nearest = ", ".join(f"{name}:{each}" for each in _nearest(version)[:2])
        oldest, *_, newest = VERSIONS
        raise GraphoptError(
            f"there is no target {given!r}; the nearest are {nearest}, "
            f"and the versions go from {oldest} to {newest}"
        )
    return VERSIONS[release[1]]


def _under_genai(target: Target) -> Target:
    """GroupQueryAttention needs no help with grouped heads."""
    slow = {**target.slow_cases, SlowCase.GROUPED_HEADS: 0}
    return replace(target, generates=True, slow_cases=slow)


def onnxruntime_of(version: str) -> Target:
    """The facts of an installed version, or of the nearest one that is known."""
    return VERSIONS[_nearest(version)[0]]


def _nearest(version: str) -> list[str]:
    def place(text: str) -> int:
        major, minor, *_ = (*map(int, re.findall(r"\d{1,9}", text)), 0, 0)
        return major * 1000 + minor

    return sorted(VERSIONS, key=lambda known: abs(place(known) - place(version)))
