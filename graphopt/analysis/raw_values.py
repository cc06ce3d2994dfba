"""The values whose numbers are as large, and as unlike in scale, as a user's raw inputs may be."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from graphopt.analysis.outputs import caches
from graphopt.ir import dtypes, facts
from graphopt.ir.facts import Trait
from graphopt.ir.graph import Model, Node, Value

ORDINARY_SIZE = 1000  # which pixels stay below, and which leaves float16 much room

_WIDE_INTEGERS = dtypes.INTEGERS - {dtypes.INT8, dtypes.UINT8}
_ENDS = Trait.BOUNDED | Trait.GROWS_INSIDE | Trait.RECURRENT
_MASK_OF_ATTENTION = 3


def scaling_with_inputs(model: Model) -> set[Value]:
    """No normalization, bounded function or lookup lies between them and an input."""
    return _reached(_inputs(model, dtypes.FLOATS | _WIDE_INTEGERS), lambda _: True)


def before_any_layer(model: Model) -> set[Value]:
    """Those that scale with an input, and that no weights have mixed yet."""
    return _reached(_inputs(model, dtypes.FLOATS | _WIDE_INTEGERS), _is_unmixed)


def of_unknown_size(model: Model) -> set[Value]:
    """Those of the floats that no layer's weights have scaled, or have shown to be ordinary."""

    def is_unknown(value: Value) -> bool:
        sizes = [size for user in value.uses if (size := implied_size(user, value)) is not None]
        return not sizes or max(sizes) > ORDINARY_SIZE

    return _reached(_inputs(model, dtypes.FLOATS), lambda v: _is_unmixed(v) and is_unknown(v))


def implied_size(layer: Node, data: Value) -> float | None:
    """How large the input with the least weights must be, to count in results of size 1.

    None unless the node is a layer that multiplies this value by constant weights.
    """
    weight = _weight_of(layer)
    if weight is None or data not in layer.inputs[:2]:
        return None
    squares = np.square(np.asarray(weight.array), dtype=np.float32)
    if layer.op == "Conv":
        grouped = squares.reshape(layer.attrs.get("group", 1), -1, *squares.shape[1:])
        least = grouped.swapaxes(1, 2).reshape(len(grouped), squares.shape[1], -1).mean(2).min()
        terms = squares[0].size
    else:
        axis = axis_of_inputs(layer, weight) % squares.ndim
        terms = squares.shape[axis]
        least = np.moveaxis(squares, axis, 0).reshape(terms, -1).mean(1).min()
    return float(least * terms) ** -0.5 if least > 0 else np.inf


def _is_unmixed(value: Value) -> bool:
    return value.producer is None or _weight_of(value.producer) is None


def _weight_of(layer: Node) -> Value | None:
    if layer.suspect or not facts.has(layer, Trait.LAYER):
        return None
    places = (1, 0) if layer.op in (*facts.MATRIX_PRODUCTS, "Einsum") else (1,)
    given = (value for place in places if (value := layer.input(place)))
    return next((v for v in given if v.tensor is not None and v.tensor.size and v.rank), None)


def axis_of_inputs(layer: Node, weight: Value) -> int:
    if layer.op == "Einsum":
        operands, _, result = layer.attrs["equation"].replace(" ", "").partition("->")
        letters = operands.split(",")[layer.inputs.index(weight)]
        return next((axis for axis, letter in enumerate(letters) if letter not in result), 0)
    if layer.op not in facts.MATRIX_PRODUCTS:
        return {"ConvTranspose": 0, "DeformConv": 1}.get(layer.op, -1)
    is_first = weight is layer.inputs[0]
    return -1 if is_first != bool(layer.attrs.get("transA" if is_first else "transB")) else -2


def _inputs(model: Model, types: frozenset[int]) -> list[Value]:
    """A decoder's cache holds the model's own numbers."""
    graph, cached = model.graph, set(caches(model.graph).values())
    fed = (value for value in graph.inputs if value not in graph.initializers)
    return [value for value in fed if value.dtype in types and value.name not in cached]


def _reached(inputs: Iterable[Value], passes: Callable[[Value], bool]) -> set[Value]:
    queue = list(inputs)
    asked, found = set(queue), set[Value]()
    for value in filter(passes, queue):
        found.add(value)
        for result in (each for user in value.uses for each in _scaled_by(value, user)):
            if result not in asked:
                asked.add(result)
                queue.append(result)
    return found


def _scaled_by(value: Value, user: Node) -> Iterator[Value]:
    node = user.graph.owner if user.is_sink else user
    if node is None or _ends_at(value, node):
        return
    results = [*node.outputs, *(each for body in node.subgraphs for each in body.inputs)]
    if node.op == "If" and user.is_sink:
        results = [node.outputs[place] for place in user.places(value)]
    for result in results:
        types = value.dtype, result.dtype
        if node.op in ("Cast", "CastLike") or types[0] == types[1] or dtypes.UNKNOWN in types:
            yield result


def _ends_at(value: Value, node: Node) -> bool:
    if node.op in facts.NO_NEED_BUFFER:
        return node.places(value) == [facts.NO_NEED_BUFFER[node.op]]
    if node.op == "Attention":  # its weights are bounded, but not the values that they weigh
        return node.places(value) == [_MASK_OF_ATTENTION]
    if node.op == "Clip":
        bounds = (facts.number(node, end, np.inf) for end in ("min", "max"))
        return all(each is not None and abs(each) <= ORDINARY_SIZE for each in bounds)
    return bool(facts.traits(node.op) & _ENDS) or _normalizes(node)


def _normalizes(node: Node) -> bool:
    """Whether it is the last step of a normalization that is spelled out."""
    if node.op == "Div":
        return node.inputs[0].tensor is None and _is_norm(node.inputs[1])
    return node.op == "Mul" and any(map(_is_inverse_norm, node.inputs))


def _is_norm(value: Value) -> bool:
    while maker := value.made_by("Clip", "Max", "Add", "Expand"):
        value = maker.inputs[0]
    return value.made_by("Sqrt", "ReduceL2") is not None


def _is_inverse_norm(value: Value) -> bool:
    if power := value.made_by("Pow"):
        return bool(power.inputs[1].scalar == -0.5)
    inverse = value.made_by("Reciprocal", "Div")
    if inverse is None or (inverse.op == "Div" and inverse.inputs[0].tensor is None):
        return False
    return _is_norm(inverse.inputs[-1])
