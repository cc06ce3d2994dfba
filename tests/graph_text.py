"""A graph as short text, which depends on neither the order of nodes nor on interior names.

    t1 = Exp(x)
    y = Add(Mul(t1, 0.5), Gemm<transB=1>(t1, float[4,4]))

A value that is used once stands where it is used. Others are t1, t2 and so on. A constant is its
numbers if they are few and short, and else its type. A subgraph is `{inputs => lines; outputs}`.
"""

import json
from collections import Counter
from itertools import count

import numpy as np
import onnx

_MOST_NUMBERS = 8


def as_text(model):
    return "\n".join(_Scope(model.graph, None, (f"t{n}" for n in count(1))).main_lines())


def assert_text(model, expected):
    """White space doesn't count."""
    text = as_text(model)
    assert "".join(text.split()) == "".join(expected.split()), f"the graph is now:\n{text}"


class _Scope:
    def __init__(self, graph, outer, fresh):
        self.graph, self.outer, self.fresh = graph, outer, fresh
        self.makers = {name: node for node in graph.node for name in node.output if name}
        self.weights = {tensor.name: tensor for tensor in graph.initializer}
        self.uses = Counter(_reads(graph, self.weights))
        self.spelled = {each.name: next(fresh) if outer else each.name for each in graph.input}
        self.public = set() if outer else {each.name for each in graph.output}
        self.lines = []

    def main_lines(self):
        for value in self.graph.output:
            if (text := self.spell(value.name)) != value.name:
                self.lines.append(f"{value.name} = {text}")
        self.add_unused()
        return self.lines

    def inner_text(self):
        inputs = ", ".join(self.spelled.values())
        outputs = ", ".join(self.spell(value.name) for value in self.graph.output)
        self.add_unused()
        return f"{{{inputs and f'{inputs} => '}{'; '.join([*self.lines, outputs])}}}"

    def add_unused(self):
        for name, node in self.makers.items():
            if not any(self.uses[output] for output in node.output if output):
                self.spell(name)

    def spell(self, name):
        if name not in self.spelled:
            if name in self.weights:
                self.define([name], _constant(self.weights[name]), is_constant=True)
            elif node := self.makers.get(name):
                self.define(node.output, self.call(node), node.op_type == "Constant")
            else:
                return self.outer.spell(name) if self.outer else name
        return self.spelled[name]

    def define(self, names, text, is_constant):
        is_literal = is_constant and not (text[0].isalpha() and text.endswith("]"))
        once = len(names) == 1 and self.uses[names[0]] == 1 and names[0] not in self.public
        if is_literal or once:
            self.spelled[names[0]] = text
            return
        given = [name if name in self.public or not name else next(self.fresh) for name in names]
        self.spelled |= zip(names, given, strict=True)
        self.lines.append(f"{', '.join(name or '_' for name in given)} = {text}")

    def call(self, node):
        if node.op_type == "Constant":
            return self.attribute(onnx.helper.get_attribute_value(node.attribute[0]))
        inputs = ", ".join(map(self.spell, node.input))
        attributes = ", ".join(
            f"{each.name}={self.attribute(onnx.helper.get_attribute_value(each))}"
            for each in sorted(node.attribute, key=lambda each: each.name)
        )
        op = f"{node.domain}.{node.op_type}" if node.domain else node.op_type
        return f"{op}{attributes and f'<{attributes}>'}({inputs})"

    def attribute(self, value):
        if isinstance(value, onnx.GraphProto):
            return _Scope(value, self, self.fresh).inner_text()
        if isinstance(value, onnx.TensorProto):
            return _constant(value)
        if isinstance(value, list):
            return f"[{','.join(map(self.attribute, value))}]"
        return _literal(value) if isinstance(value, int | float | bytes) else type(value).__name__


def _reads(graph, weights):
    """A result that a subgraph reads counts twice, to be shown in the graph that computes it."""
    yield from (value.name for value in graph.output)
    for node in graph.node:
        yield from node.input
        for inner in (each.g for each in node.attribute if each.HasField("g")):
            own = {each.name for each in (*inner.input, *inner.initializer)}
            own.update(name for each in inner.node for name in each.output)
            for name in (name for name in _reads(inner, weights) if name not in own):
                yield from [name] if name in weights else [name, name]


def _constant(tensor):
    if 0 < np.prod(tensor.dims) <= _MOST_NUMBERS and not tensor.external_data:
        array = onnx.numpy_helper.to_array(tensor)
        if array.size == 1 or array.dtype.kind != "f" or _is_round(array):
            return _literal(array.tolist())
    kind = onnx.TensorProto.DataType.Name(tensor.data_type).lower()
    return f"{kind}[{','.join(map(str, tensor.dims))}]"


def _is_round(array):
    return all(f"{number:.3g}" == f"{number:.6g}" for number in array.ravel().tolist())


def _literal(value):
    if isinstance(value, list):
        return f"[{', '.join(map(_literal, value))}]"
    if isinstance(value, float):
        return json.dumps(float(f"{value:.4g}"))
    return json.dumps(value.decode() if isinstance(value, bytes) else value)
