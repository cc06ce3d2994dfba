"""`--outputs` cuts a program before it is converted, and a refusal says where to cut."""

import shlex
import shutil

import numpy as np
import onnx
import pytest

from tests.harness import run
from tests.paddle.recorded import find_case, runs

SINE = "(lambda a: P.as_real(P.sin(a)))"
MEAN = 'P.put_along_axis(x(2, 4), given([[3], [0]], dtype="int64"), 1.5, 1, "mean")'


def advised_flags(command, source):
    return shlex.split(command("optimize", source, expect=2).err.partition(", add ")[2])


@pytest.mark.parametrize("major", [2, 3])
def test_the_advised_cut_converts_and_is_verified(major, command, folder_of):
    source = folder_of(find_case(major, SINE))
    flags = advised_flags(command, source)
    command("optimize", source, "-o", "cut.onnx", "--require-verified", *flags)
    feeds, _, _ = next(runs(source))
    results = run("cut.onnx", feeds)
    assert list(results) == flags[1::2]
    np.testing.assert_array_equal(np.stack(list(results.values()), -1), feeds["x0"])


def test_a_cut_avoids_an_attribute_and_drops_the_feeds_behind_it(command, folder_of):
    source = folder_of(find_case(3, MEAN))
    feeds, _, _ = next(runs(source))
    np.savez("feeds.npz", **feeds)
    flags = advised_flags(command, source)
    command("optimize", source, "-o", "cut.onnx", "--inputs", "feeds.npz", *flags)
    assert [value.name for value in onnx.load("cut.onnx").graph.input] == ["x1"]


def test_a_cut_lies_before_all_unsupported_operators(command, folder_of, tmp_path):
    source = shutil.copytree(folder_of(find_case(3, "traced(Stacked")), tmp_path / "program")
    text = (source / "model.json").read_text()
    (source / "model.json").write_text(
        text.replace('"1.rnn"', '"1.ring"').replace("1.stack", "1.heap")
    )
    assert "pd_op.heap, pd_op.ring;" in command("optimize", source, expect=2).err
    command("optimize", source, "-o", "cut.onnx", *advised_flags(command, source))


def test_a_misspelled_output_is_named(command, folder_of):
    source = folder_of(find_case(3, SINE))
    error = command("optimize", source, "--outputs", "as_complex:1.rael", expect=2).err
    assert "as_complex:1.rael" in error
    assert "as_complex:1.real" in error
