"""What each operator is, beyond what its schema says. Passes ask here and keep no lists."""

from enum import Flag, auto
from typing import Any

import numpy as np

from graphopt.ir.graph import Node, Value


class Trait(Flag):
    NONE = 0
    DETERMINISTIC = auto()  # the outputs follow from the inputs and attributes
    ELEMENTWISE = auto()  # each output element follows from the inputs broadcast to its place
    COMMUTATIVE = auto()
    COMPARES = auto()  # elementwise, with a result of type bool
    IDEMPOTENT = auto()  # f(f(x)) == f(x)
    INVOLUTION = auto()  # f(f(x)) == x
    IN_PLACE = auto()  # the output may take the memory of the first input
    VIEW = auto()  # the same elements in the same order, in another shape
    MOVES_DATA = auto()  # the output's elements are copies of the first input's
    REDUCES = auto()  # takes `axes` and `keepdims`
    READS_ROWS = auto()  # reads only selected rows of the first input
    UPDATES_ROWS = auto()  # changes only selected rows of the first input
    DEQUANTIZES = auto()
    QUANTIZES = auto()
    OPTIMIZER = auto()
    BROADCASTS = auto()  # elementwise, and any input may be the smaller one
    TAKES_SHAPE = auto()  # the last input is the shape of the output
    SIZED_BY_DATA = auto()  # the output's shape depends on the numbers in the input
    LAYER = auto()  # sums products of its data with weights
    PRODUCT = auto()  # a layer that is linear in its first input, with the weight as its second
    MATRIX_PRODUCT = auto()
    RECURRENT = auto()
    CHANNELS_FIRST = auto()  # the first input and output are [batch, channels, *space]
    NORMALIZES = auto()  # with a gain as its second input, and a bias as its third if any
    SOFTMAX = auto()  # relates each element to the others along `axis`
    HOMOGENEOUS = auto()  # f(k * x) == k * f(x) for k > 0
    ORDER_DEPENDENT = auto()  # what it makes of a NaN depends on the order of the elements
    KEEPS_FINITE = auto()  # it makes no NaN or infinity of modest numbers
    BOUNDED = auto()  # its results are modest, whatever it is given
    GROWS = auto()  # its results may be far larger than its inputs
    GROWS_INSIDE = auto()  # its results are modest, but not the numbers on the way to them
    TABULAR = auto()  # takes a table row by row, and has what it learned in its attributes
    TREES = auto()


