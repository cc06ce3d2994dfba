"""Proves that no output can tell what some tokens hold, from one value of the model on.

A value is *spoiled* if its rows for the skipped tokens may differ from the original's. Those rows
must stay in their places until a reader drops them. Each such reader says which tokens it needs.
"""

from typing import NamedTuple

from graphopt.analysis.rows import rows_ahead
from graphopt.ir import dims, dtypes, facts
from graphopt.ir.facts import Trait
from graphopt.ir.graph import Node, Value
from graphopt.passes.matching import either_order
from graphopt.passes.save_work.selections import as_selection
from graphopt.passes.skip_padding.attentions import Attention, inputs_behind, upstream

Axes = tuple[int, int]  # of the batch and of the tokens
_LEADING: Axes = (0, 1)
_JOINED = -1  # for the batch, where the first axis holds several entries of each row in turn

_NORMALIZATIONS = ("LayerNormalization", "RMSNormalization")
_PACKABLE = {*facts.ELEMENTWISE, *_NORMALIZATIONS, "ReduceMean", "Split", "Slice"}
_STAYING_FINITE = {
    *facts.ops_with(Trait.KEEPS_FINITE),
    *facts.ops_with(Trait.BOUNDED),
    *facts.ops_with(Trait.COMPARES),
    *("Sum", "Max", "Min", "Where", "Abs", "Clip", "ReduceMean", "RotaryEmbedding"),
    *("Relu", "LeakyRelu", "Elu", "Gelu", "Swish", "HardSwish", "Mish"),
}


class Gate(NamedTuple):
    """A number or a truth for each token. A token is not read where it is 0, or false."""

    value: Value
    spare_axis: int | None = None  # of size 1
    is_inverted: bool = False


def is_projection(node: Node) -> bool:
    """Whether it multiplies each token of [batch, tokens, width] by one matrix of weights."""
    if node.op != "MatMul" or node.suspect:
        return False
    tokens, weight = node.inputs
    is_weight = weight.tensor is not None and weight.rank == 2
    return is_weight and tokens.rank == 3 and tokens.dtype == dtypes.FLOAT


