"""Chains of operators that only move data."""

from tests.harness import cases, check_case

X = "float[N,4,6] x"
END = 2**63 - 1


@cases(
    (
        X,
        "a = Transpose<perm=[1,0,2]>(x) y = Transpose<perm=[0,2,1]>(a)",
        "y = Transpose<perm=[1,2,0]>(x)",
    ),
    (X, "a = Transpose(x) b = Transpose(a) y = Exp(b)", "y = Exp(x)"),
    ("float[3,3] x", "a = Transpose(x) y = Exp(a)"),
    (X, "a = Transpose<perm=[0,1,2]>(x) y = Exp(a)", "y = Exp(x)"),
    (
        "float[N,3] x",
        "a = Squeeze(x) b = Transpose<perm=[0,1]>(a) y = Exp(b)",
        "y = Exp(Squeeze(x))",
    ),
    ("float[N,3] x", "a = Squeeze(x) b = Transpose<perm=[1,0]>(a) y = Exp(b)"),
    ("float[N,3] x", "a = Squeeze(x) b = Transpose(a) y = Exp(b)"),
    (X, "a = Unsqueeze(x, [1]) b = Squeeze(a, [1]) y = Exp(b)", "y = Exp(x)"),
    (X, "a = Flatten(x) y = Reshape(a, [0, 3, 8])", "y = Reshape(x, [0, 3, 8])"),
    (X, "a = Flatten(x) b = Exp(a) y = Reshape(b, [0, 4, 6])", "y = Exp(x)"),
    (X, "a = Flatten(x) b = Softmax(a) y = Reshape(b, [0, 4, 6])"),
    (X, "a = Flatten(x) b = Exp(a) y = Reshape(b, [0, 6, 4])"),
    (
        "float[2,3,4,5] x",
        "a = Reshape(x, [6, 4, 5]) b = Transpose<perm=[0,2,1]>(a) y = Reshape(b, [2, 3, 5, 4])",
        "y = Transpose<perm=[0,1,3,2]>(x)",
    ),
    (
        "float[2,3,4,5] x",
        "a = Reshape(x, [6, 4, 5]) b = Transpose<perm=[0,2,1]>(a) y = Reshape(b, [3, 2, 5, 4])",
    ),
    (
        "float[N,M,6] x",
        """s = Shape(x) n = Gather(s, [0]) m = Gather(s, [1]) t = Concat<axis=0>(m, n, [6])
        a = Unsqueeze(x, [3]) y = Reshape(a, t)""",
        "y = Reshape(x, Gather(Shape(x), [1, 0, 2]))",
    ),
    (
        "float[N,M,6] x",
        "a = Unsqueeze(x, [0]) y = Reshape(a, [0, -1, 3])",
        "y = Reshape(x, [1, -1, 3])",
    ),
    ("float[N,M,6] x", "a = Unsqueeze(x, [0]) y = Reshape(a, [1, 0, -1])"),
)
def test_views_and_transposes(case):
    check_case(*case, passes=["simplify"])


