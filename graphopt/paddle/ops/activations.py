"""Functions of one tensor, element by element."""

import math
from collections.abc import Callable
from typing import Any

from graphopt.ir import dtypes
from graphopt.ir.graph import Value
from graphopt.paddle.call import Call, Result, converts
from graphopt.paddle.emitter import Emitter, rank

_SAME_NAME = (
    "abs acos acosh asin asinh atan atanh ceil cos cosh erf exp floor log reciprocal relu "
    "sigmoid sign sin sinh softsign sqrt tan tanh"
)
# Paddle's operator -> ONNX's, and for each attribute ONNX's name and Paddle's default.
_PLAIN: dict[str, tuple[str, dict[str, tuple[str, float]]]] = {
    **{name: (name.capitalize(), {}) for name in _SAME_NAME.split()},
    "isnan_v2": ("IsNaN", {}),
    "isinf_v2": ("IsInf", {}),
    "celu": ("Celu", {"alpha": ("alpha", 1)}),
    "elu": ("Elu", {"alpha": ("alpha", 1)}),
    "hard_sigmoid": ("HardSigmoid", {"slope": ("alpha", 0.2), "offset": ("beta", 0.5)}),
    "selu": ("Selu", {"alpha": ("alpha", 1.6732632), "scale": ("gamma", 1.050701)}),
    "thresholded_relu": ("ThresholdedRelu", {"threshold": ("alpha", 1)}),
}
_ALSO_OF_INTEGERS = ("abs", "relu", "sign", "square", "trunc", "logical_not", "bitwise_not")
_FORMULAS: dict[str, Callable[[Emitter, Value], Value]] = {
    "square": lambda b, x: b.Mul(x, x),
    "rsqrt": lambda b, x: b.Reciprocal(b.Sqrt(x)),
    "log1p": lambda b, x: _log1p(b, x),
    "log2": lambda b, x: _logarithm(b, x, 2),
    "log10": lambda b, x: b.Div(b.Log(x), math.log(10)),
    # exp(x) - 1 would lose every digit near 0.
    "expm1": lambda b, x: b.Mul(b.Tanh(b.Mul(x, 0.5)), b.Add(b.Exp(x), 1)),
    "logsigmoid": lambda b, x: b.Neg(b.Softplus(b.Neg(x))),
    "silu": lambda b, x: b.Mul(x, b.Sigmoid(x)),
    "tanh_shrink": lambda b, x: b.Sub(x, b.Tanh(x)),
    "isfinite_v2": lambda b, x: b.Less(b.Abs(x), math.inf),
    "trunc": lambda b, x: truncated(b, x),
    "logical_not": lambda b, x: b.Not(b.cast(x, dtypes.BOOL)),
    "bitwise_not": lambda b, x: b.Not(x) if x.dtype == dtypes.BOOL else b.BitwiseNot(x),
}


def _argument(op: Call, b: Emitter) -> Value:
    """A function of integers may give floats."""
    x = op.input()
    if x.dtype in dtypes.FLOATS or op.type in _ALSO_OF_INTEGERS:
        return x
    return b.cast(x, dtypes.DOUBLE if op.declared_type() == dtypes.DOUBLE else dtypes.FLOAT)


def _logarithm(b: Emitter, x: Value, base: int) -> Value:
    """In float32, the quotient would miss the whole number at some powers of the base."""
    return b.cast(b.Div(b.Log(b.cast(x, dtypes.DOUBLE)), math.log(base)), x.dtype)


def _log1p(b: Emitter, x: Value) -> Value:
    """Near 0, what 1 + x rounds off is added to the logarithm, whose slope there is 1."""
    total = b.Add(x, 1)
    kept = b.Sub(b.Clip(total, min=0.5, max=1.5), 1)
    return b.Add(b.Log(total), b.Sub(b.Clip(x, min=-0.5, max=0.5), kept))


def truncated(b: Emitter, x: Value) -> Value:
    return b.Where(b.Less(x, 0), b.Ceil(x), b.Floor(x)) if x.dtype in dtypes.FLOATS else x


@converts(*_PLAIN, lod="X")
def plain(op: Call, b: Emitter) -> Result:
    op_type, names = _PLAIN[op.type]
    if op.type in ("floor", "ceil") and op.declared_type() not in dtypes.FLOATS:
        return op.input()
    attrs: dict[str, Any] = {new: op.number(old, usual) for old, (new, usual) in names.items()}
    return b.node(op_type, [_argument(op, b)], attrs).output


@converts(*_FORMULAS, lod="X")
def formula(op: Call, b: Emitter) -> Result:
    return _FORMULAS[op.type](b, _argument(op, b))


