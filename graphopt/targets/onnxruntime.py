"""onnxruntime's CPU provider."""

from graphopt.ir import dtypes, facts
from graphopt.ir.target import Fusion, Quirk, SlowCase, Target
from graphopt.targets.speeds import Speeds

_NOT_IN_DOUBLE = (
    "Gelu HardSigmoid HardSwish LeakyRelu Mish "
    "GroupNormalization InstanceNormalization LayerNormalization RMSNormalization"
)
_NO_END = 2**31
_SPANS = [
    # Its kernels of these types begin late.
    ("Max Min MaxPool", [dtypes.DOUBLE], range(8, _NO_END)),
    ("DepthToSpace", [dtypes.INT8, dtypes.UINT8], range(11, _NO_END)),
    ("Clip", [dtypes.DOUBLE], range(12, _NO_END)),
    ("GridSample", [dtypes.DOUBLE], range(20, _NO_END)),
    # For these it has none. It runs onnx's definitions, which only some opsets have.
    ("Clip", [dtypes.INT16, dtypes.UINT16], range(13, _NO_END)),
    ("LeakyRelu PRelu", [dtypes.DOUBLE], range(16, 19)),
    ("PRelu", [dtypes.INT32, dtypes.UINT32, dtypes.INT64], range(16, 19)),
    ("Elu Selu HardSigmoid HardSwish Mish", [dtypes.DOUBLE], range(18, 19)),
    ("Softplus Softsign ThresholdedRelu", [dtypes.DOUBLE], range(18, 19)),
    ("Relu", [dtypes.INT64], range(18, 19)),
    ("ReduceLogSumExp", [dtypes.UINT32, dtypes.UINT64], range(18, 19)),
]
_ENDED_WITH_21 = (
    "RandomNormal RandomNormalLike RandomUniform RandomUniformLike Bernoulli Multinomial "
    "GlobalLpPool MaxRoiPool RoiAlign"
)
_ENDED_WITH_27 = "Optional OptionalGetElement OptionalHasElement QuantizeLinear DequantizeLinear"
_OWN = "MatMulNBits MatMulIntegerToFloat DynamicQuantizeLSTM"
_QUIRKS_OF_OTHERS = {
    Quirk.MISHANDLES_EMPTY_INPUTS,
    Quirk.ATTENTION_SPOILS_MASKED_ROWS,
    Quirk.TOP_K_ORDERS_TIES_FREELY,
    Quirk.SUPPRESSES_AT_THRESHOLD,
}

_NANOSECONDS_PER_ELEMENT = {
    0.6: "Sqrt Tanh Sigmoid Exp Softmax LogSoftmax Transpose InstanceNormalization",
    1.0: "Erf HardSwish PRelu LayerNormalization RMSNormalization ReduceL2 MaxPool AveragePool",
    1.6: "Gelu Atan Einsum Where Resize",
    3.5: "Log Sin Cos Elu Selu",
    5.0: "DepthToSpace SpaceToDepth",
    10.0: "Pow GatherElements GatherND ScatterND ScatterElements",
    16.0: "Softplus Mish",
    1.1: " ".join(facts.ml("ArrayFeatureExtractor Imputer Binarizer")),
    3.0: " ".join(facts.ml("Normalizer")),
    4.0: " ".join(facts.ml("Scaler")),
}
_IN_BLOCKS = (
    "Conv MaxPool AveragePool GlobalMaxPool GlobalAveragePool BatchNormalization Resize Upsample "
    "Add Sum Mul Concat Relu Sigmoid Tanh HardSigmoid HardSwish Gelu"
)
_AFTER_CONVOLUTION = "Relu Sigmoid Tanh HardSigmoid HardSwish LeakyRelu Clip"
# With AVX2. `benchmarks/calibration.py` shows these beside what the runtime's profiler measures.
SPEEDS = Speeds(
    element_by_operator={
        op: time for time, ops in _NANOSECONDS_PER_ELEMENT.items() for op in ops.split()
    },
    quick_powers=frozenset({2, 3}),
    broadcast_run=27,
    copy_run=8,
    strided_element=1,
    packing=1.2,
    matrix=190,
    blocked_ranks=frozenset({4}),
    channel_block=8,
    other_channel_blocks=(16,),  # with AVX-512
    channel_multiple=4,
    blocked_operators=frozenset(_IN_BLOCKS.split()),
    blocked_element_by_operator={
        **dict.fromkeys(("Resize", "Upsample"), 0.25),
        **dict.fromkeys(("GlobalAveragePool", "GlobalMaxPool"), 0.16),
        **dict.fromkeys(("AveragePool", "MaxPool"), 0.25),
    },
    reorder=0.3,
    nearest_element=0.7,
    convolution_activations=frozenset(_AFTER_CONVOLUTION.split()),
    fused_share=0.25,
    blocks_at_once=4,
    least_blocks=2.7,
    few_channels_slowdown=1.3,
    unfolding=0.25,
    strided_unfolding=0.5,
    unfolded_slowdown=1.2,
)

