"""What the analysis proves, and that onnxruntime agrees with it."""

import pytest

from graphopt.ir import dtypes
from graphopt.ir.shapes import SHAPE_RULES
from tests.harness import loaded, make_feeds, run, untyped_sketch

X, IMAGE = "float[N,M,6] x", "float[N,2,H,8] x"
END = 2**63 - 1
BRANCHES = (
    "y = If(c) <then_branch = t () => (p) {{ p = {} }}, else_branch = e () => (q) {{ q = {} }}>"
)


def inferred(inputs, body, **keywords):
    return loaded(untyped_sketch(inputs, body, w=(4, 2, 3, 3), m=(6, 5)), **keywords)[1]


def shape_text(value):
    return None if value.shape is None else ",".join(map(str, value.shape))


@pytest.mark.parametrize(
    ("inputs", "body", "shape"),
    [
        ("float[N,1] x", "y = Add(x, [[[1.0, 2.0]]])", "1,N,2"),
        ("float[N] x, float[K] z", "y = Add(x, z)", "?"),
        (X, "y = Transpose(x)", "6,M,N"),
        (X, "y = Flatten<axis=2>(x)", "M*N,6"),
        (X, "y = Reshape(x, [-1, 3])", "2*M*N,3"),
        (X, "y = Reshape(x, [0, 0, 2, -1])", "N,M,2,3"),
        (X, "y = Unsqueeze(x, [-1, 0])", "1,N,M,6,1"),
        (X, "y = Squeeze(x)", None),  # N or M may be 1
        (X, "y = Concat<axis=1>(x, x)", "N,2*M,6"),
        (X, "y, z = Split<axis=2, num_outputs=2>(x)", "N,M,3"),
        (X, "y = Tile(x, [2, 1, 3])", "2*N,M,18"),
        (X, "y = Pad(x, [0, 1, 0, 0, 2, -1])", "N,M+3,5"),
        (X, f"y = Slice(x, [0, 1], [{END}, {END}], [0, 2], [1, 2])", "N,M,3"),
        (X, "y = Slice(x, [0], [2], [0])", "?,M,6"),
        (X, "y = Gather<axis=2>(x, [[0, 1]])", "N,M,1,2"),
        (X, "y = ReduceSum<keepdims=0>(x, [-2])", "N,6"),
        (X, "y = ArgMax<axis=2>(x)", "N,M,1"),
        (X, "v, y = TopK(x, [2])", "N,M,2"),
        (X, "y = NonZero(x)", "3,?"),
        (X, "y = MatMul(x, m)", "N,M,5"),
        (X, "s = Shape(x) t = Gather(s, [1, 0]) u = Mul(t, 2) y = ConstantOfShape(u)", "2*M,2*N"),
        (X, "s = Shape(x) n = Gather(s, 1) y = Range(0, n, 1)", "M"),
        (IMAGE, "y = Conv<pads=[1,1,1,1]>(x, w)", "N,4,H,8"),
        (IMAGE, "y = Conv<pads=[1,0,1,0], strides=[1,2]>(x, w)", "N,4,H,3"),
        (IMAGE, "y = MaxPool<kernel_shape=[1,3], strides=[1,2]>(x)", "N,2,H,3"),
        (IMAGE, "y = GlobalAveragePool(x)", "N,2,1,1"),
        (X + ", bool c", BRANCHES.format("Neg(x)", "Exp(x)"), "N,M,6"),
        (X + ", bool c", BRANCHES.format("Neg(x)", "Concat<axis=0>(x, x)"), "?,M,6"),
        (X + ", bool c", BRANCHES.format("Neg(x)", "Flatten(x)"), None),
    ],
)
def test_a_proved_shape_is_the_one_that_a_run_gives(inputs, body, shape):
    y = inferred(inputs, body)["y"]
    assert shape_text(y) == shape
    model = untyped_sketch(inputs, body, w=(4, 2, 3, 3), m=(6, 5))
    feeds = make_feeds(model)
    if "z" in feeds:
        feeds["z"] = feeds["z"][:1]
    result = run(model, feeds)["y"]
    assert dtypes.from_numpy(result.dtype) == y.dtype
    sizes = dict(zip("NM" if inputs.startswith(X) else "N_H", feeds["x"].shape, strict=False))
    for text, size in zip(shape.split(","), result.shape, strict=True) if shape else ():
        assert text == "?" or eval(text, sizes) == size


@pytest.mark.parametrize("trusted", [False, True])
def test_sizes_of_one_name_are_equal_only_on_request(trusted):
    v = inferred("float[N] x, float[N] z", "y = Neg(x)", trust_dim_names=trusted)
    assert (v["x"].shape == v["z"].shape) == trusted


@pytest.mark.parametrize(
    ("body", "shape"),
    [
        ("y = MatMul(x, m)", "N,6"),
        ("dead = MatMul(x, m) y = Neg(x)", "N,K"),
        (BRANCHES.format("MatMul(x, m)", "Neg(x)"), "N,K"),
    ],
    ids=["always runs", "unused", "in a branch"],
)
def test_only_a_node_that_always_runs_proves_a_size(body, shape):
    rewriter, v = loaded(untyped_sketch("float[N,K] x, bool c", body, m=(6, 5)))
    rewriter.refresh()
    assert shape_text(v["x"]) == shape


def test_a_default_that_does_not_fit_its_declaration_leaves_the_shape_open():
    assert inferred("float[6,5] m", "y = Neg(m)")["y"].shape == (6, 5)
    assert inferred("float[2,2] m", "y = Neg(m)")["y"].shape is None


@pytest.mark.parametrize(
    ("body", "must_fail"),
    [
        ("y = MatMul(m, m)", True),
        ("y = Gather(m, 6)", True),
        ('y = Transpose<perm="no">(x)', False),
        ("y = MatMul(x)", False),
    ],
)
def test_a_node_that_cannot_run_is_suspect_and_proves_nothing(body, must_fail):
    y = inferred(X, body)["y"]
    assert (y.producer.suspect, y.producer.must_fail, y.shape) == (True, must_fail, None)


@pytest.mark.parametrize("bug", [AttributeError, TypeError])
def test_a_bug_in_a_shape_rule_is_not_swallowed(bug, monkeypatch):
    def broken(node, analysis):
        raise bug

    monkeypatch.setitem(SHAPE_RULES, "Neg", broken)
    with pytest.raises(bug):
        inferred(X, "y = Neg(x)")
