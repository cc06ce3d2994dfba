"""`--opset` gives the IR version of that opset, or says what needs a newer one."""

import pytest

from graphopt import optimize
from tests.harness import optimized, parse
from tests.passes.opset.converting import converted

PLAIN = "g (float[N] x) => (float[N] y) { y = Relu(x) }"


@pytest.mark.parametrize(
    ("source", "target", "version"),
    [(21, 13, 7), (13, 13, 7), (11, 17, 8), (13, 7, 4), (13, 23, 11)],
)
def test_it_follows_the_opset(source, target, version):
    assert converted(parse(PLAIN, source), target).ir_version == version


def test_it_stays_unless_an_opset_is_asked_for():
    assert optimized(parse(PLAIN, 13)).ir_version == 10


@pytest.mark.parametrize(("target", "version", "kept"), [(13, 7, 0), (17, 8, 1)])
def test_functions_that_it_cannot_hold_are_inlined(target, version, kept):
    model = parse("""<ir_version: 10, opset_import: ["" : 18, "local" : 1, "ai.onnx.ml" : 5]>
        g (float[N] x) => (float[N] y) { a = local.F(x) y = local.F(a) }
        <domain: "local", opset_import: ["" : 18]> F (a) => (b) { b = Sin(a) }""")
    result = converted(model, target)
    assert (result.ir_version, len(result.functions)) == (version, kept)


def test_a_type_that_needs_a_newer_one_is_named():
    model = parse("g (float[N] x, float8e5m2[N] spare) => (float[N] y) { y = Relu(x) }", 21)
    result = optimize(model, opset=13, verify=False)
    assert result.model.ir_version == 9
    assert "the type float8e5m2" in result.report.warnings[0]


def test_metadata_is_kept_and_named():
    model = parse(PLAIN, 21)
    model.graph.node[0].metadata_props.add(key="line", value="7")
    result = optimize(model, opset=13, verify=False)
    assert (result.model.ir_version, len(result.model.graph.node[0].metadata_props)) == (7, 1)
    assert any("metadata of nodes" in note for note in result.report.notes)
