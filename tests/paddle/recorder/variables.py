"""The words that cases are written in: feeds, weights, and Paddle's own namespaces.

In a shape, -n is an open size, which is n in the first run and n + 1 in the second.
"""

from collections import namedtuple

import numpy as np
import paddle

MAJOR = int(paddle.__version__[0])
if MAJOR == 1:
    from paddle import fluid

    L = fluid.layers
    optimizer = fluid.optimizer
else:
    paddle.enable_static()
    fluid, L, optimizer = paddle.static, paddle.static.nn, paddle.optimizer
    P, F, nn, V = paddle, paddle.nn.functional, paddle.nn, paddle.vision.ops
    fluid.LoDTensor, fluid.CPUPlace = getattr(paddle.base, "LoDTensor", None), paddle.CPUPlace

Feed = namedtuple("Feed", "variable make ragged")
FEEDS, TRAINED = [], []
RNG = np.random.RandomState(0)
# For each run, the lengths of the outer sequences and of the inner ones. Paddle rejects the last
# run, with its empty sequences, for some operators.
LENGTHS = [([1, 2, 1], [2, 4, 1, 4]), ([1], [3]), ([2, 0, 3], [0, 3, 0, 2, 0])]


def run_count():
    return 3 if any(feed.ragged for feed in FEEDS) else 2


def numbers(shape, low=-2.0, high=2.0, dtype="float32"):
    """All different, so that no result depends on how a tie is broken."""
    size = int(np.prod(shape))
    places = (RNG.permutation(size) + RNG.randint(1, 16) / 16) / max(size, 1)
    return np.asarray((low + (high - low) * places).reshape(shape), dtype)


def _feed(shape, dtype, fill, levels=0, inner=None):
    declared = [-1] * bool(levels) + [max(size, -1) for size in shape]
    variable = fluid.data(f"x{len(FEEDS)}", declared, dtype, *[levels] * bool(levels))

    def make(run):
        sizes = [size if size >= 0 else run % 2 - size for size in shape]
        lengths = [LENGTHS[run][0], (inner or list)(LENGTHS[run][1])][2 - levels :]
        offsets = [np.cumsum([0, *each]).tolist() for each in lengths]
        return np.asarray(fill([each[-1] for each in offsets[-1:]] + sizes, run), dtype), offsets

    FEEDS.append(Feed(variable, make, bool(levels)))
    return variable


def x(*shape, low=-2.0, high=2.0, dtype="float32"):
    return _feed(shape, dtype, lambda sizes, _: numbers(sizes, low, high))


def pos(*shape):
    return x(*shape, low=0.05, high=0.95)


def ints(high, *shape, low=0, dtype="int64"):
    return _feed(shape, dtype, lambda sizes, _: RNG.randint(low, high, sizes))


def truths(*shape):
    return ints(2, *shape, dtype="bool")


def given(first, second=None, dtype="int32"):
    """A feed with these values in the first run and in the second."""
    values = [first, first if second is None else second]
    return _feed(np.shape(first), dtype, lambda _, run: values[run % 2])


def seq(*shape, levels=1, inner=None):
    """A ragged batch. `inner` changes the list of lengths."""
    return _feed(shape, "float32", lambda sizes, _: numbers(sizes), levels, inner)


def words(high, levels=1, inner=None):
    return _feed([1], "int64", lambda sizes, _: RNG.randint(0, high, sizes), levels, inner)


def per_seq(*shape, dtype="float32", low=-2.0, high=2.0, level=1):
    """One row for each inner sequence, or for each outer one."""
    variable = fluid.data(f"x{len(FEEDS)}", [-1, *shape], dtype)

    def make(run):
        return numbers([len(LENGTHS[run][level]), *shape], low, high, dtype), []

    FEEDS.append(Feed(variable, make, True))
    return variable


def w(*shape, low=-1.0, high=1.0):
    values = numbers(shape, low, high)
    if MAJOR == 1:
        start = fluid.initializer.NumpyArrayInitializer(values)
        return L.create_parameter(list(shape), "float32", default_initializer=start)
    start = nn.initializer.Assign(values)
    return paddle.create_parameter(list(shape), "float32", default_initializer=start)


def random(name=None, low=-1.0, high=1.0):
    """For a layer's parameter that would start as all zeros or ones."""
    if MAJOR == 1:
        return fluid.ParamAttr(name, fluid.initializer.Uniform(low, high, RNG.randint(1, 999)))
    return paddle.ParamAttr(name, nn.initializer.Uniform(low, high))


def t(*shape):
    """A feed with a weight added, whose update shows the gradient at this place."""
    return x(*shape, low=-1, high=1) + w(*(max(size, 1) for size in shape))


def tseq(width, **options):
    return seq(width, **options) + w(width)


def train(y, method=None):
    """The loss of a training program for `y`."""
    loss = (L if MAJOR == 1 else paddle).mean((y + 0.5) * y)
    (method or optimizer.Momentum(0.25, 0.9)).minimize(loss)
    TRAINED.append(loss)
    return loss
