"""A random graph under construction. Each node is run as it is added, so all shapes are known.

Motifs spell the patterns of rules. The draft spoils them at random, which makes the near misses:
it swaps operands, changes operators and constants, and shares or exposes interior values.
"""

from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count

import numpy as np
from onnx import helper, numpy_helper

from tests.harness import all_nodes, session

F16, F32, F64, I32, I64, BOOL = map(np.dtype, ("f2", "f4", "f8", "i4", "i8", "?"))
PLAIN, OTHER_SIZES, EMPTY, NOT_FINITE, UNEQUAL = FEEDS = range(5)

_INPUT_SINCE = {  # the opset from which these attributes are inputs
    **dict.fromkeys(("Squeeze", "Unsqueeze", "ReduceSum"), ("axes", 13)),
    **dict.fromkeys(("ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd"), ("axes", 18)),
    "Split": ("split", 13),
}
_SIBLINGS = {
    "Add": "Sub",
    "Sub": "Add",
    "Mul": "Add",
    "Max": "Min",
    "Neg": "Abs",
    "Erf": "Tanh",
    "Tanh": "Sigmoid",
    "ReduceMean": "ReduceSum",
    "Softmax": "LogSoftmax",
    "Relu": "Abs",
}
_ROUNDING = {
    *("Add", "Sub", "Mul", "Div", "Pow", "Sqrt", "Reciprocal", "Erf", "Tanh", "Sigmoid", "Sum"),
    *("Conv", "ConvTranspose", "Gemm", "MatMul", "Softmax", "LogSoftmax", "Softplus", "Mean"),
    *("ReduceMean", "ReduceSum", "ReduceProd", "AveragePool", "GlobalAveragePool", "Resize"),
    *("BatchNormalization", "InstanceNormalization", "LayerNormalization", "HardSigmoid"),
    *(
        "LeakyRelu",
        "PRelu",
        "Cos",
        "Sin",
        "CumSum",
        "Einsum",
        "ReduceL1",
        "ReduceSumSquare",
        "If",
        "Loop",
        "Scan",
    ),
}


class Rejected(Exception):
    """onnxruntime doesn't take the node. The motif ends there."""


@dataclass(eq=False)
class Sample:
    name: str
    arrays: list  # one for each feed; None where the graph fails
    exact: bool = True  # no rewrite may change its bits, so a threshold can be put on it
    constant: bool = False

    @property
    def shape(self):
        return self.arrays[PLAIN].shape

    @property
    def rank(self):
        return len(self.shape)

    @property
    def dtype(self):
        return self.arrays[PLAIN].dtype

    @property
    def is_tensor(self):
        return not isinstance(self.arrays[PLAIN], list)

    def varies(self, axis):
        return len({array.shape[axis:][:1] for array in self.arrays if array is not None}) > 1

    def declaration(self):
        first = self.arrays[PLAIN] if self.is_tensor else self.arrays[PLAIN][0]
        make = (
            helper.make_tensor_value_info
            if self.is_tensor
            else helper.make_tensor_sequence_value_info
        )
        return make(self.name, helper.np_dtype_to_tensor_dtype(first.dtype), None)