_UNARY = (
    "Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu "
    "HardSigmoid HardSwish Identity LeakyRelu Log Mish Neg Not Reciprocal Relu Round Selu Shrink "
    "Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Swish Tan Tanh ThresholdedRelu Clip"
)
_COMMUTATIVE = "Add Mul And Or Xor Equal BitwiseAnd BitwiseOr BitwiseXor"
_BROADCASTING = "Sub Div Pow Mod BitShift PRelu Max Min Sum Mean Where"
_COMPARES = "Equal Less Greater LessOrEqual GreaterOrEqual IsNaN IsInf"
_VIEWS = "Reshape Flatten Squeeze Unsqueeze Identity"
_REDUCES = (
    "ReduceSum ReduceMean ReduceMax ReduceMin ReduceProd ReduceL1 ReduceL2 ReduceLogSum "
    "ReduceLogSumExp ReduceSumSquare"
)
_MOVES_DATA = (
    "Transpose Slice Gather GatherElements GatherND Expand Tile Split DepthToSpace SpaceToDepth "
    "Compress ReverseSequence"
)
_PRODUCTS = "MatMul Gemm Conv ConvTranspose"
_RECURRENT = "LSTM GRU RNN"
_SOFTMAXES = "Softmax LogSoftmax Hardmax"
_QUANTIZERS = "QuantizeLinear DynamicQuantizeLinear"
_CHANNEL_NORMALIZATIONS = "BatchNormalization InstanceNormalization GroupNormalization"
_NORMALIZATIONS = f"{_CHANNEL_NORMALIZATIONS} LayerNormalization RMSNormalization"
_ON_IMAGES = (
    "Conv ConvInteger ConvTranspose DeformConv QLinearConv AveragePool MaxPool LpPool MaxUnpool "
    "RoiAlign GlobalAveragePool GlobalMaxPool GlobalLpPool LRN DepthToSpace SpaceToDepth GridSample"
)
_PICKS_BY_ORDER = (
    "ArgMax ArgMin ReduceMax ReduceMin MaxPool GlobalMaxPool Hardmax TopK NonMaxSuppression Unique"
)
_SATURATING = "Softmax Hardmax Sigmoid HardSigmoid Tanh Erf Sin Cos Atan Sign Softsign Attention"
_GROWING = "Exp Sinh Cosh ReduceSum ReduceSumSquare ReduceProd ReduceL1 CumSum CumProd Det DFT STFT"
_GROWING_INSIDE = "Log ReduceLogSum ReduceLogSumExp LpNormalization MeanVarianceNormalization LRN"
_POLYNOMIAL = "Add Sub Mul Neg MatMul Gemm Concat Cast RotaryEmbedding"
_OTHER_DETERMINISTIC = (
    "AffineGrid ArgMax ArgMin Attention AveragePool BatchNormalization BlackmanWindow CastLike "
    "CenterCropPad Col2Im Concat ConcatFromSequence Constant ConstantOfShape Conv ConvInteger "
    "CumProd ConvTranspose CumSum DFT DeformConv DequantizeLinear Det DynamicQuantizeLinear "
    "Einsum EyeLike "
    "GRU Gemm GlobalAveragePool GlobalLpPool GlobalMaxPool GridSample GroupNormalization "
    "HammingWindow HannWindow Hardmax If InstanceNormalization LRN LSTM LayerNormalization "
    "LogSoftmax Loop LpNormalization LpPool MatMul MatMulInteger MaxPool MaxRoiPool MaxUnpool "
    "MeanVarianceNormalization MelWeightMatrix NegativeLogLikelihoodLoss NonMaxSuppression NonZero "
    "OneHot Pad QLinearConv QLinearMatMul QuantizeLinear RMSNormalization RNN Range Resize "
    "RoiAlign RotaryEmbedding STFT Scan Scatter ScatterElements ScatterND SequenceAt "
    "SequenceConstruct SequenceEmpty SequenceErase SequenceInsert SequenceLength Shape Size "
    "Softmax SoftmaxCrossEntropyLoss SplitToSequence TensorScatter TopK Trilu Unique Upsample"
)
TRAINING_DOMAIN = "ai.onnx.preview.training"
GRADIENT = f"{TRAINING_DOMAIN}.Gradient"
_OPTIMIZERS = " ".join(f"{TRAINING_DOMAIN}.{name}" for name in ("Momentum", "Adagrad", "Adam"))
ML_DOMAIN = "ai.onnx.ml"


def ml(names: str) -> tuple[str, ...]:
    """These operators of classical machine learning, as `Node.op` has them."""
    return tuple(f"{ML_DOMAIN}.{name}" for name in names.split())


