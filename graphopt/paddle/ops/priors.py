"""The boxes that a detector lays over each cell of a feature map."""

import math
from itertools import product

import numpy as np

from graphopt.ir.graph import Value
from graphopt.paddle.call import Call, Result, converts
from graphopt.paddle.emitter import Emitter


def extent(b: Emitter, image: Value, dtype: int) -> Value:
    """Width and height."""
    return b.Cast(b.vector(b.size(image, 3), b.size(image, 2)), to=dtype)


def cells(b: Emitter, image: Value) -> Value:
    """[row, column, 2]: the column and the row of each cell."""
    plane = b.vector(*b.sizes(image, 2), 1)
    lines = (b.aligned(b.count_to(b.size(image, axis)), axis - 2, 3) for axis in (3, 2))
    return b.Cast(b.Concat(*(b.Expand(line, plane) for line in lines), axis=2), to=image.dtype)


def _prior_sizes(op: Call) -> list[tuple[float, float]]:
    ratios, flips = [1.0], op.flag("flip", True)
    for ratio in op.numbers("aspect_ratios", []):
        if all(abs(ratio - other) >= 1e-6 for other in ratios):
            ratios += [ratio, 1 / ratio] if flips else [ratio]
    largest, sizes = op.numbers("max_sizes", []), []
    for index, size in enumerate(op.numbers("min_sizes")):
        boxes = [(size * math.sqrt(ratio), size / math.sqrt(ratio)) for ratio in ratios]
        place = 1 if op.flag("min_max_aspect_ratios_order") else len(boxes)
        if largest:
            side = math.sqrt(size * largest[index])
            boxes.insert(place, (side, side))
        sizes += boxes
    return sizes


def _steps(op: Call, b: Emitter) -> tuple[Value, Value]:
    """Width and height: of the image, and of a cell in it."""
    x, steps = op.input("Input"), [op.number("step_w", 0), op.number("step_h", 0)]
    image = extent(b, op.input("Image"), x.dtype)
    return image, b.Div(image, extent(b, x, x.dtype)) if 0 in steps else b.constant(steps, x.dtype)


def _centers(op: Call, b: Emitter, step: Value) -> Value:
    places = b.Add(cells(b, op.input("Input")), op.number("offset", 0.5))
    return b.Unsqueeze(b.Mul(places, step), axes=[2])


def _with_variances(op: Call, b: Emitter, boxes: Value, slot: str = "Boxes") -> Result:
    variances = b.constant(op.numbers("variances"), boxes.dtype)
    return {slot: boxes, "Variances": b.Expand(variances, b.Shape(boxes))}


@converts("prior_box")
def prior_boxes(op: Call, b: Emitter) -> Result:
    image, step = _steps(op, b)
    centers, halves = _centers(op, b, step), b.constant(np.array(_prior_sizes(op)) / 2, step.dtype)
    boxes = b.Concat(*(b.Div(side(centers, halves), image) for side in (b.Sub, b.Add)), axis=3)
    return _with_variances(op, b, b.Clip(boxes, min=0, max=1) if op.flag("clip", True) else boxes)


@converts("density_prior_box")
def dense_prior_boxes(op: Call, b: Emitter) -> Result:
    """Each size is repeated on a small grid of whole pixels within the cell."""
    image, step = _steps(op, b)
    rows = [
        (density, density, column + 0.5, row + 0.5, size * ratio**0.5 / 2, size / ratio**0.5 / 2)
        for size, density in zip(op.numbers("fixed_sizes"), op.integers("densities"), strict=True)
        for ratio in op.numbers("fixed_ratios")
        for row, column in product(range(density), repeat=2)
    ]
    densities, places, halves = (b.constant(x, step.dtype) for x in np.hsplit(np.array(rows), 3))
    side = b.Floor(b.ReduceMean(step))
    shifts = b.Sub(b.Mul(b.Floor(b.Div(side, densities)), places), b.Mul(side, 0.5))
    centers = b.Add(_centers(op, b, step), shifts)
    low, high = (b.Div(end(centers, halves), image) for end in (b.Sub, b.Add))
    boxes = b.Concat(b.Relu(low), b.Min(high, 1), axis=3)
    boxes = b.Clip(boxes, min=0, max=1) if op.flag("clip", True) else boxes
    return _with_variances(op, b, b.Flatten(boxes, axis=3) if op.flag("flatten_to_2d") else boxes)


@converts("anchor_generator")
def anchors(op: Call, b: Emitter) -> Result:
    x, stride = op.input("Input"), np.array(op.numbers("stride"))
    sizes = []
    for ratio in op.numbers("aspect_ratios"):
        width = math.floor(math.sqrt(stride.prod() / ratio) + 0.5)
        base = np.array([width, math.floor(width * ratio + 0.5)]) / stride
        sizes += [base * size for size in op.numbers("anchor_sizes")]
    center, halves = op.number("offset", 0.5) * (stride - 1), (np.array(sizes) - 1) / 2
    origins = b.Unsqueeze(b.Mul(cells(b, x), b.constant(stride, x.dtype)), axes=[2])
    ends = (b.Add(origins, b.constant(center + end, x.dtype)) for end in (-halves, halves))
    return _with_variances(op, b, b.Concat(*ends, axis=3), "Anchors")
