"""Losses and metrics."""

from graphopt.ir import dtypes
from graphopt.ir.graph import Value
from graphopt.paddle.call import Call, Result, converts
from graphopt.paddle.emitter import Emitter, axis_of, rank
from graphopt.paddle.ops.normalization import log_softmax


def _label_loss(op: Call, b: Emitter, x: Value, axis: int, takes_log: bool) -> Value:
    """`x` holds probabilities if `takes_log`, else their logarithms."""
    label, ignored = op.input("Label"), op.integer("ignore_index", -100)
    if op.flag("soft_label"):
        return b.Neg(b.ReduceSum(b.Mul(label, b.Log(x) if takes_log else x), axes=[axis]))
    label = b.cast(label if rank(label) == rank(x) else b.unsqueeze(label, [axis]), dtypes.INT64)
    skipped = b.Equal(label, ignored)
    chosen = b.GatherElements(x, b.Where(skipped, 0, label), axis=axis)
    chosen = b.Where(skipped, int(takes_log), chosen)
    return b.Neg(b.Log(chosen) if takes_log else chosen)


@converts("cross_entropy", "cross_entropy2", out="Y", lod="X")
def cross_entropy(op: Call, b: Emitter) -> Result:
    x = op.input()
    loss = _label_loss(op, b, x, rank(x) - 1, True)
    return loss if rank(op.input("Label")) == rank(x) else b.Squeeze(loss, axes=[rank(x) - 1])


@converts("softmax_with_cross_entropy", out="Loss", lod="Logits")
def softmax_cross_entropy(op: Call, b: Emitter) -> Result:
    op.ignore("numeric_stable_mode")
    x = op.input("Logits")
    axis = axis_of(x, op.integer("axis", -1))
    if not op.flag("use_softmax", True):
        return {"Loss": _label_loss(op, b, x, axis, True), "Softmax": x}
    loss = _label_loss(op, b, log_softmax(op, b, x, axis), axis, False)
    return {"Loss": loss, "Softmax": op.with_lod(b.Softmax(x, axis=axis), "Logits")}


@converts("sigmoid_cross_entropy_with_logits", lod="X")
def sigmoid_cross_entropy(op: Call, b: Emitter) -> Result:
    x, label = op.input(), op.input("Label")
    counted = b.Not(b.Equal(label, op.integer("ignore_index", -100)))
    loss = b.Where(counted, b.Sub(b.Softplus(x), b.Mul(x, label)), 0)
    if not op.flag("normalize"):
        return loss
    return b.Div(loss, b.Max(b.ReduceSum(b.Cast(counted, to=x.dtype), keepdims=0), 1e-5))


def _binary_loss(b: Emitter, label: Value, log_yes: Value, log_no: Value) -> Value:
    return b.Sub(b.Mul(b.Sub(label, 1), log_no), b.Mul(label, log_yes))


@converts("log_loss", out="Loss", lod="Predicted")
def log_loss(op: Call, b: Emitter) -> Result:
    x, epsilon = op.input("Predicted"), op.number("epsilon")
    logs = (b.Log(b.Add(each, epsilon)) for each in (x, b.Sub(1, x)))
    return _binary_loss(b, op.input("Labels"), *logs)


@converts("bce_loss", lod="X")
def binary_cross_entropy(op: Call, b: Emitter) -> Result:
    logs = (b.Max(b.Log(each), -100) for each in (op.input(), b.Sub(1, op.input())))
    return _binary_loss(b, op.input("Label"), *logs)


def _huber(b: Emitter, difference: Value, delta: float) -> Value:
    size = b.Abs(difference)
    linear = b.Mul(b.Sub(size, delta / 2), delta)
    return b.Where(b.Greater(size, delta), linear, b.Mul(b.Mul(difference, difference), 0.5))


@converts("huber_loss", lod="X")
def huber(op: Call, b: Emitter) -> Result:
    return _huber(b, b.Sub(op.input("Y"), op.input()), op.number("delta"))


@converts("smooth_l1_loss")
def smooth_l1(op: Call, b: Emitter) -> Result:
    difference, steepness = b.Sub(op.input(), op.input("Y")), op.number("sigma", 1) ** 2
    inside, outside = op.optional("InsideWeight"), op.optional("OutsideWeight")
    loss = _huber(b, b.Mul(difference, inside) if inside else difference, 1 / steepness)
    loss = b.times(b.Mul(loss, outside) if outside else loss, steepness)
    return b.ReduceSum(b.Flatten(loss, axis=1), axes=[1])


@converts("margin_rank_loss")
def margin_rank(op: Call, b: Emitter) -> Result:
    lead = b.Mul(op.input("Label"), b.Sub(op.input("X1"), op.input("X2")))
    return b.Relu(b.Sub(op.number("margin", 0), lead))


@converts("rank_loss")
def rank_loss(op: Call, b: Emitter) -> Result:
    lead = b.Sub(op.input("Left"), op.input("Right"))
    return b.Sub(b.Softplus(lead), b.Mul(op.input("Label"), lead))


@converts("kldiv_loss", out="Loss")
def divergence(op: Call, b: Emitter) -> Result:
    x, target = op.input(), op.input("Target")
    loss = b.Where(b.Greater(target, 0), b.Mul(target, b.Sub(b.Log(target), x)), 0)
    reduction = op.choice("reduction", ("none", "sum", "mean", "batchmean"), "mean")
    if reduction == "none":
        return loss
    total = (b.ReduceMean if reduction == "mean" else b.ReduceSum)(loss, keepdims=0)
    if reduction != "batchmean":
        return total
    return b.Div(total, b.Cast(b.scalar(b.size(x, 0)), to=x.dtype))


@converts("nll_loss")
def negative_log_likelihood(op: Call, b: Emitter) -> Result:
    x, weights = op.input(), op.optional("Weight")
    loss, label = b.Squeeze(_label_loss(op, b, x, 1, False), axes=[1]), op.input("Label")
    skipped = b.Equal(label, op.integer("ignore_index", -100))
    weight = b.Gather(weights, b.Where(skipped, 0, label)) if weights else b.constant(1, x.dtype)
    weight = b.Where(skipped, 0, weight)
    loss, reduction = b.Mul(loss, weight), op.choice("reduction", ("none", "sum", "mean"), "mean")
    if reduction == "none":
        return loss
    total, count = (b.ReduceSum(each, keepdims=0) for each in (loss, weight))
    return b.Div(total, b.Where(b.Equal(count, 0), 1, count)) if reduction == "mean" else total


@converts("label_smooth", lod="X")
def label_smooth(op: Call, b: Emitter) -> Result:
    x, epsilon = op.input(), op.number("epsilon", 0)
    prior = op.optional("PriorDist") or b.Reciprocal(b.Cast(b.scalar(b.size(x, -1)), to=x.dtype))
    return b.Add(b.Mul(x, 1 - epsilon), b.Mul(prior, epsilon))


@converts("accuracy")
def accuracy(op: Call, b: Emitter) -> Result:
    op.ignore("Out")
    best, label = op.input("Indices"), op.input("Label")
    hits = b.Equal(best, b.cast(b.Flatten(label, axis=1), best.dtype))
    correct = b.ReduceSum(b.Cast(hits, to=dtypes.INT32), keepdims=0)
    total = b.Cast(b.scalar(b.size(best, 0)), to=dtypes.INT32)
    share = b.Div(*(b.Cast(each, to=dtypes.FLOAT) for each in (correct, b.Max(total, 1))))
    return {"Accuracy": share, "Correct": correct, "Total": total}
