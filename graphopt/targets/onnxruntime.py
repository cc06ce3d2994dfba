"""onnxruntime's CPU provider."""

from graphopt.ir import dtypes, facts
from graphopt.ir.target import Fusion, Quirk, SlowCase, Target

_NOT_IN_DOUBLE = (
    "Gelu HardSigmoid HardSwish LeakyRelu Mish "
    "GroupNormalization InstanceNormalization LayerNormalization RMSNormalization"
)
_ENDED_WITH_21 = (
    "RandomNormal RandomNormalLike RandomUniform RandomUniformLike Bernoulli Multinomial "
    "GlobalLpPool MaxRoiPool RoiAlign"
)
_ENDED_WITH_27 = "Optional OptionalGetElement OptionalHasElement QuantizeLinear DequantizeLinear"

ONNXRUNTIME = Target(
    name="onnxruntime",
    version="1.32",
    newest_opset=28,
    kernels_end={
        **dict.fromkeys(_ENDED_WITH_21.split(), 22),
        "Swish": 25,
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
        "GroupNormalization": "an empty batch or image",
        "RotaryEmbedding": "an empty input",
    },
    crashes_on_empty_batch=frozenset(facts.ops_with(facts.Trait.RECURRENT)),
    crashes_on_empty_image=frozenset({"InstanceNormalization"}),
    fusions=frozenset(Fusion),
    quirks=frozenset(Quirk),
    slow_cases={
        SlowCase.GATHER_ALONG_LAST_AXIS: 8,  # it copies one element at a time
        SlowCase.SOFTMAX_ALONG_INNER_AXIS: 2,  # it transposes there and back
        SlowCase.RESIZE_OF_LEADING_AXES: 1,
    },
)
