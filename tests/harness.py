"""Models as ONNX text, and the one way that tests check a rewrite in onnxruntime."""

import json
import os
import re
import subprocess
import sys
from collections import Counter

import numpy as np
import onnx
import pytest

from graphopt.ir.log import Log
from graphopt.ir.rewriter import Rewriter
from graphopt.ir.to_proto import model_to_proto
from graphopt.options import Options
from graphopt.pipeline.running import transform_unmeasured
from graphopt.sources import read_model
from tests.graph_text import as_text, assert_text

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # it is read on import, and no test may use the network
import onnxruntime as ort

ort.set_default_logger_severity(4)


def parse(text, opset=18, **weights):
    """A graph without a header gets one. Each keyword is an initializer: a shape, or an array."""
    if not text.lstrip().startswith("<"):
        text = f'<ir_version: 10, opset_import: ["" : {opset}]>\n{text}'
    model, rng = onnx.parser.parse_model(text), np.random.default_rng(1)
    for name, given in weights.items():
        if isinstance(given, tuple):
            given = rng.uniform(0.5, 1.5, given).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(given), name))
    return model


_NUMBER = r"-?[\d.]+(?:e-?\d+)?|-?Infinity|NaN|true|false"
_LIST = r"\[(?:[^][]|\[(?:[^][]|\[[^][]*\])*\])*\]"
# An attribute or a type comes first, so that its numbers stay.
_LITERAL = re.compile(rf"[\w=] ?{_LIST}|(?<=[(,]) ?({_LIST}|{_NUMBER})(?=[,)])")


def untyped_sketch(inputs, body, outputs="y", opset=18, floats=np.float32, **weights):
    """A model whose operands may be literals, as in `Reshape(x, [0, -1])` or `Mul(x, 0.5)`."""

    def name_literal(found):
        if found[1] is None:
            return found[0]
        array, name = np.array(json.loads(found[1])), f"literal{len(weights)}"
        weights[name] = array.astype(floats) if array.dtype.kind == "f" else array
        return name

    text = f"g ({inputs}) => ({outputs}) {{ {_LITERAL.sub(name_literal, body)} }}"
    return parse(text, opset, **weights)


def sketch(*arguments, **keywords):
    """As `untyped_sketch`. A run gives the outputs their types and ranks."""
    model = untyped_sketch(*arguments, **keywords)
    results = run(model, make_feeds(model))
    for value in model.graph.output:
        kind = onnx.helper.np_dtype_to_tensor_dtype(results[value.name].dtype)
        value.type.CopyFrom(
            onnx.helper.make_tensor_type_proto(kind, [None] * results[value.name].ndim)
        )
    return model


def optimized(model, log=None, **options):
    """The pipeline's result, with no verification to catch a wrong rule."""
    read = read_model(model)
    transform_unmeasured(read, Options(**options), log)
    return model_to_proto(read)


def loaded(model, log=None, **keywords):
    """A rewriter of the model or text, with its shapes proved, and the values by name."""
    rewriter = Rewriter(
        read_model(parse(model) if isinstance(model, str) else model), log, **keywords
    )
    rewriter.refresh()
    return rewriter, {v.name: v for graph in rewriter.model.graphs() for v in graph.values()}


