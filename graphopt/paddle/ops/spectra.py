"""Fourier transforms, and the framing of signals."""

import numpy as np

from graphopt.ir import dtypes
from graphopt.ir.graph import Value
from graphopt.paddle.call import Call, Result, converts
from graphopt.paddle.emitter import Emitter, Size, axis_of, rank
from graphopt.paddle.ops.complex_numbers import Parts, conjugate, packed, product, unpacked

# Up to this length, a product with a table of waves is faster than onnxruntime's DFT.
_LONGEST_TABLE = 1024


def _transform(b: Emitter, x: Parts, axis: int, length: Size, kept: Size, forward: bool) -> Parts:
    """The first `kept` sums, unscaled, of `x` with zeros added up to `length`."""
    x, dtype = [b.move_axis(part, axis, -1) for part in x], x[0].dtype
    given = b.size(x[0], -1)
    numbers = [size for size in (given, kept, length) if isinstance(size, int)]
    if len(numbers) == 3 and numbers[2] <= _LONGEST_TABLE:
        turns = np.outer(np.arange(numbers[0]), np.arange(numbers[1])) / numbers[2]
        # Rounding makes the zeros exact, and adding 0 drops their sign. Both decide a phase.
        waves = np.exp((-2j if forward else 2j) * np.pi * (turns % 1)).round(15) + 0
        y = product(b, b.MatMul, x, [b.constant(each, dtype) for each in (waves.real, waves.imag)])
    else:
        leading = b.sizes(x[0], 0, -1)
        rows = packed(b, x if forward else conjugate(b, x))
        # In float32 the runtime loses digits on a length that is no power of two.
        rows = b.cast(b.reshape(rows, b.product(leading), given, len(x)), dtypes.DOUBLE)
        sums = b.cut(b.cast(b.DFT(rows, b.scalar(length), axis=1), dtype), 0, kept, axis=1)
        y = unpacked(b, b.reshape(sums, *leading, kept, 2))
        y = y if forward else conjugate(b, y)
    return [b.move_axis(part, -1, axis) for part in y]


def _half(b: Emitter, length: Size) -> Size:
    """How many of a real signal's frequencies differ."""
    return length // 2 + 1 if isinstance(length, int) else b.Add(b.Div(length, 2), 1)


def _normalized(op: Call, b: Emitter, parts: Parts, lengths: list[Size]) -> Parts:
    kind = op.choice("normalization", ("forward", "backward", "ortho"))
    if kind == ("backward" if op.flag("forward") else "forward"):
        return parts
    count = b.Cast(b.scalar(b.product(lengths)), to=parts[0].dtype)
    return [b.Div(part, b.Sqrt(count) if kind == "ortho" else count) for part in parts]


@converts("complex fft_r2c", "complex fft_c2c")
def fourier(op: Call, b: Emitter) -> Result:
    x, halves = op.inputs(), op.flag("onesided")
    axes = [axis_of(x[0], axis) for axis in op.integers("axes")]
    lengths = [b.size(x[0], axis) for axis in axes]
    for axis, length in zip(reversed(axes), reversed(lengths), strict=True):
        kept = _half(b, length) if halves and axis == axes[-1] else length
        x = _transform(b, x, axis, length, kept, op.flag("forward"))
    return _normalized(op, b, x, lengths)


@converts("complex fft_c2r")
def fourier_to_real(op: Call, b: Emitter) -> Result:
    """A frequency counts twice if its mirror image is left out."""
    x, forward = op.inputs(), op.flag("forward")
    *axes, last = (axis_of(x[0], axis) for axis in op.integers("axes"))
    lengths, given = [b.size(x[0], axis) for axis in axes], b.size(x[0], last)
    for axis, length in zip(axes, lengths, strict=True):
        x = _transform(b, x, axis, length, length, forward)
    usual = 2 * (given - 1) if isinstance(given, int) else b.Mul(b.Sub(given, 1), 2)
    length = op.integer("last_dim_size", 0) or usual
    mirrored = b.Greater(b.Mod(b.Mul(b.count_to(given), 2), b.scalar(length)), 0)
    counts = b.aligned(b.Add(b.Cast(mirrored, to=x[0].dtype), 1), last, rank(x[0]))
    x = [b.assume(b.Mul(part, counts), part.dtype, part.shape) for part in x]
    real, _ = _transform(b, x, last, length, length, forward)
    return _normalized(op, b, [real], [*lengths, length])


def _frames(b: Emitter, x: Value, length: int, hop: int, axis: int) -> Value:
    """The axis becomes two: the frame, and the place in it."""
    starts = b.Range(0, b.Sub(b.scalar(b.size(x, axis)), length - 1), hop)
    places = b.Add(b.Unsqueeze(starts, axes=[1]), b.count_to(length))
    return b.Gather(x, places, axis=axis_of(x, axis))


@converts("frame")
def frame(op: Call, b: Emitter) -> Result:
    axis = op.choice("axis", (0, -1), -1)
    frames = _frames(b, op.input(), op.integer("frame_length"), op.integer("hop_length"), axis)
    return b.move_axis(frames, -1, -2) if axis else frames


@converts("overlap_add")
def overlap_add(op: Call, b: Emitter) -> Result:
    x, hop, last = op.input(), op.integer("hop_length"), op.choice("axis", (0, -1), -1)
    x = b.move_axis(b.move_axis(x, -1, 0), -1, 1) if last else x
    count, length, *rest = b.sizes(x)
    starts = b.Unsqueeze(b.Mul(b.count_to(count), hop), axes=[1])
    places = b.flat(b.Add(starts, b.count_to(length)))
    total = b.Add(b.Mul(b.Sub(b.vector(count), 1), hop), b.vector(length))
    samples = b.reshape(x, b.product([count, length]), *rest)
    y = b.scatter_rows(b.full(0, x.dtype, total, *rest), places, samples, "add")
    return b.move_axis(y, 0, -1) if last else y


@converts("complex stft")
def short_time_fourier(op: Call, b: Emitter) -> Result:
    length = op.integer("n_fft")
    frames = b.Mul(_frames(b, op.input(), length, op.integer("hop_length"), -1), op.input("Window"))
    kept = _half(b, length) if op.flag("onesided", True) else length
    factor = length**-0.5 if op.flag("normalized") else 1
    parts = _transform(b, [frames], rank(frames) - 1, length, kept, True)
    return [b.move_axis(b.times(part, factor), -1, -2) for part in parts]