class Draft:
    ml_opset = 0  # of ai.onnx.ml, if the model imports it

    def __init__(self, rng):
        self.rng, self.choice, self.between = rng, rng.choice, rng.randint
        self.opset = self.choice([18, 11, 12, 13, 14, 15, 16, 17, 19, 20, 21, 22, 23, 23, 23])
        self.float = self.choice([F32] * 8 + [F16, F64])
        self.spoiling = self.choice([0, 0, 3, 8])  # percent, for each operator and constant
        self.numbers = np.random.default_rng(self.between(0, 99))
        self.names = (f"v{index}" for index in count())
        self.empty_size = self.choice("NMK")
        self.inputs, self.initializers, self.nodes, self.functions = [], [], [], []
        self.pool, self.samples, self.exposed = [], {}, []

    def chance(self, percent):
        return self.between(0, 99) >= 100 - percent

    def size(self):
        return self.choice([2, 3, 4, 1, 5, 6, 2, 3, 4, 1, 7, 8] * 3 + [0])

    def axis(self, rank, axis=None):
        """Counted from either end."""
        axis = self.between(0, max(rank - 1, 0)) if axis is None else axis
        return axis - rank if self.chance(35) else axis

    def axes(self, rank):
        picked = self.rng.sample(range(rank), self.between(min(1, rank), min(2, rank)))
        return [self.axis(rank, axis) for axis in picked]

    def input(self, sizes, dtype=None, centre=0, spread=1):
        """A size is a number, or the name of one that varies."""
        dtype, name = dtype or self.float, next(self.names)
        arrays = [self._filled([self._resolve(s, f) for s in sizes], dtype, f) for f in FEEDS]
        kind = helper.np_dtype_to_tensor_dtype(dtype)
        self.inputs.append(helper.make_tensor_value_info(name, kind, sizes))
        if not centre:
            return self._keep(Sample(name, arrays))
        # It stays out of the pool: other motifs would cancel its digits in the original too.
        self.samples[name] = Sample(name, [np.asarray(centre + spread * a, dtype) for a in arrays])
        return self.samples[name]

    def tensor(self, rank=None, dtype=None, exact=False):
        """A recent value of this kind, or else a new input."""
        dtype = dtype or self.float
        fitting = [
            each
            for each in self.pool
            if each.is_tensor and each.dtype == dtype and each.arrays[PLAIN].size < 2000
            if (each.rank == rank if rank is not None else 0 < each.rank < 6)
            if each.exact or not exact
        ]
        if fitting and not self.chance(12):
            return self.choice(fitting) if self.chance(25) else fitting[-1]
        rank = self.between(1, 4) if rank is None else rank
        sizes = [self.choice("NMK") if self.chance(35) else self.size() for _ in range(rank)]
        return self.input(sizes, dtype)

    def constant(self, data, dtype=I64):
        array, name = np.asarray(data, dtype), next(self.names)
        tensor = numpy_helper.from_array(array, name)
        if self.chance(15):
            self.nodes.append(helper.make_node("Constant", [], [name], value=tensor))
        else:
            self.initializers.append(tensor)
        self.samples[name] = Sample(name, [array] * len(FEEDS), constant=True)
        return self.samples[name]

    def scalar(self, number, like):
        if self.chance(self.spoiling):
            number = self.choice([number * 1.1, -number, 0, 1])
        rank = self.between(0, like.rank + 1) if self.chance(10 + self.spoiling) else 0
        return self.constant(np.full((1,) * rank, number), like.dtype)

    def weight(self, shape, dtype=None, signed=True):
        signs = self.numbers.choice([-1, 1], shape) if signed else 1
        if self.chance(self.spoiling) and signed:
            return self.input(list(shape), dtype)
        return self.constant(self.numbers.uniform(0.4, 1.4, shape) * signs, dtype or self.float)

    def op(self, op_type, *inputs, outputs=1, **attrs):
        """An input may be a list of integers, or None. An attribute that is None is left out."""
        if len(inputs) == 2 and op_type in ("Add", "Mul", "Max") and self.chance(40):
            inputs = inputs[::-1]
        if op_type in _SIBLINGS and self.chance(self.spoiling) and op_type != "ReduceMean":
            inputs = inputs[::-1] if op_type == "Sub" else inputs
            op_type = self.choice([op_type, _SIBLINGS[op_type]])
        attrs = {name: given for name, given in attrs.items() if given is not None}
        argument, since = _INPUT_SINCE.get(op_type, ("", 0))
        if argument in attrs and self.opset >= since:
            inputs = (*inputs, attrs.pop(argument))
        given = [v if v is None or isinstance(v, Sample) else self.constant(v) for v in inputs]
        names = [next(self.names) for _ in range(outputs)]
        node = helper.make_node(op_type, [v.name if v else "" for v in given], names, **attrs)
        results = self._run(node)
        self.nodes.append(node)
        for result in results:
            self._keep(result)
            if self.chance(self.spoiling):
                self.exposed.append(result)
        return results[0] if outputs == 1 else results

    @contextmanager
    def scope(self):
        """Gives the list that takes the nodes of a subgraph or function."""
        outer, visible, self.nodes = self.nodes, set(self.pool), []
        try:
            yield self.nodes
        finally:
            self.nodes = outer
            visible.update(self.samples[value.name] for value in self.inputs)
            self.pool = [each for each in self.pool if each in visible]

    def stand_in(self, arrays):
        """An input of a subgraph."""
        return self._keep(Sample(next(self.names), arrays, exact=False))

    def finish(self):
        """The model, and its feeds."""
        used = {name for node in all_nodes_of(self.nodes) for name in node.input}
        made = [each for each in self.pool if each.is_tensor and not self._is_input(each)]
        wanted = [each for each in made[:-1] if each.name not in used and not self.chance(10)]
        outputs = dict.fromkeys([*wanted, *made[-1:], *(e for e in self.exposed if e in made)])
        declared = [each.declaration() for each in outputs]
        model = self._model(self.nodes, self.inputs, declared, self.initializers)
        samples = [self.samples[value.name] for value in self.inputs]
        return model, [{each.name: each.arrays[feed] for each in samples} for feed in FEEDS]

    def _is_input(self, sample):
        return any(value.name == sample.name for value in self.inputs)

    def _keep(self, sample):
        self.samples[sample.name] = sample
        self.pool.append(sample)
        return sample

    def _resolve(self, size, feed):
        if isinstance(size, int):
            return size
        if feed == EMPTY and size == self.empty_size:
            return 0
        if feed == UNEQUAL and self.chance(35):
            return 1
        return ({"N": 1, "M": 4, "K": 2} if feed == OTHER_SIZES else {"N": 2, "M": 3, "K": 6})[size]

    def _filled(self, shape, dtype, feed):
        if dtype.kind != "f":
            return np.asarray(self.numbers.integers(0 if dtype == BOOL else -2, 2, shape), dtype)
        data = np.asarray(self.numbers.normal(size=shape) * 2, dtype)
        if feed == NOT_FINITE and data.size and self.chance(70):
            for special in self.numbers.choice([np.nan, np.inf, -np.inf, 0.0], 2):
                data.flat[self.numbers.integers(data.size)] = special
        return data

    def _model(self, nodes, inputs, outputs, initializers=()):
        graph = helper.make_graph(nodes, "random", inputs, outputs, initializers)
        opsets = [helper.make_opsetid("", self.opset)]
        opsets += [helper.make_opsetid("local", 1)] * bool(self.functions)
        opsets += [helper.make_opsetid("ai.onnx.ml", self.ml_opset)] * bool(self.ml_opset)
        return helper.make_model(
            graph, opset_imports=opsets, ir_version=10, functions=self.functions
        )

    def _run(self, node):
        nested = list(all_nodes_of([node]))
        graphs = [each.g for inner in nested for each in inner.attribute]
        own = {name for inner in nested for name in inner.output}
        own |= {value.name for graph in graphs for value in graph.input}
        names = dict.fromkeys(name for inner in nested for name in inner.input)
        reads = [self.samples[name] for name in names if name and name not in own]
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output]
        try:
            runner = session(self._model([node], [each.declaration() for each in reads], outputs))
        except Exception as error:
            raise Rejected from error
        rows = [_try(runner, {each.name: each.arrays[feed] for each in reads}) for feed in FEEDS]
        if rows[PLAIN] is None or any(isinstance(a, list) and not a for a in rows[PLAIN]):
            raise Rejected
        results = [
            Sample(name, [row and row[index] for row in rows])
            for index, name in enumerate(node.output)
        ]
        for each in results:
            rounds = node.op_type in _ROUNDING or bool(node.domain)
            floats = not each.is_tensor or each.dtype.kind == "f"
            each.exact = not floats or (not rounds and all(read.exact for read in reads))
        return results


def all_nodes_of(nodes):
    return all_nodes(helper.make_graph(nodes, "", [], []))


def _try(runner, feeds):
    if any(array is None for array in feeds.values()):
        return None
    try:
        return runner.run(None, feeds)
    except Exception:  # onnxruntime's errors have no other common base
        return None
