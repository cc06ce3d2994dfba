"""The questions that a rule may ask about a runtime. Each runtime's answers are in `targets`."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto

from graphopt.ir import forms
from graphopt.ir.forms import Form
from graphopt.ir.graph import Node


class Fusion(Enum):
    """A spelling that a runtime makes one kernel of as it loads a model, if it is left whole."""

    GELU = auto()
    BERT_ATTENTION = auto()  # as exporters spelled it up to opset 12
    NORMALIZATION = auto()  # with its gain and bias
    LAYER_WITH_NEXT = auto()  # a product or a batch normalization, and the operator after it
    QUANTIZED_OPERATOR = auto()  # between a DequantizeLinear and a QuantizeLinear


class Quirk(Enum):
    """Where a runtime departs from the specification. A result must answer as it does."""

    WHERE_LOSES_SIGN_OF_ZERO = auto()  # on one of its two sides
    INEXACT_REDUCTIONS = auto()  # integers go through floats, and a maximum starts from a number
    EMPTY_REDUCTION_SKIPS_NEGATIVE_AXES = auto()
    HALF_IS_CARRIED_AS_FLOAT = auto()  # so a value that overflows float16 may come back in range
    REFUSES_CONSTANT_EMPTY_RESHAPE = auto()  # [-1, 0] with `allowzero`, which it runs if computed
    GUESSES_ONE_SIZE_OF_RESHAPE = auto()  # it puts -1 for a computed one, and fails if empty
    OPEN_END_RUNS_BACKWARD = auto()  # a Slice that steps back to INT_MAX, and should be empty
    ATTENTION_ZEROES_MASKED_ROWS = auto()  # where the spelled-out form gives a mean, or NaN
    ATTENTION_SPOILS_MASKED_ROWS = auto()  # older versions give NaN for a row of -inf, not zeros
    INTERPOLATES_IMAGES_ONLY = auto()  # a linear or cubic Resize takes no other axes
    TOP_K_ORDERS_TIES_FREELY = auto()  # and takes any of those that tie for the last place
    SUPPRESSES_AT_THRESHOLD = auto()  # a box whose overlap equals it, and does not exceed it
    MISHANDLES_EMPTY_INPUTS = auto()  # some kernels crash on them, or leave a result unwritten


class SlowCase(Enum):
    GATHER_ALONG_LAST_AXIS = auto()
    SOFTMAX_ALONG_INNER_AXIS = auto()
    RESIZE_OF_LEADING_AXES = auto()
    GROUPED_HEADS = auto()  # of an Attention, for one new token
    NORMALIZATION_OF_SUM = auto()  # which it fuses as it loads a model


@dataclass(frozen=True, kw_only=True)
class Target:
    """With its defaults, a runtime that follows the specification and does nothing more."""

    name: str = "the runtime"
    version: str = ""
    newest_opset: int = 2**31
    newest_ir: int = 2**31
    newest_of_domain: Mapping[str, int] = field(default_factory=dict)
    opset_of_its_day: int = 2**31  # it takes a later one unchecked, but was not written for it
    missing_operators: frozenset[str] = frozenset()
    missing_forms: tuple[Form, ...] = ()
    takes_unused_inputs: bool = True
    takes_sizes_from_data: bool = True  # at no cost: a NonZero may decide the rows of a product
    computes_constants: bool = True  # if not, a node with constant inputs alone must be folded
    # From these opsets on it has no kernel for these operators. It refuses the whole model,
    # or runs onnx's definition of the operator, which is slower and may answer differently.
    kernels_end: Mapping[str, int] = field(default_factory=dict)
    # The opsets in which it runs an operator on a type, where they are not all that take the type.
    kernel_spans: Mapping[tuple[str, int], range] = field(default_factory=dict)
    kernel_types: Mapping[str, frozenset[int]] = field(default_factory=dict)  # if it lacks some
    in_any_opset: frozenset[str] = frozenset()  # operators that it adds to the default domain
    # What an operator refuses although its spelled-out form takes it, in words.
    refusals: Mapping[str, str] = field(default_factory=dict)
    crashes_on_empty_batch: frozenset[str] = frozenset()
    crashes_on_empty_image: frozenset[str] = frozenset()
    fusions: frozenset[Fusion] = frozenset()
    worth_an_opset: Mapping[str, int] = field(default_factory=dict)  # operators, and their first
    quirks: frozenset[Quirk] = frozenset()
    slow_cases: Mapping[SlowCase, int] = field(default_factory=dict)  # in copies of the result
    channel_block: int = 0  # of its convolutions, if the processor is known
    # x86 without VNNI adds two products of eight bits in 16. These are of neighbouring inputs.
    pairs_neighbours: bool = False
    # It runs a layer in integers if its operands come from DequantizeLinear, and applies the
    # operators after it to the sums, in float. Operators such as MatMulInteger it runs in float.
    wants_pairs: bool = False
    own_operators: frozenset[str] = frozenset()  # with their domain, as `Node.op` has it
    generates: bool = False  # onnxruntime-genai drives it, so the model must be a decoder

    is_chosen: bool = False  # the user named it, so the result may depend on it
    refusals_accepted: bool = False  # by the user

    def offers(self, op: str) -> bool:
        """Whether a rule may make this operator, which is not a standard one."""
        return self.is_chosen and op in self.own_operators

    def has_kernel(self, op: str, dtype: int) -> bool:
        takes_type = op not in self.kernel_types or dtype in self.kernel_types[op]
        return takes_type and op not in self.missing_operators

    def obstacles(self, node: Node, opset: int) -> list[Form]:
        """Why it would refuse this node, or answer wrongly."""
        if node.op in self.missing_operators:
            return [forms.ANY]
        fitting = (form for form in self.missing_forms if node.op in form.ops and not node.suspect)
        return [form for form in fitting if form.applies(node, opset)]

    def takes(self, needs: Iterable[str | Form], opset: int) -> bool:
        """Whether it has all these operators, and forms of operators, in this opset."""
        return all(
            each not in self.missing_forms
            if isinstance(each, Form)
            else each not in self.missing_operators and self.runs(each, opset)
            for each in needs
        )

    def runs(self, op: str, opset: int) -> bool:
        """Whether its kernel of this operator still serves in this opset."""
        return op not in self.kernels_end or opset < self.kernels_end[op]

    def tolerates(self, op: str) -> bool:
        """Whether a rule may make this operator without proving that it refuses nothing."""
        return self.refusals_accepted or op not in self.refusals

    def fuses(self, fusion: Fusion) -> bool:
        return fusion in self.fusions

    def has(self, quirk: Quirk) -> bool:
        return quirk in self.quirks

    def loses(self, case: SlowCase) -> int:
        return self.slow_cases.get(case, 0)

    def first_opset(self, op: str, dtype: int) -> int:
        """Below it, there is no kernel for this type."""
        return self.kernel_spans.get((op, dtype), range(0)).start

    def last_opsets(
        self, ops: Iterable[str], source: int, wanted: int, dtype: int | None = None
    ) -> dict[str, int]:
        """The operators that it runs at `source` but not at `wanted`, and their last opset."""
        if wanted > self.newest_opset:
            return {}
        typed = {op: span.stop for (op, kind), span in self.kernel_spans.items() if kind == dtype}
        ends = self.kernels_end if dtype is None else typed
        return {op: ends[op] - 1 for op in ops if source < ends.get(op, 0) <= wanted}


SPECIFICATION = Target()