_TREES = " ".join(ml("TreeEnsembleClassifier TreeEnsembleRegressor TreeEnsemble"))
_MODELS = " ".join(ml("LinearClassifier LinearRegressor SVMClassifier SVMRegressor"))
_ENCODERS = " ".join(ml("OneHotEncoder LabelEncoder CategoryMapper ArrayFeatureExtractor ZipMap"))
_TRANSFORMERS = " ".join((*ml("Scaler Imputer Binarizer Normalizer"), "TfIdfVectorizer"))
# Our own operator, which `lower-cond` always lowers. Its inputs are a bool mask of shape [N] or
# [N, 1] and tensors of N rows. `then_branch` and `else_branch` take the rows of their side, and
# give as many; each output merges theirs in row order. A side with no rows does not run.
OWN_DOMAIN = "graphopt"
ROWWISE_IF = f"{OWN_DOMAIN}.RowwiseIf"
# The operators whose subgraphs are known to take and give their values by place alone.
CONTROL_FLOW = frozenset({"If", "Loop", "Scan", "SequenceMap", ROWWISE_IF})
_PURE_ELEMENTWISE = Trait.DETERMINISTIC | Trait.ELEMENTWISE
_GROUPS = (
    (_UNARY, _PURE_ELEMENTWISE | Trait.IN_PLACE),
    (_COMMUTATIVE, _PURE_ELEMENTWISE | Trait.COMMUTATIVE),
    (f"{_BROADCASTING} Cast", _PURE_ELEMENTWISE),
    (_COMPARES, _PURE_ELEMENTWISE | Trait.COMPARES),
    ("Abs Ceil Floor Relu Round Sign", Trait.IDEMPOTENT),
    ("Neg Not BitwiseNot", Trait.INVOLUTION),
    (_VIEWS, Trait.DETERMINISTIC | Trait.VIEW | Trait.MOVES_DATA | Trait.IN_PLACE),
    (_MOVES_DATA, Trait.DETERMINISTIC | Trait.MOVES_DATA),
    (_REDUCES, Trait.DETERMINISTIC | Trait.REDUCES),
    (f"{_OTHER_DETERMINISTIC} {ROWWISE_IF}", Trait.DETERMINISTIC),
    ("Gather GatherND GatherElements Compress", Trait.READS_ROWS),
    ("Scatter ScatterND ScatterElements TensorScatter", Trait.UPDATES_ROWS | Trait.IN_PLACE),
    ("DequantizeLinear", Trait.DEQUANTIZES),
    (_QUANTIZERS, Trait.QUANTIZES | Trait.ORDER_DEPENDENT),
    (f"{_COMMUTATIVE} {_BROADCASTING.replace('PRelu', '')} {_COMPARES}", Trait.BROADCASTS),
    ("Reshape Expand ConstantOfShape", Trait.TAKES_SHAPE),
    ("NonZero Unique Compress NonMaxSuppression", Trait.SIZED_BY_DATA),
    (f"{_PRODUCTS} {_RECURRENT} Einsum DeformConv", Trait.LAYER),
    (_PRODUCTS, Trait.PRODUCT),
    ("MatMul Gemm", Trait.MATRIX_PRODUCT),
    (_RECURRENT, Trait.RECURRENT),
    (f"{_ON_IMAGES} {_CHANNEL_NORMALIZATIONS}", Trait.CHANNELS_FIRST),
    (_NORMALIZATIONS, Trait.NORMALIZES | Trait.BOUNDED),
    (_SOFTMAXES, Trait.SOFTMAX),
    ("Relu LeakyRelu", Trait.HOMOGENEOUS),
    (_PICKS_BY_ORDER, Trait.ORDER_DEPENDENT),
    (f"{_VIEWS} {_MOVES_DATA} {_POLYNOMIAL} Sin Cos", Trait.KEEPS_FINITE),
    (_SATURATING, Trait.BOUNDED),
    (_GROWING, Trait.GROWS),
    (_GROWING_INSIDE, Trait.GROWS_INSIDE),
    (_OPTIMIZERS, Trait.DETERMINISTIC | Trait.OPTIMIZER | Trait.IN_PLACE),
    (f"{_TREES} {_MODELS} {_ENCODERS} {_TRANSFORMERS}", Trait.DETERMINISTIC | Trait.TABULAR),
    (_TREES, Trait.TREES),
)
_TRAITS: dict[str, Trait] = {}
for _names, _traits in _GROUPS:
    for _name in _names.split():
        _TRAITS[_name] = _TRAITS.get(_name, Trait.NONE) | _traits

