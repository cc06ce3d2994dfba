"""Gives sizes that may differ different names in `value_info`.

onnxruntime lets two inputs have unequal sizes under one name. Yet it hands a value the buffer of
an earlier one whose shape has the same names, and fails if that is too small. Which buffers meet
changes with any edit. It prefers a declared name to an inferred one and passes that on, so only
the first values behind the inputs need a declaration.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import count

from graphopt.ir import dims
from graphopt.ir.graph import ABSENT, Model, Node, Value
from graphopt.ir.proto import ValueInfoProto
from graphopt.ir.rewriter import Rewriter
from graphopt.ir.to_proto import info_of
from graphopt.options import Options

_RULE = "name_sizes_apart"


def name_sizes_apart(rewriter: Rewriter, options: Options) -> None:
    model = rewriter.model
    if options.trust_dim_names or not rewriter.log.edits:
        return
    if not _shared(_sizes_by_name([value for value in model.graph.inputs if value.uses])):
        return
    names = _Names(model)
    wanted = {value: names.declaration(value) for value in _to_declare(model, names.shared)}
    changed = {value: info for value, info in wanted.items() if info != value.declared}
    growth = sum(_bytes(info) - _bytes(value.declared) for value, info in changed.items())
    # If the file has no room for them, verification rolls back the edits that need them.
    if not changed or growth > (rewriter.budget.left or 0):
        return
    first = next(iter(changed))
    if rewriter.allows(_RULE, first):
        rewriter.budget.spend(growth)
        with rewriter.edit(_RULE, first):
            for value, info in changed.items():
                value.declared = info


def _bytes(info: ValueInfoProto | None) -> int:
    return 0 if info is None else info.ByteSize() + 2  # with its tag and length


class _Names:
    """A name for each proved size: one that the file has for it alone, or else a new one."""

    def __init__(self, model: Model) -> None:
        sizes = _sizes_by_name(list(model.values()))
        self.shared = _shared(sizes)
        self._names: dict[Hashable, str] = {}
        for name, (size, *others) in sizes.items():
            if not others:
                self._names.setdefault(size, name)
        self._unused = (name for number in count() if (name := f"d{number}") not in sizes)

    def declaration(self, value: Value) -> ValueInfoProto:
        info = info_of(value)
        if _declared_names(value):
            assert value.declared is not None
            info.CopyFrom(value.declared)
        elif value.declared is not None:
            info.MergeFrom(value.declared)
        for axis, dim in enumerate(info.type.tensor_type.shape.dim):
            if dim.dim_param in self.shared or not (dim.dim_param or dim.HasField("dim_value")):
                size = _size(value, axis)
                if size not in self._names:
                    self._names[size] = next(self._unused)
                dim.dim_param = self._names[size]
        return info


def _to_declare(model: Model, shared: set[str]) -> Iterator[Value]:
    """The values that would get a shared name, or would lose theirs once operands are renamed."""
    misnamed: set[Value] = set()  # they may have a shared name, which can't be changed
    named: set[Value] = set()  # the runtime infers names for their sizes
    for graph in model.graphs():
        misnamed.update(v for v in graph.inputs if shared.intersection(_declared_names(v)))
        named.update(graph.inputs)
        for node in graph.nodes:
            inherits = bool(node.subgraphs) or not misnamed.isdisjoint(node.inputs)
            keeps_names = all(value in named or _is_fixed(value) for value in node.inputs)
            for value in node.outputs:
                if not value.name or dims.static(value.shape) is not None:
                    continue
                declared = _declared_names(value)
                if keeps_names or any(declared):
                    named.add(value)
                is_at_risk = inherits or bool(shared.intersection(declared))
                if value.is_output or not (declared or (value.dtype and value.shape)):
                    if is_at_risk:
                        misnamed.add(value)
                elif is_at_risk or (keeps_names and _broadcasts(node, value)):
                    yield value


def _is_fixed(value: Value) -> bool:
    """Its shape is, and it is no list of sizes that is computed in the run."""
    if value is ABSENT or value.tensor is not None:
        return True
    return dims.static(value.shape) is not None and value.elements is None


def _broadcasts(node: Node, result: Value) -> bool:
    """Whether two open sizes meet. Unless they have one name, the runtime has none for theirs."""
    given = {size for value in node.inputs for size in value.shape or ()}
    atoms = (dims.as_atom(size) for size in result.shape or () if size not in given)
    return any(isinstance(atom, dims.Term) and atom.kind == dims.Kind.BROADCAST for atom in atoms)


def _sizes_by_name(values: Sequence[Value]) -> dict[str, set[Hashable]]:
    sizes: dict[str, set[Hashable]] = defaultdict(set)
    for value in values:
        for axis, name in enumerate(_declared_names(value)):
            if name:
                sizes[name].add(_size(value, axis))
    return sizes


def _shared(sizes_by_name: dict[str, set[Hashable]]) -> set[str]:
    return {name for name, sizes in sizes_by_name.items() if len(sizes) > 1}


def _declared_names(value: Value) -> list[str]:
    """One for each axis, which is empty if the axis has none."""
    info = value.graph.declared_outputs.get(value.name) if value.producer else None
    info = info or value.declared
    return [dim.dim_param for dim in info.type.tensor_type.shape.dim] if info else []


def _size(value: Value, axis: int) -> Hashable:
    """A size of which nothing is proved equals no other."""
    shape = value.shape or ()
    return shape[axis] if axis < len(shape) else (value, axis)
