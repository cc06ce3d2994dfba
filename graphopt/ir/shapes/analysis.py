"""Runs the shape rules over a model, names what they don't know, and keeps what they learn."""

import math
from collections.abc import Callable, Hashable, Sequence

import numpy as np

from graphopt.ir import dims, dtypes
from graphopt.ir.attributes import are_well_typed
from graphopt.ir.dims import Dim, Kind, Symbol, Term
from graphopt.ir.graph import Graph, Model, Node, Value
from graphopt.ir.needs import needed_nodes
from graphopt.ir.proto import TypeProto
from graphopt.ir.shapes.common import MAX_ELEMENTS, Impossible, Type
from graphopt.ir.shapes.elements import symbolic_elements

_MAX_WEIGHT = 40  # a longer expression becomes a symbol, so that work per node stays bounded
_TRACKED = (dtypes.INT64, dtypes.INT32, dtypes.BOOL)
# A missing operand or attribute, or a number out of range. Any other error is a bug in a rule.
_MALFORMED = (IndexError, KeyError, ValueError, ArithmeticError)

OTHERS = "*"  # stands for each operator that has no rule of its own
ShapeRule = Callable[[Node, "Analysis"], Type | list[Type]]
SHAPE_RULES: dict[str, ShapeRule] = {}


def shape_rule(*ops: str) -> Callable[[ShapeRule], ShapeRule]:
    def register(function: ShapeRule) -> ShapeRule:
        SHAPE_RULES.update(dict.fromkeys(ops, function))
        return function

    return register


