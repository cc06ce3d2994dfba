"""Pipelines as text, with their attributes beside it, and rows to try them on."""

import re

import numpy as np
import onnx

from graphopt.ir.facts import ML_DOMAIN
from tests.harness import check_rewrite, ops, untyped_sketch

TARGET = {"target": "onnxruntime"}
ODD = np.float32([np.nan, np.inf, -np.inf, 0, -0.5, 0.5, -1, 1e9, -3e19])
_ML = {each.name for each in onnx.defs.get_all_schemas() if each.domain == ML_DOMAIN}
_SHORT = {
    "Pick": "ArrayFeatureExtractor",
    "Trees": "TreeEnsembleRegressor",
    "Votes": "TreeEnsembleClassifier",
}


def _spelled(text):
    return re.sub(r"\b(Pick|Trees|Votes)\b", lambda found: _SHORT[found[1]], text)


def pipeline(inputs, body, attrs, outputs="float[N,M] y", ml=3, **keywords):
    """`attrs` has the attributes of each node, by the name of its last output."""
    model = untyped_sketch(inputs, _spelled(body), outputs, **keywords)
    model.opset_import.add(domain=ML_DOMAIN, version=ml)
    for node in model.graph.node:
        node.domain = ML_DOMAIN if node.op_type in _ML else ""
        for name, given in attrs.get(node.output[-1], {}).items():
            node.attribute.append(onnx.helper.make_attribute(name, given))
    return model


def check(model, expected, x, **options):
    """Without expected operators, it is a near miss. `x` is the one input, or all by name."""
    feeds = x if isinstance(x, dict) else {"x": x}
    sets = [feeds, {name: array[:1] for name, array in feeds.items()}]
    return check_rewrite(model, _spelled(expected or " ".join(ops(model))), sets, **options)


def attribute(model, name):
    found = next(a for node in model.graph.node for a in node.attribute if a.name == name)
    given = onnx.helper.get_attribute_value(found)
    return onnx.numpy_helper.to_array(given) if found.HasField("t") else np.array(given)


def rows(width, count=200, odd=0.1, dtype=np.float32):
    rng = np.random.default_rng(0)
    numbers = rng.normal(size=(count, width)) * 3
    return np.where(
        rng.random(numbers.shape) < odd, rng.choice(ODD, numbers.shape), numbers
    ).astype(dtype)


def learned(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def scaler(width):
    return {
        "offset": learned(width).tolist(),
        "scale": (abs(learned(width, seed=1)) + 0.1).tolist(),
    }