@converts("round", lod="X")
def round_halves(op: Call, b: Emitter) -> Result:
    """Paddle 3 rounds a half to even, as ONNX does; the earlier ones round it away from zero."""
    x = op.input()
    if x.dtype not in dtypes.FLOATS:
        return x
    return b.Round(x) if op.version >= (3, 0) else b.round_outward(x)


@converts("leaky_relu", lod="X")
def leaky_relu(op: Call, b: Emitter) -> Result:
    """Paddle 1 takes the larger of the two lines, which differs for a slope above 1."""
    x, slope = op.input(), op.number("alpha", 0.02)
    if slope > 1 and op.version < (2, 0):
        return b.Max(x, b.Mul(x, slope))
    return b.LeakyRelu(x, alpha=slope)


@converts("logit", lod="X")
def logit(op: Call, b: Emitter) -> Result:
    x, margin = op.input(), op.number("eps", 1e-6)
    x = b.Clip(x, min=margin, max=1 - margin) if margin else x
    return b.Log(b.Div(x, b.Sub(1, x)))


@converts("gelu", lod="X")
def gelu(op: Call, b: Emitter) -> Result:
    x = op.input()
    if op.flag("approximate"):
        cubic = b.Add(x, b.Mul(b.Pow(x, 3), 0.044715))
        curve = b.Tanh(b.Mul(cubic, math.sqrt(2 / math.pi)))
    else:
        curve = b.Erf(b.Div(x, math.sqrt(2)))
    return b.Mul(b.Mul(x, b.Add(curve, 1)), 0.5)


@converts("relu6", lod="X")
def relu6(op: Call, b: Emitter) -> Result:
    return b.Clip(op.input(), min=0, max=op.number("threshold", 6))


@converts("brelu", lod="X")
def bounded_relu(op: Call, b: Emitter) -> Result:
    return b.Clip(op.input(), min=op.number("t_min", 0), max=op.number("t_max", 24))


@converts("hard_swish", lod="X")
def hard_swish(op: Call, b: Emitter) -> Result:
    x, offset = op.input(), op.number("offset", 3)
    top, scale = op.number("threshold", 6), op.number("scale", 6)
    if (offset, top, scale) == (3, 6, 6):
        return b.HardSwish(x)
    return b.Div(b.Mul(x, b.Clip(b.Add(x, offset), min=0, max=top)), scale)


@converts("swish", lod="X")
def swish(op: Call, b: Emitter) -> Result:
    x = op.input()
    return b.Mul(x, b.Sigmoid(b.times(x, op.number("beta", 1))))


def _softplus(b: Emitter, x: Value, threshold: float) -> Value:
    """Paddle takes x itself above the threshold, which from 20 on is the same float."""
    return b.Softplus(x) if threshold >= 20 else b.Where(b.Greater(x, threshold), x, b.Softplus(x))


@converts("softplus", lod="X")
def softplus(op: Call, b: Emitter) -> Result:
    beta = op.number("beta", 1)
    return b.times(_softplus(b, b.times(op.input(), beta), op.number("threshold", 20)), 1 / beta)


@converts("mish", lod="X")
def mish(op: Call, b: Emitter) -> Result:
    threshold = op.number("threshold", 20)
    return b.Mul(op.input(), b.Tanh(_softplus(b, op.input(), threshold if threshold > 0 else 20)))


@converts("soft_relu", lod="X")
def soft_relu(op: Call, b: Emitter) -> Result:
    limit = op.number("threshold", 40)
    return b.Softplus(b.Clip(op.input(), min=-limit, max=limit))


@converts("hard_shrink", lod="X")
def hard_shrink(op: Call, b: Emitter) -> Result:
    """Paddle 3 keeps the threshold itself."""
    x, threshold = op.input(), op.number("threshold", 0.5)
    if op.version < (3, 0):
        return b.Shrink(x, lambd=threshold)
    return b.Where(b.Less(b.Abs(x), threshold), 0, x)


@converts("softshrink", lod="X")
def soft_shrink(op: Call, b: Emitter) -> Result:
    amount = op.number("lambda", 0.5)
    return b.Shrink(op.input(), lambd=amount, bias=amount)


@converts("stanh", lod="X")
def scaled_tanh(op: Call, b: Emitter) -> Result:
    inner, outer = op.number("scale_a", 0.67), op.number("scale_b", 1.7159)
    return b.Mul(b.Tanh(b.Mul(op.input(), inner)), outer)


@converts("prelu", lod="X")
def prelu(op: Call, b: Emitter) -> Result:
    x, slope = op.input(), op.input("Alpha")
    mode = op.choice("mode", ("all", "channel", "element"), "all")
    last = op.channels_last("data_format")
    if mode == "all":
        slope = b.scalar(slope)
    elif mode == "channel":
        slope = b.aligned(b.flat(slope), rank(x) - 1 if last else 1, rank(x))
    else:
        slope = b.reshape(slope, *b.sizes(x, 1))
    return b.PRelu(x, slope)
