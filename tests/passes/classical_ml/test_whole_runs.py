"""What verification sees of a pipeline, and what the summary says of a ZipMap."""

import re
import shlex

import numpy as np
import onnx
import pytest

from graphopt.options import Options
from graphopt.pipeline.running import transform
from graphopt.sources import read_model
from tests.forests import classic
from tests.harness import graphopt, optimized, run
from tests.passes.classical_ml.pipelines import learned, pipeline, rows

MAPPED = "int64[N] label, seq(map(int64, float)) y"


def with_dictionaries(head, attrs):
    attrs = {"scores": attrs, "y": {"classlabels_int64s": [0, 1, 2]}}
    return pipeline("float[N,4] x", f"label, scores = {head}(x) y = ZipMap(scores)", attrs, MAPPED)


def test_the_note_on_dictionaries_gives_flags_that_cut_them_off(tmp_path):
    attrs = {"coefficients": learned(12).tolist(), "intercepts": [0.0] * 3}
    model = with_dictionaries("LinearClassifier", attrs | {"classlabels_ints": [0, 1, 2]})
    (note,) = transform(read_model(model), Options(rename={"label": "kind"})).notes
    flags = shlex.split(re.search("--outputs.*(?= gives)", note)[0])
    onnx.save(model, tmp_path / "in.onnx")
    graphopt("optimize", "in.onnx", "-o", "out.onnx", "--require-verified", *flags, cwd=tmp_path)
    feeds = {"x": rows(4, 5, odd=0)}
    want, got = run(model, feeds), run(str(tmp_path / "out.onnx"), feeds)
    assert list(got) == ["label", "scores"]
    np.testing.assert_allclose(got["scores"], [list(row.values()) for row in want["y"]])


def test_no_note_where_the_trees_take_the_time():
    trees = [(0, "LEQ", 0.5, {0: 1}, {n % 3: 2}) for n in range(400)]
    assert not transform(read_model(with_dictionaries("Votes", classic(trees, 3))), Options()).notes


def far_split(threshold=0.6, tracks=False):
    tree = (0, "LEQ", 0.1, 0.0, (1, "LEQ", threshold, 1.0, (1, "LEQ", 0.9, 2.0, 3.0), tracks))
    attrs = {"t": {"offset": [5000.0, -300.0], "scale": [0.1, 2.0]}, "y": classic([tree])}
    return pipeline("float[N,2] x", "t = Scaler(x) y = Trees(t)", attrs)


def category(kind, categories, column):
    name = "cats_strings" if kind == "string" else "cats_int64s"
    attrs = {"a": {name: categories, "zeros": 0}, "y": classic([(column, "LEQ", 0.5, 0.0, 1.0)])}
    return pipeline(f"{kind}[N,1] x", "a = OneHotEncoder(x) t = Flatten(a) y = Trees(t)", attrs)


def terms(last_weight):
    counter = {"mode": "TF", "min_gram_length": 2, "max_gram_length": 2, "max_skip_count": 0}
    counter |= {"ngram_counts": [0, 0], "ngram_indexes": [0, 1], "pool_strings": list("abcd")}
    body = "words, count = StringSplit(x) t = TfIdfVectorizer(words) y = LinearRegressor(t)"
    attrs = {"t": counter, "y": {"coefficients": [1.0, last_weight]}}
    return pipeline("string[N] x", body, attrs, opset=20)


PAIRS = {
    "a far threshold": (far_split(), far_split(0.8)),
    "the side of NaN": (far_split(), far_split(tracks=True)),
    "a number's category": tuple(category("float", [700, 800, 900], n) for n in (1, 2)),
    "a string's category": tuple(category("string", ["red", "green", "blue"], n) for n in (1, 2)),
    "a term's weight": (terms(2.0), terms(3.0)),
}


@pytest.mark.parametrize("fault", PAIRS)
def test_made_up_inputs_show_a_fault_in(fault, examine):
    model, faulty = PAIRS[fault]
    assert examine(model, optimized(model)).status == "verified"
    assert examine(model, faulty, internal=False).status == "failed"


def test_a_fixed_batch_of_a_pipeline_can_be_freed():
    model = far_split()
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 1
    result = optimized(model, input_shapes={"x": ("N", 2)})
    assert run(result, {"x": rows(2, 7)})["y"].shape == (7, 1)
