"""What is proved of symbolic sizes holds for every number in their place."""

import math
import operator
import random
from itertools import product

import pytest

from graphopt.ir import dims
from graphopt.ir.dims import Kind, Symbol

N, M = dims.of(Symbol(1, 0, "N")), dims.of(Symbol(2, 0, "M"))
P = dims.of(Symbol(3, 1, "P"))  # known not to be 0
ANY = dims.of(Symbol(4, -math.inf, "K"))  # an integer from the data

MEANINGS = {
    Kind.QUOTIENT: operator.floordiv,
    Kind.MINIMUM: min,
    Kind.MAXIMUM: max,
    Kind.IS_ZERO: lambda a, _negated: int(a == 0),
    Kind.IS_NEGATIVE: lambda a: int(a < 0),
}
OPERATIONS = [
    (operator.add, operator.add),
    (operator.sub, operator.sub),
    (operator.mul, operator.mul),
    (dims.minimum, min),
    (dims.maximum, max),
    (dims.is_equal, operator.eq),
    (dims.is_less, operator.lt),
    (lambda a, _: dims.floor_divide(a, 2), lambda a, _: a // 2),
    (lambda a, _: dims.floor_divide(a, 3), lambda a, _: a // 3),
]


def number(dim, sizes):
    def of_atom(atom):
        if isinstance(atom, Symbol):
            return sizes[atom.label]
        return MEANINGS[atom.kind](*(number(each, sizes) for each in atom.args))

    return sum(n * math.prod(map(of_atom, atoms)) for atoms, n in dims.terms(dim).items())


@pytest.mark.parametrize("seed", range(4))
def test_random_expressions_agree_with_numbers(seed):
    rng = random.Random(seed)
    worlds = [
        dict(zip("NMPK", n, strict=True)) for n in product((0, 1, 7), (0, 4), (1, 5), (-3, 2))
    ]
    leaves = [(dim, [number(dim, w) for w in worlds]) for dim in (N, M, P, ANY, 1, 2, -3)]
    for _ in range(25):
        pool = list(leaves)
        for _ in range(8):
            (a, xs), (b, ys) = rng.choice(pool[-3:]), rng.choice(pool)
            symbolic, plain = rng.choice(OPERATIONS)
            dim, want = symbolic(a, b), list(map(plain, xs, ys))
            assert [number(dim, world) for world in worlds] == want
            assert dims.lower_bound(dim) <= min(want)
            pool.append((dim, want))


def test_equal_numbers_have_one_form():
    assert (N + 1) * (N - 1) == N * N - 1
    assert hash(N * M + 2) == hash(2 + M * N)
    assert type(N + 3 - N) is int
    assert dims.floor_divide(dims.floor_divide(N + 1, 2), 2) == dims.floor_divide(N + 1, 4)
    assert dims.minimum(dims.minimum(N, M), N) == dims.minimum(M, N)


def test_symbols_of_one_name_are_not_one_size():
    other = dims.of(Symbol(9, 0, "N"))
    assert other != N
    assert not dims.differ(other, N)


def test_a_size_may_be_zero():
    assert dims.at_least(N, 0) and dims.positive(P) and dims.positive(N + 1)
    assert dims.at_least(P * P, P)
    assert not dims.positive(N * P)
    assert not dims.differ(2 * N, N)
    assert not dims.at_least(ANY, 0)


@pytest.mark.parametrize(
    ("a", "b", "quotient"),
    [
        (6 * N * M, 2 * N, 3 * M),
        (N * N - 1, N + 1, N - 1),
        (3 * N, 2, None),
        (N, M, None),
        (N, 0, None),
    ],
)
def test_exact_quotients(a, b, quotient):
    assert dims.exact_quotient(a, b) == quotient


def test_broadcasting():
    assert [dims.broadcast(N, 1), dims.broadcast(N, N), dims.broadcast(N, 3)] == [N, N, 3]
    either = dims.broadcast(N, P)
    assert either not in (N, P)
    assert dims.broadcast(P, either) == either
    assert not dims.positive(either)  # 0 with 1 gives 0
    assert dims.broadcast(N, dims.minimum(N, 512)) == N
    assert dims.broadcast(N, dims.minimum(N, 1)) != dims.minimum(N, 1)


def test_what_may_overflow_is_no_size():
    assert dims.is_sized(4 * N * M + 1)
    assert not dims.is_sized(N + 2**62)
    assert not dims.is_sized(N + ANY)


def test_static_shapes_and_text():
    assert [dims.static(shape) for shape in ((2, 0), (), (2, N), None)] == [(2, 0), (), None, None]
    assert [str(2 * N * M - 1), str(dims.minimum(N, M) + 1)] == ["2*M*N-1", "?"]
