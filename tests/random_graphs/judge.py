"""What must hold for any model, with verification off."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
import onnxruntime as ort

from graphopt.errors import GraphoptError
from graphopt.io import write_model
from graphopt.ir.contest import Referee
from graphopt.ir.log import Log
from graphopt.ir.to_proto import model_to_proto
from graphopt.options import Options
from graphopt.pipeline.running import transform
from graphopt.sources import read_model
from tests.harness import ops, optimized, session
from tests.random_graphs.draft import NOT_FINITE

_MAY_REFUSE = {"Attention", "RotaryEmbedding", "If", "Loop"}  # under --opset or --target
_MOST_OFFERS = 12  # some offers undo others


class _Eager(Referee):
    """Takes the offers that the estimate would turn down for tensors as small as these."""

    taken = 0

    def prefers_new(self, contest):
        self.taken += 1
        return self.taken <= _MOST_OFFERS


def check_model(model, feeds, options, apart=False):
    """Returns the log of edits, or None if onnxruntime runs the original on none of the feeds."""
    wanted = _outcomes(model, feeds)
    if not any(wanted):
        return None
    with TemporaryDirectory() as folder:
        source, target = Path(folder, "source.onnx"), Path(folder, "result.onnx")
        onnx.save(
            _copy(model), source, save_as_external_data=apart, location="weights", size_threshold=0
        )
        try:
            log = _optimize_file(source, target, options)
        except GraphoptError as error:
            if options.get("opset", 99) > model.opset_import[0].version:
                raise
            assert "can't convert from opset" in str(error)
            return check_model(model, feeds, {}, apart)
        result = onnx.load(target)
        _require_valid(result)
        lenient = _may_refuse(result, options)
        _require_same(wanted, session(str(target)), feeds, lenient)
        _require_same_as_deployed(
            wanted, model, target, feeds, lenient, _has_blocks(result, options)
        )
    kept = [name for name in _interior(model) if name in _interior(result)]
    if kept and wanted[0]:
        inner = _outcomes(_exposing(model, kept), feeds[:1])
        _require_same(inner, session(_exposing(result, kept)), feeds)
    again = Log()
    assert optimized(result, again, **options) == result or apart
    assert not again.edits, [edit.rule for edit in again.edits]
    assert result.ByteSize() <= (1.1 if "target" in options else 1.02) * model.ByteSize() + 4096
    if "target" in options:
        _check_offers(wanted, model, feeds, options, log)
    return log


def _check_offers(wanted, model, feeds, options, log):
    loaded = read_model(model)
    transform(loaded, Options(**options), log, referee=_Eager())
    result = model_to_proto(loaded)
    _require_valid(result)
    lenient = _may_refuse(result, options)
    _require_same(wanted, session(result), feeds, lenient)
    _require_same_as_deployed(wanted, model, result, feeds, lenient, _has_blocks(result, options))


def _has_blocks(result, options):
    return "target" in options and "Conv" in ops(result)


def _may_refuse(result, options):
    return bool(options) and any(node.op_type in _MAY_REFUSE for node in result.graph.node)


def _optimize_file(source, target, options):
    loaded, log = read_model(source), Log()
    transform(loaded, Options(**options), log)
    write_model(loaded, target)
    return log


def _deployed(model):
    """With the runtime's own rewrites, which are on by default."""
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    source = str(model) if isinstance(model, Path) else model.SerializeToString()
    # This one moves a rounding itself, in front of a step too, wherever a Div meets a MatMul.
    return ort.InferenceSession(source, options, disabled_optimizers=["MatMulScaleFusion"])


def _require_same_as_deployed(wanted, original, target, feeds, lenient, in_blocks):
    """A feed counts unless the runtime's rewrites spoil the original too."""
    wanted = list(wanted)
    if in_blocks and any(np.isinf(array).any() for array in feeds[NOT_FINITE].values()):
        wanted[NOT_FINITE] = {}  # and what the kernels for blocks of channels make of an infinity
    try:
        _require_same(wanted, _deployed(target), feeds, lenient)
    except Exception:  # onnxruntime's errors have no other common base
        pairs = zip(wanted, feeds, strict=False)
        spared = [outputs if _survives(original, outputs, each) else {} for outputs, each in pairs]
        if any(spared):
            _require_same(spared, _deployed(target), feeds, lenient)


def _survives(original, outputs, feed):
    try:
        _require_same([outputs], _deployed(original), [feed])
    except Exception:
        return False
    return True


def _copy(model):
    return onnx.ModelProto.FromString(model.SerializeToString())


def _require_valid(model):
    checked = _copy(model)
    # The checker wants a shape for each output, and the generator declares none.
    for value in checked.graph.output:
        value.type.tensor_type.shape.SetInParent()
    onnx.checker.check_model(checked)


def _interior(model):
    outputs = {value.name for value in model.graph.output}
    return [name for node in model.graph.node for name in node.output if name not in outputs]


def _exposing(model, names):
    exposed = _copy(model)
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


def _require_same(wanted, runner, feeds, lenient=False):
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
