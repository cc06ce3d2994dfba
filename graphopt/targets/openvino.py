"""OpenVINO's CPU plugin, which reads a model of any opset and compiles it anew."""

from dataclasses import replace

from graphopt.ir import forms
from graphopt.ir.target import Fusion, Quirk
from graphopt.targets.onnxruntime import VERIFIABLE
from graphopt.targets.speeds import IntegerImages, Speeds

# It takes some operators on sequences, in the patterns that it can make tensors of.
_MISSING = (
    "Bernoulli BitCast CausalConvWithState CumProd DequantizePacked Det Expm1 GeGLU GroupedMatMul "
    "ImageDecoder LinearAttention Log1p LogCumSumExp MelWeightMatrix Pack Unpack SwiGLU "
    "SequenceMap RegexFullMatch StringConcat StringNormalizer StringSplit TfIdfVectorizer"
)

OPENVINO = replace(
    VERIFIABLE,
    name="openvino",
    version="2026.5",
    missing_operators=frozenset(_MISSING.split()),
    missing_forms=(forms.SCALES_BY_CHANNEL,),  # it applies them along the input's channels
    wants_pairs=True,
    quirks=VERIFIABLE.quirks | {Quirk.TOP_K_ORDERS_TIES_FREELY, Quirk.SUPPRESSES_AT_THRESHOLD},
    fusions=frozenset(Fusion) - {Fusion.BERT_ATTENTION},
    # It applies a HardSwish inside the convolution, but makes several steps of a HardSigmoid.
    worth_an_opset={"HardSwish": 14},
)
# It chooses its own layouts, pads channels, and takes small powers by multiplying.
SPEEDS = Speeds(
    node=2000,
    quick_powers=frozenset({2, 3}),
    blocked_ranks=frozenset({3, 4, 5}),
    # With AVX2. The layer before an edge rounds its results on the way out.
    integer_images=IntegerImages(
        edge=0.02,
        block=8,
        multiply_add=0.012,
        depthwise_multiply_add=0.035,
        tap=0,
        result=0.25,
        has_slow_kernels=False,
    ),
)
