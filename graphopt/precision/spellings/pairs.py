"""Convolutions for a runtime that `wants_pairs`: only what they read is rounded."""

from graphopt.analysis import resizes
from graphopt.ir.graph import Node, Value
from graphopt.ir.rewriter import Rewriter
from graphopt.precision.methods.grids import Grid
from graphopt.precision.methods.images import by_channel
from graphopt.precision.spellings.levels import Spelling
from graphopt.precision.spellings.qlinear import rounded_weights


def write_pairs(rewriter: Rewriter, spell: Spelling) -> None:
    build, region = spell.build, spell.ranges.region
    grids = {node.inputs[0]: spell.ranges.grid(node.inputs[0]) for node in region}
    for image, grid in grids.items():
        layers = [user for user in image.uses if user in region]
        others = [user for user in image.uses if user not in region]
        are_sums = all(user.op == "Add" and user.graph is build.graph for user in others)
        shortcuts = others if are_sums else []
        build.position = image.producer.position if image.producer else 0
        rounded = _rounded(spell, image, grid, others == shortcuts)
        for node in layers:
            levels, scales, bias = rounded_weights(spell, node, grid)
            weight = spell.weight(levels, scales / grid.step)
            corrected = build.constant(bias.astype("f"), name=f"{levels.name}.bias")
            rewriter.set_inputs(node, [rounded, weight, corrected])
        # If a shortcut reads the levels too, the image is never written in float.
        if shortcuts:
            whole = rounded if grid.is_even else build.Mul(rounded, by_channel(grid.spread, image))
            rewriter.substitute(image, whole, shortcuts)


def _rounded(spell: Spelling, image: Value, grid: Grid, is_only_use: bool) -> Value:
    """Picking pixels commutes with rounding them, and is faster in integers."""
    build, maker = spell.build, image.producer
    if is_only_use and maker is not None and _picks_pixels(maker):
        source = maker.inputs[0]
        rounded = _rounded(spell, source, grid, len(source.uses) == 1)
        return build.like(maker, [rounded, *maker.inputs[1:]]).output
    numbers = image if grid.is_even else build.Mul(image, by_channel(1 / grid.spread, image))
    return spell.operand(spell.on(numbers, grid))


def _picks_pixels(node: Node) -> bool:
    if node.op == "Resize":
        return tuple(resizes.repeats(node) or ())[:2] == (1, 1)
    return node.op == "MaxPool" and len(node.outputs) == 1