# The operators that draw numbers, and so take a `seed`. Dropout does in training mode.
RANDOM = frozenset(
    {"RandomNormal", "RandomUniform", "RandomNormalLike", "RandomUniformLike"}
    | {"Bernoulli", "Multinomial", "Dropout"}
)

# The input whose shape or type is read, but not its data.
NO_NEED_BUFFER = {
    "Shape": 0,
    "Size": 0,
    "EyeLike": 0,
    "RandomNormalLike": 0,
    "RandomUniformLike": 0,
    "CastLike": 1,
}

# Arguments that are attributes before an opset and inputs from it on: that opset, and their places.
MUTABLE: dict[str, tuple[int, dict[str, int]]] = {
    **{name: (18, {"axes": 1}) for name in _REDUCES.split()},
    "ReduceSum": (13, {"axes": 1}),
    "Squeeze": (13, {"axes": 1}),
    "Unsqueeze": (13, {"axes": 1}),
    "Split": (13, {"split": 1}),
    "Slice": (10, {"starts": 1, "ends": 2, "axes": 3, "steps": 4}),
    "Pad": (11, {"pads": 1, "value": 2, "axes": 3}),
    "Clip": (11, {"min": 1, "max": 2}),
    "Reshape": (5, {"shape": 1}),
    "TopK": (10, {"k": 1}),
    "Dropout": (12, {"ratio": 1}),
    "Upsample": (9, {"scales": 1}),
    "DFT": (20, {"axis": 2}),
}


def traits(op: str) -> Trait:
    """An operator that we don't know has none, so no rule touches it."""
    return _TRAITS.get(op, Trait.NONE)


def has(node: Node, trait: Trait) -> bool:
    return trait in traits(node.op)


def ops_with(trait: Trait, without: Trait = Trait.NONE) -> tuple[str, ...]:
    return tuple(op for op, held in _TRAITS.items() if trait in held and not held & without)


ELEMENTWISE = ops_with(Trait.ELEMENTWISE)
VIEWS = ops_with(Trait.VIEW)
MOVES = ops_with(Trait.MOVES_DATA)
REDUCTIONS = ops_with(Trait.REDUCES)
PRODUCTS = ops_with(Trait.PRODUCT)
MATRIX_PRODUCTS = ops_with(Trait.MATRIX_PRODUCT)
SOFTMAXES = ops_with(Trait.SOFTMAX)
FORESTS = ops_with(Trait.TREES)
_DETERMINISTIC = frozenset(ops_with(Trait.DETERMINISTIC))


def is_deterministic(node: Node) -> bool:
    """Also asks of each node in the subgraphs."""
    if node.op not in _DETERMINISTIC:
        return False
    return all(is_deterministic(inner) for graph in node.subgraphs for inner in graph.nodes)


def argument(node: Node, name: str) -> Any:
    """A mutable argument in either spelling: the attribute, the input Value, or None."""
    if name in node.attrs:
        return node.attrs[name]
    place = MUTABLE[node.op][1].get(name) if node.op in MUTABLE else None
    return None if place is None else node.input(place)


def ints(node: Node, name: str, default: tuple[int, ...] | None = None) -> tuple[int, ...] | None:
    """A mutable argument as integers: `default` if it is omitted, None if it is not constant."""
    given = argument(node, name)
    if isinstance(given, Value):
        return None if given.tensor is None else tuple(given.tensor.numpy().ravel().tolist())
    return default if given is None else tuple(np.ravel(given).tolist())


def number(node: Node, name: str, default: float) -> Any:
    """A mutable argument as one number: `default` if it is omitted, None if it is not constant."""
    given = argument(node, name)
    if isinstance(given, Value):
        return given.scalar
    return default if given is None else given


def permutation(transpose: Node) -> tuple[int, ...] | None:
    """None if `perm` is omitted and the rank is unknown."""
    rank = transpose.inputs[0].rank
    reverse = None if rank is None else tuple(reversed(range(rank)))
    return ints(transpose, "perm", reverse)
