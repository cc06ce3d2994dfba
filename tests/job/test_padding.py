import numpy as np
import onnx
import pytest

import graphopt
from graphopt.data.dataset import Dataset, InputSet
from graphopt.errors import GraphoptError
from graphopt.job.padding import for_quantizing, shares_of_padding
from graphopt.options import Options
from graphopt.sources import read_model
from tests import harness
from tests.passes.skip_padding.encoders import EVERY, INPUTS, PADDED, WEIGHTS, batch, encoder

TARGET = {"target": "onnxruntime"}


def with_padding_of(filler):
    return encoder(f"{WEIGHTS} is = Cast<to=9>(tokens) y = Where(is, x2, {filler})")


def test_the_original_stays_and_verify_takes_the_flag(tmp_path):
    path, flag = tmp_path / "m.onnx", ("--ignore-padding", "mask")
    onnx.save(encoder(EVERY), path)
    done = harness.graphopt(
        "optimize", path, "--in-place", "--target", "onnxruntime", "--require-verified", *flag
    )
    assert "skip_padding 1" in done.stdout
    harness.graphopt("verify", f"{path}.orig", path, "--require-verified", *flag)
    assert graphopt.verify(f"{path}.orig", path).status == "failed"


def test_the_padding_must_be_finite_and_the_rest_right():
    def status(model):
        return graphopt.verify(encoder(EVERY), model, ignore_padding="mask").status

    assert status(with_padding_of(7.0)) == "verified"
    assert status(encoder(f"{WEIGHTS} y = Div(x2, tokens)")) == "failed"
    assert status(encoder("y = Add(x2, 0.01)")) == "failed"


def test_made_up_masks_have_left_padding():
    """Only a row whose first token alone is masked tells these apart."""
    head = "a = Slice(real, [0], [1], [1]) top = ReduceMax(real, [1]) y = Mul(first, {})"
    first = "first = Gather<axis=1>(x2, 0) "
    a, b = (encoder(first + head.format(factor)) for factor in ("a", "top"))
    assert "padding" in graphopt.verify(a, b).reason


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("masc", "no input 'masc'"),
        ("ids", "ids of a table"),
        ("shift", "has 1 axis"),
        ("extra", "masks no attention"),
    ],
)
def test_a_name_that_is_no_mask(name, cause):
    head = "first = Gather<axis=1>(x2, 0) more = Add(first, extra) y = Add(more, shift)"
    model = encoder(head, inputs=f"{INPUTS}, float[8] shift, float[B,8] extra")
    with pytest.raises(GraphoptError, match=cause):
        graphopt.optimize(model, ignore_padding=name, **TARGET)


def test_the_flag_is_named_only_where_it_would_pay():
    def names_flag(model, feeds):
        notes = graphopt.optimize(model, inputs=[feeds], verify=False, **TARGET).report.notes
        return any("--ignore-padding mask" in note for note in notes)

    assert names_flag(encoder(EVERY), PADDED)
    assert not names_flag(encoder(EVERY), batch("1111", "1111"))
    assert not names_flag(encoder("y = ReduceMean(x2, [1])"), PADDED)


def test_a_flag_without_effect_is_told_of():
    options = {"ignore_padding": "mask", "verify": False}
    assert "no effect" in graphopt.optimize(encoder(EVERY), **options).report.warnings[0]
    report = graphopt.optimize(encoder("y = ReduceMean(x2, [1])"), **options, **TARGET).report
    assert any("still computed" in note for note in report.notes)


def test_quantized():
    model = encoder(EVERY)
    result = graphopt.optimize(model, ignore_padding="mask", dtype="int8", **TARGET)
    assert result.report.verification.status == "verified"
    assert "NonZero" in harness.ops(result.model)
    want, got = (harness.run(each, PADDED)["y"] for each in (model, result.model))
    is_real = PADDED["mask"] == 1
    np.testing.assert_allclose(got[is_real], want[is_real], atol=0.2)


def test_quantizing_on_inputs_without_padding_leaves_the_tokens_in_place():
    def skipped(*rows):
        sets = Dataset([lambda: InputSet("", batch(*rows))])
        return for_quantizing(Options(), shares_of_padding(read_model(encoder()), sets)).skip

    assert skipped("111", "111") == ("skip-padding",)
    assert skipped("111", "110") == ()
