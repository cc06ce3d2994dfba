"""Small encoders, in the spellings of exporters."""

import re

import numpy as np
import onnx

from tests.harness import untyped_sketch

INPUTS = "int64[B,S] ids, int64[B,S] mask"
LOWEST = "-3.4028234663852886e38"
EMBEDDED = "e = Gather(table, ids) x0 = LayerNormalization(e, gain, bias)"
KEYS = "real = Cast<to=1>(mask) keys = Unsqueeze(real, [1, 2]) "
WEIGHTS = "tokens = Unsqueeze(real, [2]) "
FIRST = "y = Gather<axis=1>(x2, 0)"
MEAN = f"{WEIGHTS} kept = Mul(x2, tokens) y = ReduceSum(kept, [1])"
TURNING = "k = Transpose<perm=[0,2,3,1]>(sk)"
EVERY = "y = Identity(x2)"


def added(number):
    return f"{KEYS} gaps = Sub(1.0, keys) m = Mul(gaps, {number})", "masked = Add(scores, m)"


def filled(number):
    return f"{KEYS} m = Cast<to=9>(keys)", f"masked = Where(m, scores, {number})"


def layer(n, masking, heads="[0, 0, 2, 4]", inside="act = Relu(wide)", turning=TURNING):
    """From x{n} to x{n + 1}. All names that it makes get the layer's number."""
    lines = [f"p{k} = MatMul(x{n}, w{k}) s{k} = Reshape(p{k}, {heads})" for k in "qkv"]
    lines += [
        f"q = Transpose<perm=[0,2,1,3]>(sq) {turning}",
        f"v = Transpose<perm=[0,2,1,3]>(sv) scores = MatMul(q, k) {masking}",
        "weights = Softmax<axis=-1>(masked) mixed = MatMul(weights, v)",
        "turned = Transpose<perm=[0,2,1,3]>(mixed) joined = Reshape(turned, [0, 0, 8])",
        f"wide = MatMul(joined, wo) {inside} total = Add(act, x{n})",
    ]
    text = " ".join(lines)
    made = "|".join(re.findall(r"(\w+) = ", text))
    text = re.sub(rf"\b({made})\b", rf"\1_{n}", text)
    return f"{text} x{n + 1} = LayerNormalization(total_{n}, gain, bias) "


def encoder(
    head=FIRST,
    mask=None,
    second=None,
    inputs=INPUTS,
    start=EMBEDDED,
    outputs="y",
    size=0.3,
    **keywords,
):
    """Two layers. `second` is how the second one masks its scores, if not as the first."""
    made, masking = mask or added(LOWEST)
    layers = layer(0, masking, **keywords) + layer(1, second or masking, **keywords)
    return with_weights(inputs, f"{start} {made} {layers} {head}", outputs, size)


def with_weights(inputs, body, outputs="y", size=0.3):
    rng = np.random.default_rng(0)
    shapes = {"table": (20, 8), "gain": (8,), "bias": (8,), "taps": (8, 8, 3)}
    weights = {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    weights |= {f"w{k}": size * rng.standard_normal((8, 8), np.float32) for k in "qkvo"}
    used = {name: array for name, array in weights.items() if name in body}
    return onnx.shape_inference.infer_shapes(untyped_sketch(inputs, body, outputs, **used))


def batch(*rows):
    mask = np.array([[int(digit) for digit in row] for row in rows])
    return {"ids": np.random.default_rng(0).integers(20, size=mask.shape), "mask": mask}


# On the right, on the left, holes, a masked first token, all padding, and none.
PADDED = batch("111000", "000111", "101001", "011110", "000000", "111111")
