"""Parameter updates. A sparse gradient is taken as the dense one, with zeros in the other rows."""

from graphopt.ir import facts
from graphopt.ir.graph import Value
from graphopt.paddle.call import Call, Result, converts
from graphopt.paddle.emitter import Emitter


def _rate(op: Call, b: Emitter) -> Value:
    return b.cast(b.scalar(op.input("LearningRate")), op.input("Param").dtype)


@converts("momentum")
def momentum(op: Call, b: Emitter) -> Result:
    op.choice("rescale_grad", [1], 1)
    decays = op.choice("regularization_method", ("", "l2_decay"), "")
    coefficient = op.number("regularization_coeff", 0)
    attrs = {
        "alpha": op.number("mu"),
        "beta": 1.0,
        "norm_coefficient": coefficient if decays else 0.0,
        "mode": "nesterov" if op.flag("use_nesterov") else "standard",
    }
    # With a beta of 1, the number of the step makes no difference.
    inputs = [_rate(op, b), b.ints(0), *map(op.input, ("Param", "Grad", "Velocity"))]
    b.require_domain(facts.TRAINING_DOMAIN)
    node = b.node("Momentum", inputs, attrs, outputs=2, domain=facts.TRAINING_DOMAIN)
    return dict(zip(("ParamOut", "VelocityOut"), node.outputs, strict=True))


@converts("sgd", out="ParamOut")
def descend(op: Call, b: Emitter) -> Result:
    return b.Sub(op.input("Param"), b.Mul(op.input("Grad"), _rate(op, b)))


def _blend(b: Emitter, old: Value, new: Value, kept: Value) -> Value:
    return b.Add(b.Mul(old, kept), b.Mul(new, b.Sub(1, kept)))


@converts("adam", "adamw")
def adam(op: Call, b: Emitter) -> Result:
    op.ignore("min_row_size_to_use_multithread", "coeff")
    x, gradient, rate = op.input("Param"), op.input("Grad"), _rate(op, b)
    beta1, beta2, epsilon = (
        op.scalar(name, x.dtype, None, f"{name.title()}Tensor")
        for name in ("beta1", "beta2", "epsilon")
    )
    if op.type == "adamw" and op.flag("with_decay"):
        x = b.Mul(x, b.Sub(1, b.Mul(rate, op.number("coeff"))))
    op.choice("lr_ratio", [1], 1)
    first = _blend(b, op.input("Moment1"), gradient, beta1)
    second = _blend(b, op.input("Moment2"), b.Mul(gradient, gradient), beta2)
    power1, power2 = op.input("Beta1Pow"), op.input("Beta2Pow")
    correction = b.Sqrt(b.Sub(1, b.scalar(power2)))
    rate = b.Div(b.Mul(rate, correction), b.Sub(1, b.scalar(power1)))
    if op.version >= (2, 0):
        epsilon = b.Mul(epsilon, correction)
    return {
        "ParamOut": b.Sub(x, b.Mul(b.Div(first, b.Add(b.Sqrt(second), epsilon)), rate)),
        "Moment1Out": first,
        "Moment2Out": second,
        "Beta1PowOut": b.Mul(power1, beta1),
        "Beta2PowOut": b.Mul(power2, beta2),
    }


@converts("adagrad")
def adagrad(op: Call, b: Emitter) -> Result:
    gradient = op.input("Grad")
    total = b.Add(op.input("Moment"), b.Mul(gradient, gradient))
    step = b.Div(b.Mul(gradient, _rate(op, b)), b.Add(b.Sqrt(total), op.number("epsilon", 1e-6)))
    return {"ParamOut": b.Sub(op.input("Param"), step), "MomentOut": total}


@converts("rmsprop")
def rmsprop(op: Call, b: Emitter) -> Result:
    gradient, kept = op.input("Grad"), op.scalar("decay", op.input("Param").dtype, 0.9)
    spread = square = _blend(b, op.input("MeanSquare"), b.Mul(gradient, gradient), kept)
    mean = op.input("MeanGrad")
    if op.flag("centered"):
        mean = _blend(b, mean, gradient, kept)
        spread = b.Sub(square, b.Mul(mean, mean))
    step = b.Div(b.Mul(gradient, _rate(op, b)), b.Sqrt(b.Add(spread, op.number("epsilon", 1e-10))))
    moment = b.Add(b.Mul(op.input("Moment"), op.number("momentum", 0)), step)
    new = b.Sub(op.input("Param"), moment)
    return {"ParamOut": new, "MomentOut": moment, "MeanSquareOut": square, "MeanGradOut": mean}
