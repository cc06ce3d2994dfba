"""Patterns become standard operators, however they are spelled."""

import numpy as np
import pytest

from tests.harness import cases, check_case, check_rewrite, sketch

X = "float[N,4] x"
NEW = {"opset": 23}
ERF = "a = Div(x, 1.4142135) e = Erf(a) p = Add(e, 1.0) m = Mul(x, p) y = Mul(m, 0.5)"
TANH = """c = Pow(x, 3.0) k = Mul(c, 0.044715) s = Add(x, k) a = Mul(s, 0.79788456) e = Tanh(a)
    p = Add(1.0, e) h = Mul(0.5, x) y = Mul(h, p)"""
SWISH = "a = Add(x, 3.0) c = Clip(a, 0.0, 6.0) m = Mul(x, c) y = Div(m, 6.0)"


@cases(
    (X, ERF, "y = Gelu(x)", NEW),
    (
        X,
        "a = Mul(0.70710678, x) e = Erf(a) h = Mul(e, 0.5) p = Add(h, 0.5) y = Mul(p, x)",
        "y = Gelu(x)",
        NEW,
    ),
    (X, TANH, 'y = Gelu<approximate="tanh">(x)', NEW),
    (X, ERF),
    (X, ERF.replace("1.4142135", "1.41"), None, NEW),
    (X, ERF.replace("e, 1.0", "e, 1.5"), None, NEW),
    (X + ", float[4] z", ERF.replace("x, p", "z, p"), None, NEW),
    (X, TANH.replace("3.0", "4.0"), None, NEW),
    ("double[N] x", TANH, None, NEW | {"floats": np.float64}),
    (X, SWISH, "y = HardSwish(x)"),
    (X, SWISH, "y = Mul(x, HardSigmoid<alpha=0.1667, beta=0.5>(x))", {"opset": 13}),
    (X, SWISH.replace("3.0", "2.0"), "y = Mul(x, HardSigmoid<alpha=0.1667, beta=0.3333>(x))"),
    (X, SWISH.replace("0.0", "-1.0")),
    (
        X,
        "a = Mul(x, 0.2) b = Add(a, 0.5) y = Clip(b, 0.0, 1.0)",
        "y = HardSigmoid<alpha=0.2, beta=0.5>(x)",
    ),
    (X, "a = Softplus(x) t = Tanh(a) y = Mul(t, x)", "y = Mish(x)"),
    (X, "a = Softplus(x) t = Tanh(a) y = Mul(t, a)"),
    (X, "a = Mul(x, 0.1) y = Max(a, x)", "y = LeakyRelu<alpha=0.1>(x)"),
    (X, "a = Mul(x, 2.0) y = Max(a, x)"),
)
def test_activations(case):
    check_case(*case)


def normalized(axes="[-1]", variance_axes=None, centred=True, gain="g"):
    deviation = f"m = ReduceMean(x, {axes}) d = Sub(x, m)" if centred else "d = Identity(x)"
    return f"""{deviation} q = Pow(d, 2.0) v = ReduceMean(q, {variance_axes or axes})
        e = Add(v, 0.01) r = Sqrt(e) n = Div(d, r) y = Mul(n, {gain})"""


GAIN = {"g": (4,)}
CHANNELS = {"g": (2, 1, 1)}
RMS = """q = Mul(x, x) v = ReduceMean(q, [1]) e = Add(0.01, v) r = Sqrt(e) i = Reciprocal(r)
    y = Mul(i, x)"""


@cases(
    (X, normalized(), "y = LayerNormalization<axis=-1, epsilon=0.01>(x, float[4])", GAIN),
    (X, normalized(variance_axes="[0]"), None, GAIN),
    (X, normalized().replace("2.0", "4.0"), None, GAIN),
    ("float[N,W] x", normalized(gain="2.0")),
    (
        X,
        normalized(centred=False),
        "y = RMSNormalization<axis=-1, epsilon=0.01>(x, float[4])",
        GAIN | NEW,
    ),
    (X, RMS, "y = RMSNormalization<axis=-1, epsilon=0.01>(x, [1.0, 1.0, 1.0, 1.0])", NEW),
    (X, RMS),
    (
        "float[N,2,3,4] x",
        normalized("[2, 3]"),
        "y = InstanceNormalization<epsilon=0.01>(x, float[2], [0.0, 0.0])",
        CHANNELS,
    ),
)
def test_normalization(case):
    check_case(*case)


def test_half_precision_goes_through_float32():
    body = f"x = Cast<to=1>(h) {RMS.replace('y =', 'z =')} y = Cast<to=10>(z)"
    check_rewrite(
        sketch("float16[N,4] h", body, **NEW),
        "y = RMSNormalization<axis=-1, epsilon=0.01>(h, [1.0, 1.0, 1.0, 1.0])",
    )


IMAGE, PER_IMAGE = "float[1,2,H,3] image", normalized("[2, 3]")
KERNEL = CHANNELS | {"w": (2, 2, 1, 1)}


@cases(
    ("float16[1,2,H,3] x", normalized("[2, 3]", gain="2.0"), None, {"floats": np.float16}),
    (IMAGE, f"x = Relu(image) {PER_IMAGE}", None, CHANNELS),
    (
        IMAGE,
        f"z = Conv(image, w) x = Relu(z) {PER_IMAGE}",
        """y = InstanceNormalization<epsilon=0.01>(Relu(Conv(image, float[2,2,1,1])), float[2],
            [0.0, 0.0])""",
        KERNEL,
    ),
    (IMAGE, f"z = Conv(image, w) x = Slice(z, [1], [9], [2]) {PER_IMAGE}", None, KERNEL),
)
def test_no_instance_normalization_where_an_empty_image_would_crash_it(case):
    check_case(*case)


@cases(
    (
        X,
        "a = Slice(x, [0], [1], [1]) b = Slice(x, [1], [9], [-1]) y = Max(a, b)",
        "t1, t2 = Split<axis=1>(x, [1, 3])  y = Max(t1, t2)",
    ),
    (X, "a = Slice(x, [0], [1], [1]) b = Slice(x, [2], [9], [1]) y = Max(a, b)"),
    (X, "a = Slice(x, [0], [1], [0]) b = Slice(x, [1], [9], [0]) y = Max(a, b)"),
)
def test_splits(case):
    check_case(*case)


STAYS = "Unsqueeze Expand Expand Unsqueeze Concat GatherND"


@pytest.mark.parametrize(
    ("sizes", "order", "expected"),
    [
        ("4,4", "p, q", "y = Gather<axis=1>(Gather<axis=0>(x, i), j)"),
        ("4,4,2", "p, q", "y = Gather<axis=1>(Gather<axis=0>(x, i), j)"),
        ("4,4", "q, p", STAYS),
        ("4,4,N", "p, q", STAYS),  # for an empty result, GatherND takes any index
    ],
)
def test_a_grid_of_indices(sizes, order, expected):
    body = f"""r = Unsqueeze(i, [1]) a = Expand(r, [2, 3]) p = Unsqueeze(a, [-1])
        b = Expand(j, [2, 3]) q = Unsqueeze(b, [-1]) k = Concat<axis=-1>({order})
        y = GatherND(x, k)"""
    check_case(f"float[{sizes}] x, int64[2] i, int64[3] j", body, expected)
