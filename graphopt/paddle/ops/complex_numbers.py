"""Operators on complex numbers, which come as a real and an imaginary part."""

from collections.abc import Callable

from graphopt.ir import dtypes
from graphopt.ir.graph import Value
from graphopt.paddle.call import Call, Result, converts
from graphopt.paddle.emitter import Emitter, rank
from graphopt.paddle.ops.assorted import angle_of
from graphopt.paddle.ops.products import transposed

Parts = list[Value]  # a real tensor has only one


def both(b: Emitter, parts: Parts) -> Parts:
    return parts if len(parts) == 2 else [parts[0], b.full_like(0, parts[0])]


def conjugate(b: Emitter, parts: Parts) -> Parts:
    return [parts[0], *map(b.Neg, parts[1:])]


def product(b: Emitter, times: Callable[[Value, Value], Value], x: Parts, y: Parts) -> Parts:
    if len(x) == 1 or len(y) == 1:
        return [times(left, right) for left in x for right in y]
    real = b.Sub(times(x[0], y[0]), times(x[1], y[1]))
    return [real, b.Add(times(x[0], y[1]), times(x[1], y[0]))]


def packed(b: Emitter, parts: Parts) -> Value:
    """The parts along a new last axis."""
    return b.Concat(*(b.Unsqueeze(part, axes=[rank(part)]) for part in parts), axis=-1)


def unpacked(b: Emitter, x: Value) -> Parts:
    return [b.pick(x, index, rank(x) - 1) for index in (0, 1)]


def _squared_size(b: Emitter, parts: Parts) -> Value:
    return b.Add(*(b.Mul(part, part) for part in parts))


@converts("complex as_complex")
def as_complex(op: Call, b: Emitter) -> Result:
    return unpacked(b, op.input())


@converts("complex as_real")
def as_real(op: Call, b: Emitter) -> Result:
    return packed(b, op.inputs())


@converts("complex complex")
def from_parts(op: Call, b: Emitter) -> Result:
    real, imaginary = op.input("X"), op.input("Y")
    return [b.Expand(real, b.Shape(imaginary)), b.Expand(imaginary, b.Shape(real))]


@converts("complex real", "complex imag")
def one_part(op: Call, _: Emitter) -> Result:
    return op.inputs()[op.type.endswith("imag")]


@converts("complex cast")
def cast(op: Call, b: Emitter) -> Result:
    """A real number keeps the real part."""
    op.ignore("in_dtype", "out_dtype")
    dtype = op.declared_type()
    if dtype == dtypes.BOOL:
        raise op.unsupported("out_dtype")
    return [b.cast(part, dtype) for part in both(b, op.inputs())[: op.output_count()]]


@converts("complex conj")
def conj(op: Call, b: Emitter) -> Result:
    return conjugate(b, op.inputs())


@converts("complex abs")
def size(op: Call, b: Emitter) -> Result:
    return b.Sqrt(_squared_size(b, op.inputs()))


@converts("complex angle")
def phase(op: Call, b: Emitter) -> Result:
    real, imaginary = op.inputs()
    return angle_of(b, imaginary, real)


@converts("complex exp")
def exp(op: Call, b: Emitter) -> Result:
    real, angle = op.inputs()
    return product(b, b.Mul, [b.Exp(real)], [b.Cos(angle), b.Sin(angle)])


@converts("complex scale")
def scale(op: Call, b: Emitter) -> Result:
    real, imaginary = op.inputs()
    factor, bias = op.scalar("scale", real.dtype, 1, "ScaleTensor"), op.number("bias", 0)
    if op.flag("bias_after_scale", True):
        return [b.Add(b.Mul(real, factor), bias), b.Mul(imaginary, factor)]
    return [b.Mul(b.Add(real, bias), factor), b.Mul(imaginary, factor)]


@converts(*(f"complex elementwise_{name}" for name in ("add", "sub", "mul", "div")))
def arithmetic(op: Call, b: Emitter) -> Result:
    op.choice("axis", [-1], -1)
    x, y, name = op.inputs("X"), op.inputs("Y"), op.type[-3:].title()
    if name == "Mul":
        return product(b, b.Mul, x, y)
    if name == "Div":
        if len(y) == 2:
            x, y = product(b, b.Mul, x, conjugate(b, y)), [_squared_size(b, y)]
        return [b.Div(part, y[0]) for part in x]
    return [b.node(name, pair).output for pair in zip(both(b, x), both(b, y), strict=True)]


@converts("complex matmul_v2")
def matmul(op: Call, b: Emitter) -> Result:
    x, y = (
        [transposed(b, part, op.flag(f"trans_{slot.lower()}")) for part in op.inputs(slot)]
        for slot in "XY"
    )
    return product(b, b.MatMul, x, y)


@converts("complex pad")
def pad(op: Call, b: Emitter) -> Result:
    (real, imaginary), pairs = op.inputs(), op.integers("paddings")
    pads, fill = pairs[::2] + pairs[1::2], op.scalar("pad_value", real.dtype, 0)
    return [b.Pad(real, pads=pads, value=fill), b.Pad(imaginary, pads=pads)]
