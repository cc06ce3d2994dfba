"""Checks of weights: absent, not finite, unused, or stored twice."""

from collections.abc import Callable, Hashable, Iterable, Iterator

import numpy as np

from graphopt.ir import dtypes, facts
from graphopt.ir.facts import Trait
from graphopt.ir.graph import Value
from graphopt.ir.tensor import LARGE, Array, Tensor
from graphopt.review.findings import Fault, and_others
from graphopt.review.loading import Subject, is_absent

_BOUNDING = ("Clip", "Max", "Min", "Pad", "Where")  # an infinite operand is their "no limit"
_GLANCE = 256  # bytes, which tell most weights of one shape apart

Weight = tuple[Value, Tensor]


def external_data(subject: Subject) -> Iterator[Fault]:
    for name, cause in subject.absent.values():
        named = repr(name) in cause
        yield Fault("external-data", name, cause if named else f"{cause}; {name!r} needs it")


def non_finite(subject: Subject) -> Iterator[Fault]:
    for value, tensor in subject.weights():
        if is_absent(tensor) or not _is_inexact(tensor.dtype):
            continue
        if all(np.isfinite(block).all() for block in _blocks(tensor)):
            continue
        nans, infinities, masked = np.sum([_counts(block) for block in _blocks(tensor)], axis=0)
        if not nans and tensor.size == 1 and _is_bound(value):
            continue
        kinds = [f"{n:,} {kind}" for n, kind in ((nans, "NaN"), (infinities, "infinite")) if n]
        message = f"the weight {value.name!r} has {' and '.join(kinds)} of {tensor.size:,} values"
        is_mask = masked == tensor.size
        yield Fault("infinite-mask" if is_mask else "non-finite-weight", value.name, message)


def unused(subject: Subject) -> Iterator[Fault]:
    bindings = [(t.update_binding, t.initialization_binding) for t in subject.model.training]
    bound = {name for pair in bindings for binding in pair for name in binding}
    inputs = set(subject.model.graph.inputs)
    for value, tensor in subject.weights():
        idle = not (value.uses or value.pinned or value.name in bound)
        if idle and value not in inputs and (value.producer is None or tensor.nbytes >= LARGE):
            message = f"nothing reads the weight {value.name!r} ({tensor.nbytes:,} bytes)"
            yield Fault("unused-weight", value.name, message)


def duplicates(subject: Subject) -> Iterator[Fault]:
    # Every export repeats scalars and small Constant nodes. Variables may start out equal.
    weights = [
        (value, tensor)
        for value, tensor in subject.weights()
        if value.tensor is not None and value.uses and not is_absent(tensor) and tensor.size > 1
        if (value.producer is None or tensor.nbytes >= LARGE) and _is_readable(tensor)
    ]
    groups = [weights]
    for key in (lambda t: (t.dtype, t.shape), lambda t: t.head(_GLANCE), Tensor.digest):
        groups = [alike for group in groups for alike in _alike(group, key)]
    for (first, tensor), (second, _), *rest in groups:
        copies = len(rest) + 1
        message = f"the weight {second.name!r}{and_others(copies, 'weight')} equals {first.name!r}"
        wasted = f", which wastes {copies * tensor.nbytes:,} bytes"
        yield Fault("duplicate-weight", second.name, message + wasted)


def _alike(weights: Iterable[Weight], key: Callable[[Tensor], Hashable]) -> list[list[Weight]]:
    groups: dict[Hashable, list[Weight]] = {}
    for weight in weights:
        groups.setdefault(key(weight[1]), []).append(weight)
    return [group for group in groups.values() if len(group) > 1]


def _is_readable(tensor: Tensor) -> bool:
    """Reading has checked the length of all but the narrow types in typed fields."""
    source = tensor.source
    raw = tensor.span is not None or source is None or source.HasField("raw_data")
    return tensor.dtype in dtypes.NATIVE or (raw and dtypes.bits(tensor.dtype) > 0)


def _is_inexact(dtype: int) -> bool:
    return any(word in dtypes.name(dtype) for word in ("float", "double", "complex"))


def _blocks(tensor: Tensor) -> Iterator[Array]:
    if tensor.dtype in dtypes.NATIVE:
        native = dtypes.NATIVE[tensor.dtype]
        yield from (np.frombuffer(chunk, native) for chunk in tensor.chunks())
        return
    try:
        yield tensor.numpy().reshape(-1)
    except (ValueError, TypeError):  # data that doesn't fit the shape, which validation reports
        return


def _counts(block: Array) -> tuple[int, int, int]:
    """Of NaN, of infinities, and of the two values that an additive mask holds."""
    tests = np.isnan(block), np.isinf(block), (block == 0) | (np.isinf(block) & (block.real < 0))
    nans, infinities, masked = (int(np.count_nonzero(test)) for test in tests)
    return nans, infinities, masked


def _is_bound(value: Value) -> bool:
    """Whether this number is only ever a limit, a filler, or something to compare with."""
    reached, seen = [value], {value}
    for carrier in reached:
        for user in carrier.uses:
            held = facts.traits(user.op)
            if Trait.MOVES_DATA in held or user.op in ("Cast", "CastLike"):
                reached += [result for result in user.outputs if result not in seen]
                seen.update(user.outputs)
            elif user.op not in _BOUNDING and Trait.COMPARES not in held:
                return False
    return True