def all_nodes(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            for inner in (attribute.g, *attribute.graphs):
                yield from all_nodes(inner)


def ops(model):
    return [node.op_type for node in all_nodes(model.graph) if node.op_type != "Constant"]


def session(model):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    data = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return ort.InferenceSession(data, options)


def run(model, feeds):
    """`model` may be a path, or a session."""
    runner = model if isinstance(model, ort.InferenceSession) else session(model)
    names = [output.name for output in runner.get_outputs()]
    return dict(zip(names, runner.run(names, feeds), strict=True))


def make_feeds(model, empty=False, seed=0):
    """Sizes of one name are equal. With `empty`, the first open size is 0."""
    rng, sizes, feeds = np.random.default_rng(seed), {}, {}
    for value in model.graph.input:
        declared, shape = value.type.tensor_type, []
        for dim in declared.shape.dim:
            fresh = 0 if empty and not sizes else 2 + len(sizes) + seed
            fixed = dim.HasField("dim_value") and dim.dim_value >= 0
            shape.append(dim.dim_value if fixed else sizes.setdefault(dim.dim_param, fresh))
        dtype = onnx.helper.tensor_dtype_to_np_dtype(declared.elem_type)
        data = rng.integers(0, 2, shape) if dtype.kind in "biu" else rng.normal(size=shape) * 2
        feeds[value.name] = np.asarray(data, dtype)
    return feeds


def assert_same_outputs(want, got):
    for name, value in want.items():
        if isinstance(value, list):
            assert len(value) == len(got[name]), name
            assert_same_outputs(dict(enumerate(value)), dict(enumerate(got[name])))
            continue
        assert (got[name].shape, got[name].dtype) == (value.shape, value.dtype), name
        if np.array_equal(got[name], value):  # the usual case, and far quicker to see
            continue
        if value.dtype.kind != "f":
            np.testing.assert_array_equal(got[name], value, err_msg=str(name))
            continue
        tolerance = 1e-2 if value.dtype == np.float16 else 1e-4
        scale = float(np.abs(value[np.isfinite(value)]).max(initial=0))
        np.testing.assert_allclose(
            got[name], value, tolerance, tolerance * scale, err_msg=str(name)
        )


def assert_equivalent(before, after, feeds=()):
    """On the given inputs, or else on two made-up sets and an empty batch."""
    old, new = session(before), session(after)
    for each in feeds or [make_feeds(before), make_feeds(before, seed=1)]:
        assert_same_outputs(run(old, each), run(new, each))
    if not feeds:
        empty = make_feeds(before, empty=True)
        try:
            want = run(old, empty)
        except Exception:  # the contract covers only what the original accepts
            return
        assert_same_outputs(want, run(new, empty))


def with_output(model, name):
    exposed = onnx.ModelProto()
    exposed.CopyFrom(model)
    exposed.graph.output.add(name=name)
    return exposed


def check_rewrite(model, expected, feeds=(), **options):
    """Optimize, and expect this graph: "y = Relu(Mul(x, 2.0))". Returns the result.

    `graph_text.py` explains the text, and a failure prints it. Where the wiring is beside the
    point, give only the operators, in any order: "Mul Relu".

    The result must be valid, equivalent and final, and stay equivalent when any interior value
    is made an output.
    """
    before = parse(model) if isinstance(model, str) else model
    after = optimized(before, **options)
    if "=" in expected:
        assert_text(after, expected)
    else:
        assert Counter(ops(after)) == Counter(expected.split()), as_text(after)
    onnx.checker.check_model(after, full_check=True)
    assert_equivalent(before, after, feeds)
    again = Log()
    optimized(after, again, **options)
    assert not again.edits, "a second run changed the result"
    outputs = {value.name for value in before.graph.output}
    for name in [name for node in before.graph.node for name in node.output]:
        if name and name not in outputs:
            exposed = with_output(before, name)
            assert_equivalent(exposed, optimized(exposed, **options), feeds)
    return after


def check_unchanged(model, feeds=(), **options):
    """A near miss: the same operators must remain."""
    before = parse(model) if isinstance(model, str) else model
    return check_rewrite(before, " ".join(ops(before)), feeds, **options)


def check_case(inputs, body, expected=None, keywords=None, **options):
    """A row of a table of cases. Without an expected graph, it is a near miss."""
    model = sketch(inputs, body, **(keywords or {}))
    return check_rewrite(model, " ".join(ops(model)) if expected is None else expected, **options)


def cases(*rows):
    """Makes a test of rows for `check_case`: inputs, graph before, graph after, and keywords."""
    return pytest.mark.parametrize("case", rows, ids=lambda row: " ".join(row[1].split())[:70])


def graphopt(*arguments, expect=0, **keywords):
    """Run the command as a user does."""
    command = [sys.executable, "-m", "graphopt", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, **keywords)
    assert "Traceback" not in done.stderr, done.stderr
    assert done.returncode == expect, done.stdout + done.stderr
    return done
