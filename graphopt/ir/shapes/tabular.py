"""The operators of classical machine learning, as onnxruntime runs them."""

from graphopt.ir import dims, dtypes, facts
from graphopt.ir.attributes import length, listed
from graphopt.ir.dims import Dim
from graphopt.ir.graph import Node
from graphopt.ir.shapes.analysis import Analysis, shape_rule
from graphopt.ir.shapes.common import Sizes, Type
from graphopt.ir.shapes.fallback import types_from_onnx

_LABELS = ("classlabels_strings", "classlabels_ints", "classlabels_int64s")


@shape_rule(*facts.ml("Scaler Normalizer"))
def _scaled(node: Node, analysis: Analysis) -> Type:
    shape, count = node.inputs[0].shape, length(node, "scale")
    if shape is not None and len(shape) == 2 and count > 1:
        analysis.require_equal(shape[1], count)
    return Type(dtypes.FLOAT, shape)


@shape_rule(*facts.ml("Imputer Binarizer"))
def _replaced(node: Node, _analysis: Analysis) -> Type:
    return Type(node.inputs[0].dtype, node.inputs[0].shape)


@shape_rule(*facts.ml("LabelEncoder CategoryMapper"))
def _mapped(node: Node, analysis: Analysis) -> list[Type]:
    return [Type(each.dtype, node.inputs[0].shape) for each in types_from_onnx(node, analysis)]


@shape_rule(*facts.ml("OneHotEncoder"))
def _one_hot(node: Node, _analysis: Analysis) -> Type:
    shape, count = node.inputs[0].shape, length(node, "cats_int64s", "cats_strings")
    return Type(dtypes.FLOAT, None if shape is None else (*shape, count))


@shape_rule(*facts.ml("ArrayFeatureExtractor"))
def _extracted(node: Node, _analysis: Analysis) -> Type:
    data, indices = node.inputs
    if data.shape is None:
        return Type(data.dtype)
    count = None if indices.shape is None else dims.volume(indices.shape)
    return Type(data.dtype, (*(data.shape[:-1] or (1,)), count))


@shape_rule("TfIdfVectorizer")
def _counted(node: Node, _analysis: Analysis) -> Type:
    shape, terms = node.inputs[0].shape, int(listed(node, "ngram_indexes", int).max()) + 1
    return Type(dtypes.FLOAT, None if shape is None else (*shape[:-1], terms))


@shape_rule(*facts.ml("TreeEnsembleRegressor TreeEnsemble LinearRegressor SVMRegressor"))
def _regressor(node: Node, _analysis: Analysis) -> Type:
    dtype = node.inputs[0].dtype if node.op_type == "TreeEnsemble" else dtypes.FLOAT
    return Type(dtype, _table(node, node.attrs.get("n_targets", node.attrs.get("targets", 1))))


@shape_rule(*facts.ml("TreeEnsembleClassifier LinearClassifier SVMClassifier"))
def _classifier(node: Node, _analysis: Analysis) -> list[Type]:
    classes = length(node, *_LABELS)
    # There may be a score for each pair of classes, or for each intercept.
    votes = length(node, "vectors_per_class") and not length(node, "prob_a")
    is_odd = node.op_type == "LinearClassifier" and length(node, "intercepts") != classes
    scores = _table(node, None if votes or is_odd or classes < 2 else classes)
    dtype = dtypes.STRING if length(node, "classlabels_strings") else dtypes.INT64
    return [Type(dtype, scores and scores[:1]), Type(dtypes.FLOAT, scores)]


def _table(node: Node, columns: Dim | None) -> Sizes | None:
    """Runtimes differ in what they make of an input that is no table."""
    shape = node.inputs[0].shape
    return (shape[0], columns) if shape is not None and len(shape) == 2 else None