class Reach:
    """All that follows from the projections of `start`. Ask `is_proved` first."""

    def __init__(
        self, start: Value, attentions: dict[Node, Attention], masks: set[Value], opset: int
    ) -> None:
        """`attentions` has each by all of its nodes. `masks` are inputs of the model."""
        self.start, self._attentions, self._masks, self._opset = start, attentions, masks, opset
        self.spoiled: dict[Value, Axes] = {}
        self.nodes: list[Node] = []  # that give or read a spoiled value, in order
        self.packed: dict[Node, list[int]] = {}  # with the places of the inputs that have tokens
        self.exits: list[Value] = []  # that stand in for the original's
        self.masking: list[Attention] = []  # those with spoiled keys or values
        self.gates: dict[Gate, None] = {}
        self.needs_last = False  # the first token is always kept
        self.uses_ignored = False  # an output has rows for the skipped tokens
        self.stopped_at_view = False  # so the proof may only lack that some sizes are equal
        self._wild: set[Value] = set()  # a skipped token might have made a NaN there

    def is_proved(self, ignored: Value | None) -> bool:
        """The outputs may hold anything where the input `ignored` is 0."""
        for node in self.start.graph.nodes:
            attention = self._attentions.get(node)
            if attention is not None and node is not attention.nodes[-1]:
                continue
            nodes = [node] if attention is None else attention.nodes
            is_first = is_projection(node) and node.inputs[0] is self.start
            if not is_first and not any(v in self.spoiled for n in nodes for v in n.reads()):
                continue
            self.nodes += nodes
            if node.subgraphs or any(value.pinned for each in nodes for value in each.outputs):
                return False
            if not (
                self._attends(attention) if attention else self._drops(node) or self._keeps(node)
            ):
                return False
        return self._outputs_allow_it(ignored) and self._is_known_in_time()

    @property
    def entries(self) -> list[Value]:
        """The original's values whose tokens the packed nodes read."""
        read = (node.inputs[place] for node, places in self.packed.items() for place in places)
        return list(dict.fromkeys(value for value in read if value not in self.spoiled))

    def _attends(self, attention: Attention) -> bool:
        """A hidden key has no weight, so its rows count only if they aren't finite."""
        query, key, value = attention.query, attention.key, attention.value
        own = attention.token_axis
        for operand, axis in ((query, own), (key, attention.key_axis), (value, own)):
            if self.spoiled.get(operand, (0, axis)) != (0, axis) or operand in self._wild:
                return False
        if any(mask in self.spoiled for mask in attention.masks):
            return False
        if key in self.spoiled or value in self.spoiled:
            self.masking.append(attention)
        if query in self.spoiled:
            self.spoiled[attention.result] = 0, own
        else:
            self.exits.append(attention.result)
        return True

    def _drops(self, node: Node) -> bool:
        """Whether its result is the original's, as long as the tokens that it needs are kept."""
        if node.op == "ReduceSum" and (test := self._test_for_nan(node)):
            self.nodes.append(test)
            self.exits.append(test.output)
            return True
        if gate := self._gate_of(node):
            self.gates[gate] = None
        elif node.op not in ("Shape", "Size") and not self._picks_an_end(node):
            return False
        self.exits.append(node.output)
        return True

    def _test_for_nan(self, total: Node) -> Node | None:
        """t - t, which is all that the guard of a fused attention asks of its values."""
        user = total.output.only_user
        is_test = user is not None and user.op == "Sub" and user.inputs[0] is user.inputs[1]
        return user if is_test and total.inputs[0] not in self._wild else None

    def _picks_an_end(self, node: Node) -> bool:
        selection = as_selection(node) if node.op in ("Gather", "Slice") else None
        if selection is None or not selection.suits_a_single_row:
            return False
        if selection.axis != self.spoiled.get(node.inputs[0], (None, None))[1]:
            return False
        self.needs_last |= (selection.cut[0] if selection.cut else node.inputs[1].scalar) != 0
        return True

    def _gate_of(self, node: Node) -> Gate | None:
        """The mask by which it multiplies the tokens, sums them, or replaces some."""
        if node.op == "Where":
            test, if_true, if_false = node.inputs
            is_inverted = if_false in self.spoiled
            tokens, filler = (if_false, if_true) if is_inverted else (if_true, if_false)
            gate = None if filler in self.spoiled else self._gate(tokens, test, 2)
            return gate and gate._replace(is_inverted=is_inverted)
        for mask, tokens in either_order(node if node.op in ("Mul", "MatMul") else None):
            gate = self._gate(tokens, mask, 2 if node.op == "Mul" else 1)
            if gate and tokens not in self._wild and (node.op == "Mul" or tokens.rank == 3):
                return gate
        return None

    def _gate(self, tokens: Value, mask: Value, spare_axis: int) -> Gate | None:
        rank, mask = mask.rank, mask.behind("Expand")
        if self.spoiled.get(tokens) != _LEADING or not rank == mask.rank == tokens.rank:
            return None
        if rank != 2 and (rank != 3 or (mask.shape or ())[spare_axis] != 1):
            return None
        if mask in self.spoiled or self._masks.isdisjoint(inputs_behind([mask])):
            return None
        return Gate(mask, spare_axis if rank == 3 else None)

    def _keeps(self, node: Node) -> bool:
        """Whether each token stays in its own place."""
        given = {value: self.spoiled[value] for value in node.inputs if value in self.spoiled}
        given = given or {self.start: _LEADING}
        tokens = rows_ahead(node, {v: axes[1] for v, axes in given.items()}, self._opset)
        batch = rows_ahead(node, {v: max(axes[0], 0) for v, axes in given.items()}, self._opset)
        if tokens and batch and all(axes[0] != _JOINED for axes in given.values()):
            self.spoiled |= {v: (batch[1][v], tokens[1][v]) for v in node.outputs}
            if self._is_packed(node, batch[0], tokens[0]):
                self.packed[node] = list(tokens[0])
        elif tokens and (axis := self._batch_with_heads(node)) is not None:
            self.spoiled[node.output] = axis, tokens[1][node.output]
        else:
            self.stopped_at_view = node.op == "Reshape"
            return False
        if not _stays_finite(node) or not self._wild.isdisjoint(given):
            self._wild.update(node.outputs)
        return True

    def _batch_with_heads(self, node: Node) -> int | None:
        """To transpose the keys, an exporter may join the batch and the heads, and part them."""
        if node.inputs[0] not in self.spoiled or self.spoiled[node.inputs[0]][0] > 0:
            return None
        if node.op == "Transpose":
            return _JOINED if (facts.permutation(node) or ())[0] == 0 else None
        if node.op != "Reshape":
            return None
        heads = dims.exact_quotient((node.output.shape or ())[0], (self.start.shape or ())[0])
        return 0 if heads == 1 else _JOINED if isinstance(heads, int) else None

    def _is_packed(self, node: Node, batch: dict[int, int], tokens: dict[int, int]) -> bool:
        """Only a product is worth packing its input for. The others go on from there."""
        if is_projection(node):
            return (batch, tokens) == ({0: 0}, {0: 1})
        if node.op not in _PACKABLE or not any(v.producer in self.packed for v in node.inputs):
            return False
        if batch != dict.fromkeys(tokens, 0) or tokens != dict.fromkeys(batch, 1):
            return False
        if node.op in ("ReduceMean", "Slice") and facts.ints(node, "axes") not in ((2,), (-1,)):
            return False
        with_tokens = [*(node.inputs[place] for place in tokens), *node.outputs]
        is_plain = all(value.rank == 3 and value.dtype in dtypes.NATIVE for value in with_tokens)
        clean = (value for value in with_tokens if value not in self.spoiled)
        return is_plain and all(value.dtype == dtypes.FLOAT for value in clean)

    def _outputs_allow_it(self, ignored: Value | None) -> bool:
        graph, rebuilt = self.start.graph, {*self.nodes, self.start.graph.sink}
        if any(user not in rebuilt for value in self.spoiled for user in value.uses):
            return False  # a graph of `training_info` reads it
        for output in dict.fromkeys(value for value in graph.outputs if value in self.spoiled):
            if ignored is None or self.spoiled[output] != _LEADING:
                return False
            self.gates[Gate(ignored)], self.uses_ignored = None, True
            self.exits.append(output)
        return bool(self.masking and self.exits)

    def _is_known_in_time(self) -> bool:
        """Which tokens are kept must not hang on the work that is done on them."""
        masks = [mask for attention in self.masking for mask in attention.mask_sources]
        deciding = [*masks, *(gate.value for gate in self.gates), *self.entries]
        makers = {value.producer for value in upstream(deciding, lambda _: True)}
        return makers.isdisjoint(self.nodes)


def _stays_finite(node: Node) -> bool:
    """Short of an overflow."""
    if node.op == "Div":
        divisor = node.inputs[1]
        return _is_positive(divisor) or (divisor.array is not None and bool(divisor.array.all()))
    if node.op in ("Sqrt", "Reciprocal"):
        return _is_positive(node.inputs[0])
    if node.op == "Pow":
        return node.inputs[1].scalar in (1, 2, 3)
    return node.op in _STAYING_FINITE and node.attrs.get("epsilon", 1) > 0


def _is_positive(value: Value) -> bool:
    """As the variance of a spelled-out normalization, with its epsilon, or the root of that."""
    for variance, epsilon in either_order(value.behind("Sqrt").made_by("Add")):
        square = variance.behind("ReduceMean").made_by("Pow", "Mul")
        if square is not None and (epsilon.scalar or 0) > 0:
            base, other = square.inputs
            return bool(other.scalar == 2) if square.op == "Pow" else other is base
    return False
