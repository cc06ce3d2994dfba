import json

from tests.harness import parse

MIXED = """g (float[N,3,8,8] image, int64[N] ids, int64 rate) => (float[N,4,6,6] y, float[?,?] z)
<int64 usual = {16000}> {
  y = Conv(image, kernel)
  rows = Gather(table, ids)
  is_usual = Equal(rate, usual)
  z = If(is_usual) <
    then_branch = t () => (float[?,?] p) { p = Concat<axis = 0>(rows, rows) },
    else_branch = e () => (float[?,?] q) { q = Neg(rows) }>
}"""
STEP = """<ir_version: 10, opset_import: ["" : 18, "ai.onnx.preview.training" : 1]>
g (float rate, int64 step, float[2,3] w, float[2,3] grad, float[2,3] v)
    => (float[2,3] w2, float[2,3] v2) {
  w2, v2 = ai.onnx.preview.training.Momentum<
    alpha = 0.9, beta = 1.0, mode = "standard", norm_coefficient = 0.0>(rate, step, w, grad, v)
}"""


def test_json(command, save):
    model = save(parse(MIXED, kernel=(4, 3, 3, 3), table=(100, 4)))
    facts = json.loads(command("inspect", model, "--json").out)
    assert facts["inputs"][0] == {"name": "image", "type": "float[N,3,8,8]", "optional": False}
    assert facts["nodes"] == 6 and facts["operators"]["Concat"] == 1
    assert facts["weights"]["largest"][0] == {
        "name": "table",
        "type": "float[100,4]",
        "bytes": 1600,
    }
    assert {"name": "kernel", "original": "OIHW", "current": "OIHW"} in facts["formats"]
    assert facts["tables"] == [
        {"name": "table", "ids": ["ids"], "outputs": ["rows"], "distributed": False}
    ]
    (conditional,) = facts["conditionals"]
    assert conditional["node"] == "z" and "rate=" in conditional["pin"]


def test_text(command, save):
    told = command("inspect", save(parse(MIXED, kernel=(4, 3, 3, 3), table=(100, 4))))
    assert {"  image: NCHW", "tables", "    ids: ids", "conditionals"} <= set(told.lines)
    assert "variables" not in told.lines
    assert "  w: float[2,3], updated by Momentum with v" in command("inspect", save(STEP)).lines
