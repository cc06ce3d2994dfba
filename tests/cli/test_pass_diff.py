from graphopt.ir.log import Edit, NodeRecord
from graphopt.review.edits import arrange

LAYER = (
    "a{0} = Transpose<perm = [1, 0]>(h{0}) b{0} = Transpose<perm = [1, 0]>(a{0}) h{1} = Tanh(b{0})"
)
LAYERS = " ".join(LAYER.format(index, index + 1) for index in range(40))
STACK = f"g (float[2,3] h0) => (float[2,3] h40) {{ {LAYERS} }}"


def removed(told):
    return [line for line in told.lines if line.startswith("-")]


def test_a_rewrite_in_every_layer_shows_once(command, save, tmp_path):
    arguments = "optimize", save(STACK), "--no-verify", "--dry-run", "--passes", "simplify"
    told = command(*arguments, "--diff")
    assert "-   a0 = Transpose<perm=[1, 0]>(h0)" in told.lines and "40 times" in told.out
    assert len(removed(command(*arguments, "--diff-full"))) == 40 * len(removed(told))
    assert "\x1b" not in told.out
    assert not (tmp_path / "model.opt.onnx").exists()


def test_colour_and_wrapping_on_a_terminal(command, save, monkeypatch):
    for name, value in {"FORCE_COLOR": "1", "COLUMNS": "30", "TERM": "xterm"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("NO_COLOR", raising=False)
    told = command("optimize", save(STACK), "--no-verify", "--dry-run", "--diff")
    assert "\x1b[31m-   a0 = Transpose<perm=[1,\x1b[0m" in told.lines


def test_what_is_left_out_is_counted():
    def edit(size):
        nodes = tuple(NodeRecord("Neg", ("x",), (f"y{i}",), {}) for i in range(size))
        return Edit("pass", "rule", "y", "y", nodes)

    (rule,) = arrange([edit(500), edit(500), *map(edit, range(9))], full=False)["pass"]
    assert (rule.count, rule.unshown) == (11, 7)
    assert rule.examples[0].removed[0] == "(494 more nodes)"
    assert rule.examples[1].removed == []


def test_long_names_are_shortened_but_stay_distinct():
    inputs = "/block/query/Add_output", "/block/key/Add_output", "a_long_name_without_a_path"
    record = NodeRecord("Sum", inputs, ("/block/scores/Sum_output",), {})
    (rule,) = arrange([Edit("pass", "rule", "y", "y", (record,))], full=False)["pass"]
    assert rule.examples[0].removed == [
        "…Sum_output = Sum(…query/Add_output, …key/Add_output, a_long_name_without_a_path)"
    ]