ONNXRUNTIME = Target(
    name="onnxruntime",
    version="1.32",
    newest_opset=28,
    newest_ir=14,
    newest_of_domain={"ai.onnx.ml": 5},
    missing_operators=frozenset({"ImageDecoder"}),
    kernel_spans={
        (op, dtype): span for ops, types, span in _SPANS for op in ops.split() for dtype in types
    },
    kernels_end={
        **dict.fromkeys(_ENDED_WITH_21.split(), 22),
        "Attention": 25,
        "Swish": 25,
        "ReduceLogSumExp": 28,
        **dict.fromkeys(_ENDED_WITH_27.split(), 28),
    },
    kernel_types={
        **dict.fromkeys(_NOT_IN_DOUBLE.split(), frozenset({dtypes.FLOAT, dtypes.FLOAT16})),
        "Where": dtypes.FLOATS | dtypes.INDICES | {dtypes.UINT8, dtypes.STRING},
        "Transpose": frozenset(dtypes.NATIVE),
    },
    in_any_opset=frozenset(
        {"LayerNormalization", "SimplifiedLayerNormalization", "ThresholdedRelu"}
    ),
    refusals={
        "Attention": "an empty batch or sequence, and inputs that match only by broadcasting",
        "RotaryEmbedding": "an empty input, and one that matches its angles only by broadcasting",
    },
    crashes_on_empty_batch=frozenset({*facts.ops_with(facts.Trait.RECURRENT), "Einsum"}),
    crashes_on_empty_image=frozenset({"InstanceNormalization"}),
    fusions=frozenset(Fusion),
    worth_an_opset={"Attention": 23, "RMSNormalization": 23},
    quirks=frozenset(Quirk) - _QUIRKS_OF_OTHERS,
    pairs_neighbours=True,
    own_operators=frozenset(f"com.microsoft.{op}" for op in _OWN.split()),
    slow_cases={
        SlowCase.GATHER_ALONG_LAST_AXIS: 8,  # it copies one element at a time
        SlowCase.SOFTMAX_ALONG_INNER_AXIS: 2,  # it transposes there and back
        SlowCase.RESIZE_OF_LEADING_AXES: 1,
        SlowCase.GROUPED_HEADS: 1,  # each head reads the cache anew
        SlowCase.NORMALIZATION_OF_SUM: 15,  # SkipLayerNormalization is slower than its parts
    },
)

# Where other targets start from: every result is verified in onnxruntime, so must run there too.
VERIFIABLE = Target(
    kernel_types=ONNXRUNTIME.kernel_types,
    kernel_spans=ONNXRUNTIME.kernel_spans,
    crashes_on_empty_batch=ONNXRUNTIME.crashes_on_empty_batch,
    crashes_on_empty_image=ONNXRUNTIME.crashes_on_empty_image,
    quirks=ONNXRUNTIME.quirks,
)
