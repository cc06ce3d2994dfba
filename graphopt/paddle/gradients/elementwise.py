"""Derivatives of arithmetic, activations and reductions. At a kink they side with Paddle."""

import math
from collections.abc import Callable

from graphopt.ir.graph import Node, Value
from graphopt.paddle.emitter import Emitter
from graphopt.paddle.gradients.backward import derivative, unbroadcast

# (b, x, y) -> dy/dx
_SLOPES: dict[str, Callable[[Emitter, Value, Value], Value]] = {
    "Abs": lambda b, x, _: b.Sign(x),
    "Acos": lambda b, _, y: b.Div(-1, b.Sin(y)),
    "Asin": lambda b, _, y: b.Reciprocal(b.Cos(y)),
    "Atan": lambda b, x, _: b.Reciprocal(b.Add(b.Mul(x, x), 1)),
    "Cos": lambda b, x, _: b.Neg(b.Sin(x)),
    "Cosh": lambda b, x, _: b.Sinh(x),
    "Erf": lambda b, x, _: b.Mul(b.Exp(b.Neg(b.Mul(x, x))), 2 / math.sqrt(math.pi)),
    "Exp": lambda _b, _x, y: y,
    "Log": lambda b, x, _: b.Reciprocal(x),
    "Reciprocal": lambda b, _, y: b.Neg(b.Mul(y, y)),
    "Sigmoid": lambda b, _, y: b.Mul(y, b.Sub(1, y)),
    "Sin": lambda b, x, _: b.Cos(x),
    "Sinh": lambda b, x, _: b.Cosh(x),
    "Softplus": lambda b, x, _: b.Sigmoid(x),
    "Softsign": lambda b, x, _: b.Pow(b.Add(b.Abs(x), 1), -2),
    "Sqrt": lambda b, _, y: b.Div(0.5, y),
    "Tan": lambda b, _, y: b.Add(b.Mul(y, y), 1),
    "Tanh": lambda b, _, y: b.Sub(1, b.Mul(y, y)),
    "HardSwish": lambda b, x, _: b.Where(
        b.Less(x, 3), b.Where(b.Greater(x, -3), b.Add(b.Div(x, 3), 0.5), 0), 1
    ),
}


@derivative(*_SLOPES)
def smooth(b: Emitter, node: Node, g: Value, _: int) -> Value:
    return b.Mul(g, _SLOPES[node.op](b, node.inputs[0], node.output))


@derivative("Identity", "Cast")
def copy(b: Emitter, node: Node, g: Value, _: int) -> Value:
    return b.cast(g, node.inputs[0].dtype)


@derivative("Neg")
def negation(b: Emitter, _node: Node, g: Value, _: int) -> Value:
    return b.Neg(g)


@derivative("Ceil", "Floor", "Round", "Sign", "RandomUniformLike")
def flat(b: Emitter, node: Node, _g: Value, _: int) -> Value:
    return b.full_like(0, node.inputs[0])


@derivative("Relu", "ThresholdedRelu", "Shrink")
def gated(b: Emitter, node: Node, g: Value, _: int) -> Value:
    y = node.output
    return b.Where(b.Greater(y if node.op == "Relu" else b.Abs(y), 0), g, 0)


@derivative("LeakyRelu", "Elu", "Selu", "Celu")
def bent(b: Emitter, node: Node, g: Value, _: int) -> Value:
    x, alpha = node.inputs[0], node.attrs["alpha"]
    if node.op == "Celu":
        below = b.Mul(g, b.Exp(b.Div(x, alpha)))
    else:
        below = b.Mul(g if node.op == "LeakyRelu" else b.Mul(g, b.Exp(x)), alpha)
    return b.times(b.Where(b.Greater(x, 0), g, below), node.attrs.get("gamma", 1))


@derivative("HardSigmoid")
def hard_sigmoid(b: Emitter, node: Node, g: Value, _: int) -> Value:
    inside = b.And(b.Greater(node.output, 0), b.Less(node.output, 1))
    return b.Where(inside, b.Mul(g, node.attrs["alpha"]), 0)


@derivative("Clip")
def clip(b: Emitter, node: Node, g: Value, _: int) -> Value:
    x, low, high = node.inputs
    return b.Where(b.And(b.Greater(x, low), b.Less(x, high)), g, 0)


@derivative("Add", "Sub", "Mul", "Div", "Pow", "Max", "Min", "PRelu", "Where")
def broadcasting(b: Emitter, node: Node, g: Value, index: int) -> Value:
    return unbroadcast(b, _share(b, node, g, index), node.inputs[index], node.output)


def _share(b: Emitter, node: Node, g: Value, index: int) -> Value:
    if node.op == "Where":
        return b.Where(node.inputs[0], *((g, 0) if index == 1 else (0, g)))
    x, y = node.inputs
    match node.op, index:
        case "Sub", 1:
            return b.Neg(g)
        case "Mul", _:
            return b.Mul(g, node.inputs[1 - index])
        case "Div", 0:
            return b.Div(g, y)
        case "Div", 1:
            return b.Neg(b.Div(b.Mul(g, node.output), y))
        case "Pow", 0:
            return b.Mul(g, b.Mul(y, b.Pow(x, b.Sub(y, 1))))
        case "Pow", 1:
            return b.Mul(g, b.Mul(node.output, b.Log(x)))
        case (("Max" | "Min"), _):
            first_wins = b.Greater(x, y) if node.op == "Max" else b.Less(x, y)
            return b.Where(first_wins, *((g, 0) if index == 0 else (0, g)))
        case "PRelu", 0:
            return b.Where(b.Greater(x, 0), g, b.Mul(g, y))
        case "PRelu", 1:
            return b.Mul(g, b.Min(x, 0))
    return g


@derivative("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd", "ReduceL2")
@derivative("ReduceLogSumExp", "GlobalAveragePool")
def reduction(b: Emitter, node: Node, g: Value, _: int) -> Value:
    x, y, given = node.inputs[0], node.output, node.input(1)
    if given is not None and not node.attrs.get("keepdims", 1):
        g, y = b.Unsqueeze(g, given), b.Unsqueeze(y, given)
    match node.op:
        case "ReduceMean" | "GlobalAveragePool":
            count = b.Div(b.Size(x), b.Max(b.Size(y), 1))
            g = b.Div(g, b.Cast(count, to=x.dtype))
        case "ReduceMax" | "ReduceMin":
            return b.Where(b.Equal(x, y), g, 0)
        case "ReduceProd":
            return b.Div(b.Mul(g, y), x)
        case "ReduceL2":
            return b.Where(b.Greater(y, 0), b.Mul(b.Div(g, y), x), 0)
        case "ReduceLogSumExp":
            return b.Mul(g, b.Exp(b.Sub(x, y)))
    return b.Expand(g, b.Shape(x))


@derivative("CumSum")
def running_sum(b: Emitter, node: Node, g: Value, _: int) -> Value:
    return b.like(node, [g, node.inputs[1]], reverse=1 - node.attrs.get("reverse", 0)).output


@derivative("Softmax", "LogSoftmax")
def softmax(b: Emitter, node: Node, g: Value, _: int) -> Value:
    y, axes = node.output, [node.attrs["axis"]]
    if node.op == "LogSoftmax":
        return b.Sub(g, b.Mul(b.Exp(y), b.ReduceSum(g, axes=axes)))
    return b.Mul(y, b.Sub(g, b.ReduceSum(b.Mul(g, y), axes=axes)))
