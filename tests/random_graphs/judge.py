"""What must hold for any model, with verification off."""

import numpy as np
import onnx

from graphopt.ir.log import Log
from tests.harness import optimized, session


def check_model(model, feeds, options):
    """Returns the log of edits, or None if onnxruntime runs the original on none of the feeds."""
    wanted = _outcomes(model, feeds)
    if not any(wanted):
        return None
    log, again = Log(), Log()
    result = optimized(model, log, **options)
    _require_valid(result)
    # Under --opset, a fused operator may refuse what the original took.
    may_refuse = {node.op_type for node in result.graph.node} if options else set()
    lenient = bool(
        may_refuse & {"Attention", "GroupNormalization", "RotaryEmbedding", "If", "Loop"}
    )
    _require_same(wanted, result, feeds, lenient)
    kept = [name for name in _interior(model) if name in _interior(result)]
    if kept and wanted[0]:
        _require_same(_outcomes(_exposing(model, kept), feeds[:1]), _exposing(result, kept), feeds)
    assert optimized(result, again, **options) == result, [edit.rule for edit in again.edits]
    assert result.ByteSize() <= 1.02 * model.ByteSize() + 4096
    return log


def _require_valid(model):
    checked = onnx.ModelProto.FromString(model.SerializeToString())
    # The checker wants a shape for each output, and the generator declares none.
    for value in checked.graph.output:
        value.type.tensor_type.shape.SetInParent()
    onnx.checker.check_model(checked)


def _interior(model):
    outputs = {value.name for value in model.graph.output}
    return [name for node in model.graph.node for name in node.output if name not in outputs]


def _exposing(model, names):
    exposed = onnx.ModelProto.FromString(model.SerializeToString())
    exposed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    return exposed


def _outcomes(model, feeds):
    try:
        runner = session(model)
    except Exception:  # onnxruntime's errors have no other common base
        return []
    names, outcomes = [output.name for output in runner.get_outputs()], []
    for each in feeds:
        try:
            outcomes.append(dict(zip(names, runner.run(names, each), strict=True)))
        except Exception:
            outcomes.append({})
    return outcomes


def _require_same(wanted, model, feeds, lenient=False):
    runner = session(model)
    for index, (outputs, each) in enumerate(zip(wanted, feeds, strict=False)):
        if not outputs:
            continue
        try:
            found = runner.run(list(outputs), each)
        except Exception:
            if lenient and index:
                continue
            raise
        halved = any(array.dtype == np.float16 for array in (*each.values(), *_tensors(found)))
        for name, got in zip(outputs, found, strict=True):
            label = f"{name} on feed {index}"
            for a, b in zip(_tensors([got]), _tensors([outputs[name]]), strict=True):
                _require_close(a, b, 1e-2 if halved else 1e-4, label)


def _tensors(values):
    return [each for value in values for each in (value if isinstance(value, list) else [value])]


def _require_close(got, want, tolerance, label):
    assert (got.shape, got.dtype) == (want.shape, want.dtype), label
    if want.dtype.kind != "f":
        np.testing.assert_array_equal(got, want, label)
        return
    scale = float(np.abs(want[np.isfinite(want)]).max(initial=1))
    np.testing.assert_allclose(got, want, tolerance, tolerance * scale, err_msg=label)