class Analysis:
    def __init__(self, model: Model, trust_dim_names: bool = False) -> None:
        self.model, self.trust_dim_names = model, trust_dim_names
        self.lessons = 0  # how many facts about symbols have been learned
        self.depth = 0  # of the subgraph being inferred
        self._symbols: dict[Hashable, Symbol] = {}
        self._positive: set[Dim] = set()  # sums that are not 0, although each term may be
        self._learning = False

    def run(self) -> None:
        """Infer the whole model, whose graphs must be sorted."""
        for graph in self.model.roots():
            for value in graph.inputs:
                self.settle(value, self._input_type(value))
            self.infer_graph(graph)

    def run_assuming(self, alike: Sequence[Value]) -> None:
        """As `run`, for a caller who sees to it that these inputs have one shape. None is empty."""
        self._learning = True
        shapes = [self._input_type(value).shape or () for value in alike]
        for shape in shapes:
            for first, size in zip(shapes[0], shape, strict=True):
                assert first is not None and size is not None
                self.require_equal(first, size)
                self.require_positive(first)
        self.run()

    def forget(self) -> None:
        """What was learned no longer holds, since the inputs take more than they did."""
        self._symbols.clear()
        self._positive.clear()

    def infer_graph(self, graph: Graph) -> None:
        for value in graph.initializers:
            if value.default is not None and value.dtype == dtypes.UNKNOWN:
                self.settle(value, Type(value.default.dtype, value.default.shape))
        # Only a node that always runs proves anything by its success.
        certain = needed_nodes(graph.outputs) if graph is self.model.graph else set()
        for node in graph.nodes:
            self._learning = node in certain
            self.infer(node)
        self._learning = False

    def infer(self, node: Node) -> None:
        if node.op == "Constant" and node.outputs and node.output.tensor is not None:
            return
        node.must_fail = node.suspect = False
        types: list[Type] = []
        try:
            if node.op in SHAPE_RULES and not are_well_typed(node):
                raise ValueError("an attribute is of another type than the operator takes")
            found = (SHAPE_RULES.get(node.op) or SHAPE_RULES[OTHERS])(node, self)
            types = found if isinstance(found, list) else [found]
        except Impossible:
            node.must_fail = node.suspect = True
        except _MALFORMED:
            node.suspect = True
        for index, value in enumerate(node.outputs):
            self.settle(value, types[index] if index < len(types) else Type(dtypes.UNKNOWN), node)

    def refine(self, node: Node) -> bool:
        """Infer again after the inputs changed. Returns whether an output is better known."""
        if node.subgraphs:
            return False
        before = [_knowledge(value) for value in node.outputs]
        self.infer(node)
        return before != [_knowledge(value) for value in node.outputs]

    def settle(self, value: Value, found: Type, node: Node | None = None) -> None:
        """Record a type. Each size that it leaves open gets a symbol of this value's own."""
        # onnxruntime checks declared element types, so those can be trusted.
        declared = value.declared or value.graph.declared_outputs.get(value.name)
        value.dtype = found.dtype or (declared.type.tensor_type.elem_type if declared else 0)
        value.container = found.container
        value.shape = value.elements = None
        if found.shape is None:
            return
        value.shape = tuple(
            size if type(size) is int and size >= 0 else self._size(size, value, axis)
            for axis, size in enumerate(found.shape)
        )
        for axis, usual in enumerate(found.about):
            if (symbol := self._symbols.get((value, axis))) is not None:
                symbol.about = usual
        if value.dtype in _TRACKED:
            self._settle_elements(value, node)

    def is_positive(self, dim: Dim) -> bool:
        return dim in self._positive or dims.positive(dim)

    def require_positive(self, dim: Dim) -> None:
        """The node being inferred fails unless this size is at least 1."""
        if not self._learning or isinstance(dim, int):
            return
        if len(dim.terms) != 1:
            if not self.is_positive(dim):
                self._positive.add(dim)
                self.lessons += 1
            return
        for atom in next(iter(dim.terms)):
            if isinstance(atom, Symbol) and atom.low == 0:
                atom.low = 1
                self.lessons += 1
            elif isinstance(atom, Term) and atom.kind in (Kind.BROADCAST, Kind.MINIMUM):
                for operand in atom.args:
                    self.require_positive(operand)

    def require_equal(self, a: Dim, b: Dim) -> None:
        """The node being inferred fails unless these sizes are equal."""
        if isinstance(a, int) and isinstance(b, int) and a != b:
            raise Impossible
        if not self._learning or a == b:
            return
        for dim, other in ((a, b), (b, a)):
            symbol, target = dims.as_atom(dim), dims.as_atom(other)
            if not isinstance(symbol, Symbol) or symbol.equals is not None:
                continue
            # Pointing at older symbols alone rules out circles.
            if isinstance(other, int) or (
                isinstance(target, Symbol) and target.serial < symbol.serial
            ):
                symbol.equals = other
                self.lessons += 1

    def _symbol(self, key: Hashable, low: float, label: str = "") -> Dim:
        symbol = self._symbols.get(key)
        if symbol is None:
            symbol = self._symbols[key] = Symbol(len(self._symbols) + 1, low, label)
        while symbol.equals is not None:
            older = dims.as_atom(symbol.equals)
            if not isinstance(older, Symbol):
                return symbol.equals
            symbol = older
        return dims.of(symbol)

    def _size(self, size: Dim | None, value: Value, axis: int) -> Dim:
        if size is None or isinstance(size, int):
            return self._symbol((value, axis), 0)
        if size.weight > _MAX_WEIGHT or not dims.is_sized(size):
            return self._symbol(size, 0)
        return size

    def _settle_elements(self, value: Value, node: Node | None) -> None:
        shape = dims.static(value.shape)
        if shape is None or math.prod(shape) > MAX_ELEMENTS:
            return
        try:
            found = None if node is None or node.suspect else symbolic_elements(node)
        except _MALFORMED:
            found = None
        if found is None or found.shape != shape:
            found = np.full(shape, None)
        elements = np.empty(shape, object)
        low = 0 if value.dtype == dtypes.BOOL else -math.inf
        for index, item in enumerate(found.flat):
            known = item is not None and dims.weight(item) <= _MAX_WEIGHT
            elements.flat[index] = item if known else self._symbol((value, "element", index), low)
        value.elements = elements

    def _input_type(self, value: Value) -> Type:
        if value.declared is None:
            return Type(value.dtype, value.shape, value.container)
        declared: TypeProto = value.declared.type
        if not declared.HasField("tensor_type"):
            return Type(dtypes.UNKNOWN, None, declared if declared.WhichOneof("value") else None)
        if not declared.tensor_type.HasField("shape"):
            return Type(declared.tensor_type.elem_type)
        sizes: list[Dim] = []
        for axis, dim in enumerate(declared.tensor_type.shape.dim):
            name = "" if dim.dim_param in ("?", "-1") else dim.dim_param
            if dim.HasField("dim_value") and dim.dim_value >= 0:
                sizes.append(dim.dim_value)
            else:
                key = name if name and self.trust_dim_names else (value, axis)
                sizes.append(self._symbol(key, 0, name))
        # onnxruntime doesn't hold a default to the declared shape.
        default = value.default
        if default is not None and not _fits(default.shape, sizes):
            return Type(declared.tensor_type.elem_type)
        return Type(declared.tensor_type.elem_type, sizes)


def adopt(new: Value, old: Value) -> None:
    """`new` holds what `old` did, so what was proved of `old` is true of it."""
    if new.tensor is not None or new.graph is not old.graph or new.uses:
        return
    new.dtype = new.dtype or old.dtype
    if new.shape is None or old.shape is None:
        new.shape = old.shape if new.shape is None else new.shape
    elif len(new.shape) == len(old.shape):
        pairs = zip(new.shape, old.shape, strict=True)
        new.shape = tuple(mine if isinstance(mine, int) else theirs for mine, theirs in pairs)
    if old.elements is not None:
        new.elements = old.elements


def _fits(shape: tuple[int, ...], sizes: list[Dim]) -> bool:
    if len(shape) != len(sizes):
        return False
    return all(a == b or not isinstance(b, int) for a, b in zip(shape, sizes, strict=True))


def _knowledge(value: Value) -> tuple[object, ...]:
    return value.dtype, value.shape, None if value.elements is None else list(value.elements.flat)
