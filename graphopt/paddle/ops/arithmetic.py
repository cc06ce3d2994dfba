"""Arithmetic, comparisons and logic, element by element."""

from collections.abc import Callable
from functools import reduce

from graphopt.ir import dtypes
from graphopt.ir.graph import Value
from graphopt.paddle.call import Call, Result, converts
from graphopt.paddle.emitter import Emitter, rank
from graphopt.paddle.integer_layers import folded, quantized_layer, stored
from graphopt.paddle.ops.activations import truncated

_PLAIN = {
    "elementwise_add": "Add",
    "elementwise_sub": "Sub",
    "elementwise_mul": "Mul",
    "elementwise_div": "Div",
    "elementwise_max": "Max",
    "elementwise_min": "Min",
    "elementwise_pow": "Pow",
    "grad_add": "Add",
    "equal": "Equal",
    "less_than": "Less",
    "less_equal": "LessOrEqual",
    "greater_than": "Greater",
    "greater_equal": "GreaterOrEqual",
}
_LOGIC = ("and", "or", "xor")
_CASTS_TO_WIDER = (
    dtypes.BOOL,
    dtypes.INT32,
    dtypes.INT64,
    dtypes.FLOAT16,
    dtypes.FLOAT,
    dtypes.DOUBLE,
)


def _operands(op: Call, b: Emitter) -> tuple[Value, Value]:
    """The one of lower rank starts at `axis` of the other; with -1 they end together."""
    op.ignore("x_data_format", "y_data_format")
    x, y, axis = op.input("X"), op.input("Y"), op.integer("axis", -1)
    if x.dtype != y.dtype:
        wider = max(x.dtype, y.dtype, key=_CASTS_TO_WIDER.index)
        x, y = b.cast(x, wider), b.cast(y, wider)
    if axis == -1 or rank(x) == rank(y):
        return x, y
    count, spare = max(rank(x), rank(y)), abs(rank(x) - rank(y))
    axis += spare + 1 if axis < 0 else 0

    def aligned(small: Value) -> Value:
        # Paddle drops the trailing ones that would stick out.
        over = range(count - axis, rank(small))
        return b.Squeeze(small, axes=list(over)) if over else b.aligned(small, axis, count)

    return (x, aligned(y)) if rank(x) > rank(y) else (aligned(x), y)


@converts(*_PLAIN, lod="X")
def plain(op: Call, b: Emitter) -> Result:
    x, y = _operands(op, b)
    layer = quantized_layer(op.state, x) if op.type == "elementwise_add" else None
    if layer is not None and layer.op == "Conv" and (bias := stored(y)) is not None:
        return folded(b, layer, 1, bias) or b.Add(x, y)
    return b.node(_PLAIN[op.type], [x, y]).output


@converts("elementwise_fmax", "elementwise_fmin", lod="X")
def extreme_number(op: Call, b: Emitter) -> Result:
    """NaN loses against any number."""
    (x, y), choose = _operands(op, b), b.Max if op.type.endswith("max") else b.Min
    if x.dtype not in dtypes.FLOATS:
        return choose(x, y)
    return choose(b.Where(b.IsNaN(x), y, x), b.Where(b.IsNaN(y), x, y))


@converts("not_equal", lod="X")
def not_equal(op: Call, b: Emitter) -> Result:
    return b.Not(b.Equal(*_operands(op, b)))


@converts(*(f"{kind}_{name}" for kind in ("logical", "bitwise") for name in _LOGIC), lod="X")
def logic(op: Call, b: Emitter) -> Result:
    (kind, name), operands = op.type.title().split("_"), _operands(op, b)
    if kind == "Bitwise" and operands[0].dtype != dtypes.BOOL:
        return b.node(kind + name, operands).output
    return b.node(name, [b.cast(x, dtypes.BOOL) for x in operands]).output


@converts("elementwise_mod", lod="X")
def remainder(op: Call, b: Emitter) -> Result:
    """It has the sign of the divisor, except for the integers of Paddle 1."""
    x, y = _operands(op, b)
    if x.dtype not in dtypes.FLOATS:
        return b.Sub(x, b.Mul(b.Div(x, y), y)) if op.version < (2, 0) else b.Mod(x, y)
    rest = b.Mod(x, y, fmod=1)
    return b.Where(b.Less(b.Mul(b.Sign(rest), y), 0), b.Add(rest, y), rest)


@converts("elementwise_floordiv", lod="X")
def whole_quotient(op: Call, b: Emitter) -> Result:
    """Despite the name, it rounds toward zero before Paddle 2.6."""
    x, y = _operands(op, b)
    if op.version < (2, 6):
        return truncated(b, b.Div(x, y))
    if x.dtype not in dtypes.FLOATS:
        return b.Div(b.Sub(x, b.Mod(x, y)), y)
    # 1 / 0.1 rounds up to 10, though 0.1 fits only 9 times.
    rest = b.Mod(x, y, fmod=1)
    times = b.Round(b.Div(b.Sub(x, rest), y))
    floor = b.Where(b.Less(b.Mul(b.Sign(rest), y), 0), b.Sub(times, 1), times)
    return b.Where(b.Equal(y, 0), b.Div(x, y), floor)


@converts("scale", lod="X")
def scale(op: Call, b: Emitter) -> Result:
    x = op.input()
    steps: list[tuple[Callable[..., Value], Value]] = []
    if not op.is_fixed("scale", "ScaleTensor") or op.number("scale", 1, "ScaleTensor") != 1:
        steps.append((b.Mul, op.scalar("scale", x.dtype, 1, "ScaleTensor")))
    if op.number("bias", 0):
        steps.append((b.Add, op.scalar("bias", x.dtype)))
    for apply, operand in steps if op.flag("bias_after_scale", True) else reversed(steps):
        x = apply(x, operand)
    return x


@converts("lerp", lod="X")
def blend(op: Call, b: Emitter) -> Result:
    x = op.input()
    return b.Add(x, b.Mul(op.input("Weight"), b.Sub(op.input("Y"), x)))


@converts("increment", lod="X")
def increment(op: Call, b: Emitter) -> Result:
    return b.Add(op.input(), op.number("step", 1))


@converts("pow", lod="X")
def power(op: Call, b: Emitter) -> Result:
    return b.Pow(op.input(), op.scalar("factor", op.input().dtype, 1, "FactorTensor"))


@converts("clip", lod="X")
def clip(op: Call, b: Emitter) -> Result:
    x = op.input()
    low, high = (op.scalar(name, x.dtype, None, name.title()) for name in ("min", "max"))
    return b.Clip(x, min=low, max=high)


@converts("sum", lod="X")
def add_all(op: Call, b: Emitter) -> Result:
    return reduce(b.Add, op.inputs())


@converts("cast", lod="X")
def cast(op: Call, b: Emitter) -> Result:
    op.ignore("in_dtype")
    return b.cast(op.input(), op.dtype("out_dtype"))


@converts("assign", "share_data", "rnn_memory_helper")
def assign(op: Call, _: Emitter) -> Result:
    op.ignore("dtype")
    return op.bindings("X")


@converts("where", lod="X")
def where(op: Call, b: Emitter) -> Result:
    return b.where(op.input("Condition"), op.input("X"), op.input("Y"))


@converts("masked_fill", lod="X")
def masked_fill(op: Call, b: Emitter) -> Result:
    return b.where(op.input("Mask"), b.cast(op.input("Value"), op.input().dtype), op.input())