@cases(
    (X, f"a = Slice(x, [0], [{END}], [0]) y = Exp(a)", "y = Exp(x)"),
    ("float[2,3,4] x", f"a = Slice(x, [0], [{END}], [1], [-1]) y = Flatten(a)"),
    (X, "a = Slice(x, [0], [100], [0]) y = Exp(a)"),
    (X, "a = Slice(x, [-1], [-9], [1], [-1]) y = Exp(a)"),
    (
        X,
        "a = Slice(x, [1], [3], [1]) y = Slice(a, [0], [4], [-1])",
        "y = Slice(x, [1, 0], [3, 4], [1, 2])",
    ),
    (
        X,
        "a = Slice(x, [-1], [0], [2], [-2]) y = Slice(a, [1], [9], [2])",
        "y = Slice(x, [3], [0], [2], [-2])",
    ),
    (
        X,
        f"a = Slice(x, [1], [{END}], [0]) y = Slice(a, [0], [1], [0])",
        "y = Slice(x, [1], [2], [0])",
    ),
    (X, f"a = Slice(x, [1], [{END}], [0]) y = Slice(a, [-2], [9], [0])"),
    (X, "a = Slice(x, [1], [2], [1]) y = Squeeze(a, [1])", "y = Gather<axis=1>(x, 1)"),
    (X, "a = Slice(x, [1], [2], [2]) y = Squeeze(a, [2])"),
    (X, "a = Gather<axis=1>(x, 2) y = Unsqueeze(a, [1])", "y = Gather<axis=1>(x, [2])"),
    (X, "a = Gather<axis=1>(x, 2) y = Unsqueeze(a, [0])"),
    (X, "a = Gather<axis=1>(x, [0, 1, 2, -1]) y = Exp(a)", "y = Exp(x)"),
    (X, "a = Gather<axis=1>(x, [0, 2, 1, 3]) y = Exp(a)"),
    (
        X,
        "a = Gather<axis=1>(x, [3, 1]) y = Gather<axis=-2>(a, [-1, 0, 0])",
        "y = Gather<axis=1>(x, [1, 3, 3])",
    ),
    (X, "a = Gather<axis=1>(x, [3, 1]) y = Gather<axis=2>(a, [-1, 0, 0])"),
    (
        X,
        "a = Pad(x, [0, 1, 0, 0, 0, 2]) y = Pad(a, [1, 1], , [-1])",
        "y = Pad(x, [0, 1, 1, 0, 0, 3])",
    ),
    (X, "a = Pad(x, [0, 1, 0, 0, 0, 0], 1.0) y = Pad(a, [0, 1, 0, 0, 0, 0])"),
    (X, "a = Pad(x, [0, -1, 0, 0, 0, 0]) y = Pad(a, [0, 1, 0, 0, 0, 0])"),
)
def test_slices_gathers_and_pads(case):
    check_case(*case, passes=["simplify"])


@cases(
    (X, "a = Concat<axis=1>(x, x) y = Concat<axis=-2>(a, x)", "y = Concat<axis=-2>(x, x, x)"),
    (X, "a = Concat<axis=1>(x, x) y = Concat<axis=2>(a, a)"),
    (X, "e = Slice(x, [0], [0], [1]) a = Concat<axis=1>(x, e) y = Exp(a)", "y = Exp(x)"),
    (X, "a, b = Split<axis=1>(x, [1, 3]) c = Concat<axis=1>(a, b) y = Exp(c)", "y = Exp(x)"),
    (X, "a, b = Split<axis=1>(x, [1, 3]) y = Concat<axis=1>(b, a)"),
    (X, "a, b = Split<axis=1>(x, [2, 2]) y = Concat<axis=2>(a, b)"),
    (
        X,
        "e = Exp(x) c = Concat<axis=1>(x, e) a, b = Split<axis=1>(c, [4, 4]) y = Sub(a, b)",
        "y = Sub(x, Exp(x))",
    ),
    (X, "e = Exp(x) c = Concat<axis=1>(x, e) a, y = Split<axis=1>(c, [3, 5])"),
    (X, "e = Exp(x) c = Concat<axis=1>(x, e) y = Slice(c, [4], [9], [1])", "y = Exp(x)"),
    (X, "e = Exp(x) c = Concat<axis=1>(x, e) y = Slice(c, [3], [7], [1])"),
)
def test_concats(case):
    check_case(*case, passes=["simplify"])


LISTED = "e = Exp(x) s = SequenceConstruct(x) "


@cases(
    (X, LISTED + "t = SequenceInsert(s, e) y = SequenceAt(t, -1)", "y = Exp(x)"),
    (X, LISTED + "t = SequenceInsert(s, e, 0) y = SequenceAt(t, -1)"),
    (
        X,
        LISTED + "t = SequenceInsert(s, e) y = ConcatFromSequence<axis=1>(t)",
        "y = Concat<axis=1>(x, Exp(x))",
    ),
    (X, "s = SequenceConstruct(x, x) y = ConcatFromSequence<axis=1, new_axis=1>(s)"),
    (
        X,
        "s = SplitToSequence<axis=1>(x, 3) y = SequenceAt(s, 1)",
        "t1, y = Split<axis=1>(x, [3, 1])",
    ),
    (X, "s = SplitToSequence<axis=0>(x, 1) y = SequenceAt(s, 1)"),
)
def test_sequences(case):
    check_case(*case, passes=["simplify"])
