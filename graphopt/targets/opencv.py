"""OpenCV's `dnn` module. A result must suit both 4.10 and version 5, whose engine is another."""

from dataclasses import replace

from graphopt.ir import forms
from graphopt.ir.target import Fusion
from graphopt.targets.onnxruntime import VERIFIABLE
from graphopt.targets.speeds import Speeds

_IN_NEITHER = (
    "Bernoulli Col2Im DeformConv GeGLU GlobalLpPool GroupedMatMul DequantizePacked Pack Unpack "
    "Expm1 Log1p LogCumSumExp MaxRoiPool MeanVarianceNormalization MelWeightMatrix Multinomial "
    "RandomNormal RandomUniform RandomUniformLike ReverseSequence STFT SwiGLU TensorScatter "
    "Optional OptionalGetElement OptionalHasElement ConcatFromSequence SequenceAt SequenceEmpty "
    "SequenceConstruct SequenceErase SequenceInsert SequenceLength SequenceMap SplitToSequence "
    "RegexFullMatch StringConcat StringNormalizer StringSplit TfIdfVectorizer"
)
_ONLY_IN_5 = (
    "AffineGrid And Or Xor Attention BitCast BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor "
    "BlackmanWindow HammingWindow HannWindow CastLike CausalConvWithState CenterCropPad Compress "
    "ConvInteger MatMulInteger DynamicQuantizeLinear CumProd DFT Det EyeLike GatherND GridSample "
    "Hardmax If Loop Scan ImageDecoder IsInf IsNaN LinearAttention LpNormalization LpPool Mean "
    "NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss NonMaxSuppression NonZero OneHot RNN Size "
    "RMSNormalization RandomNormalLike RoiAlign RotaryEmbedding TopK Trilu Unique"
)

OPENCV = replace(
    VERIFIABLE,
    name="opencv",
    version="4.10",
    opset_of_its_day=20,
    missing_operators=frozenset(f"{_IN_NEITHER} {_ONLY_IN_5}".split()),
    missing_forms=(
        forms.OPEN_ARGUMENT,
        forms.SHARED_ARGUMENT,
        forms.NO_KERNEL_SHAPE,
        forms.UNNAMED_MODES,
        forms.PAD_BY_AXES,
        forms.SQUEEZE_OF_ALL,
        forms.SEVERAL_NEW_AXES,
        forms.BACKWARD_SLICE,
        forms.MIRROR_OF_NO_IMAGE,
        forms.NO_IMAGE,
        forms.CUBIC_RESIZE,
        forms.EMPTY_RESHAPE,
        forms.CROPPING_PAD,
        forms.UNEVEN_SPLIT,
        forms.OF_BYTES,
        forms.FOUR_BITS,
        # It loads these, and gives wrong answers.
        forms.INNER_TILE,
        forms.UNEVEN_SEQUENCE_PADS,
        forms.FLATTENING_SOFTMAX,
        forms.TANH_GELU,
        forms.PADDED_POINTWISE,
        forms.RESIZE_OF_CHANNELS,
        forms.PADDED_AVERAGE,
        forms.TRUNCATION,
        forms.UNSIGNED_GATHER,
    ),
    takes_unused_inputs=False,
    computes_constants=False,
    takes_sizes_from_data=False,
    fusions=frozenset({Fusion.GELU, Fusion.NORMALIZATION, Fusion.LAYER_WITH_NEXT}),
)
SPEEDS = Speeds(node=3000)
