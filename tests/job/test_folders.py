"""A folder of models or a recording goes in, and a whole folder comes out, or nothing."""

import json
import os
import shlex
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest

from graphopt.io import folders
from tests.harness import assert_equivalent, ops, parse, sketch

RNG = np.random.default_rng(0)


def layer(name="x", width=64):
    body = f"a = MatMul({name}, w) b = Identity(a) y = Tanh(b)"
    return sketch(f"float[N,{width}] {name}", body, w=RNG.standard_normal((width, width), "f") / 16)


def saved(path, model, weights=None):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    copy = onnx.load_from_string(model.SerializeToString())
    onnx.save(copy, path, save_as_external_data=bool(weights), location=weights)


def contents(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


@pytest.fixture
def models(command):
    both = layer("x"), layer("z")
    saved("in/a.onnx", both[0])
    saved("in/onnx/b.onnx", both[1], "b.onnx_data")
    Path("elsewhere.json").write_text("{}")
    Path("in/config.json").symlink_to("../elsewhere.json")
    return both


def test_every_file_comes_along_under_its_name(command, models):
    told = command("optimize", "in", "-o", "out", "--report", "r.json")
    assert contents("out").keys() == contents("in").keys()
    assert not Path("out/config.json").is_symlink() and "b.onnx -> out/onnx/b.onnx" in told.out
    for name, model in zip(("a.onnx", "onnx/b.onnx"), models, strict=True):
        assert ops(onnx.load(f"out/{name}")) == ["MatMul", "Tanh"]
        assert_equivalent(model, onnx.load(f"out/{name}"))
    reports = json.loads(Path("r.json").read_text())
    assert [each["output"] for each in reports] == ["out/a.onnx", "out/onnx/b.onnx"]


def test_the_cache_of_a_hub_is_read_at_its_main_branch(command):
    saved("hub/blobs/0f", layer())
    Path("hub/snapshots/abc").mkdir(parents=True)
    Path("hub/snapshots/abc/model.onnx").symlink_to("../../blobs/0f")
    Path("hub/refs").mkdir()
    Path("hub/refs/main").write_text("abc")
    command("optimize", "hub", "--no-verify")
    assert list(contents("hub.opt")) == ["model.onnx"]


def test_a_result_within_the_folder_is_not_taken_for_a_part_of_it(command, models):
    for _ in range(2):
        command("optimize", "in", "-o", "in/fast/", "--no-verify")
        assert len(contents("in/fast")) == 4


def test_a_bad_model_or_a_failed_move_leaves_the_last_result(command, models, monkeypatch):
    command("optimize", "in", "-o", "out/", "--no-verify")
    Path("out/mine.txt").write_text("stays")
    before, real = contents("out"), os.replace
    saved("in/a.onnx", layer())

    def replace(source, target):
        if Path(target) == Path("out/onnx/b.onnx") and Path(source).name == "b.onnx":
            raise PermissionError(13, "in use")
        real(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(folders.os, "replace", replace)
        assert "in use" in command("optimize", "in", "-o", "out/", "--no-verify", expect=2).err
    assert contents("out") == before
    Path("in/c.onnx").write_bytes(b"\x08\x08\x3a\xff")
    assert "c.onnx" in command("optimize", "in", "-o", "out/", expect=2).err
    assert contents("out") == before
    Path("in/c.onnx").unlink()
    command("optimize", "in", "-o", "out/", "--no-verify")
    assert contents("out")["mine.txt"] == b"stays" and contents("out")["a.onnx"] != before["a.onnx"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("in --in-place", "name it with -o"),
        ("in -o in", "would replace in"),
        ("in -o elsewhere.json", "is a file"),
        ("in in/a.onnx", "alone"),
        ("in -o out --report in/config.json", "would overwrite"),
        ("in/onnx -o in --report in/b.onnx", "would both write"),
        (".git", "no ONNX file"),
        ("in --dtype int8 --inputs sets --keep v=r2:0.9", "no output 'v'"),
        ("in --keep words:0.9", "need --judge"),
    ],
)
def test_what_is_refused(command, models, line, cause):
    Path("sets").mkdir()
    np.savez("sets/0.npz", x=np.ones((1, 64), "f"))
    before = contents(".")
    assert cause in command("optimize", *line.split(), expect=2).err
    assert contents(".") == before


def test_inputs_go_to_the_models_that_they_fit(command, models):
    np.savez("0.npz", z=RNG.standard_normal((64, 64), "f"))
    told = command("optimize", "in", "--dtype", "int8", "--inputs", "0.npz", "--no-verify")
    assert "it stays in float, as --inputs don't fit it" in told.out
    marked = [
        bool(onnx.load(f"in.opt/{name}").metadata_props) for name in ("a.onnx", "onnx/b.onnx")
    ]
    assert marked == [False, True]


APP = """
import sys, numpy as np, onnxruntime as ort
heavy, light = (ort.InferenceSession(f"in/{name}.onnx") for name in ("heavy", "light"))
rows = np.random.default_rng(int(sys.argv[1])).standard_normal((16, 256, 512), "f")
light.run(None, {"x": rows[0, :1, :4]})
scores = np.concatenate([heavy.run(None, {"x": each})[0] for each in rows])
print(*scores.argmax(-1))
print("narrow" if heavy.get_modelmeta().custom_metadata_map else "float", file=sys.stderr)
"""


@pytest.fixture
def app(command):
    saved("in/heavy.onnx", layer(width=512))
    saved("in/light.onnx", layer(width=4))
    Path("app.py").write_text(APP)
    return [sys.executable, "app.py"]


def record(command, app, seconds):
    """With these times for its models, so that the machine's load decides nothing."""
    command("record", "seen", "--", *app)
    index = json.loads(Path("seen/recording.json").read_text())
    index["seconds"] = 2 * sum(seconds.values())
    for model in index["models"]:
        model["seconds"] = seconds[Path(model["name"]).stem]
        model["share"] = model["seconds"] / index["seconds"]
    index["models"].sort(key=lambda model: -model["seconds"])
    Path("seen/recording.json").write_text(json.dumps(index))


def test_an_application_is_recorded_judged_and_run(command, app):
    record(command, [*app, 0], {"heavy": 1.0, "light": 0.01})
    flags = "--dtype", "int8", "--judge", shlex.join([*app, "1"]), "--report", "r.json"
    told = command("optimize", "seen", "-o", "fast", *flags, "--keep", "words:0.9")
    heavy, light = json.loads(Path("r.json").read_text())
    assert 0.9 <= heavy["judge"]["quality"] < 1 and heavy["share"] > light["share"] > 0
    assert "quantization" not in light and "the recorded run would take" in told.out
    assert heavy["after"]["bytes"] < 0.3 * heavy["before"]["bytes"]
    assert sorted(contents("fast")) == ["heavy.onnx", "light.onnx", "replacements.json"]
    assert "would overwrite" in command("optimize", "seen", "-o", "in", expect=2).err
    assert "must stay" in command("optimize", "seen", "--rename", "x=z", expect=2).err


@pytest.mark.parametrize(
    ("order", "width", "flags", "is_narrowed"),
    [
        ("first second", 128, "", False),
        ("first second", 128, "--keep r2:0.9", True),
        ("first second", 256, "", True),  # its output is handed on as it is
        ("second first", 128, "", True),
    ],
)
def test_a_model_that_may_decide_what_the_next_is_given(command, order, width, flags, is_narrowed):
    for name, size in ("first", 256), ("second", width):
        text = f"g (float[N,{size}] x) => (float[N,{size}] y) {{ y = MatMul(x, w) }}"
        saved(f"{name}.onnx", parse(text, w=(size, size)))
    Path("app.py").write_text(
        "import sys, numpy as np, onnxruntime as ort\n"
        "for session in [ort.InferenceSession(f'{name}.onnx') for name in sys.argv[1:]] * 6:\n"
        "    rows = np.random.randn(256, session.get_inputs()[0].shape[1])\n"
        "    session.run(None, {'x': np.float32(rows)})"
    )
    record(command, [sys.executable, "app.py", *order.split()], {"first": 1.0, "second": 1.0})
    line = f"optimize seen -o fast --dtype int8 --no-verify --report r.json {flags}"
    told = command(*line.split())
    reports = {each["output"]: each for each in json.loads(Path("r.json").read_text())}
    assert ("quantization" in reports["fast/first.onnx"]) == is_narrowed
    assert ("may decide what second.onnx is given" in told.out) != is_narrowed


@pytest.mark.parametrize("flags", ["", "--keep r2:0.9"])
def test_an_application_gives_up_no_quality_for_size_alone(command, flags):
    table = RNG.standard_normal((500, 64), "f")
    saved("m.onnx", sketch("int64[N] ids", "y = Gather(table, ids)", table=table))
    Path("app.py").write_text(
        "import numpy as np, onnxruntime as ort\n"
        "session = ort.InferenceSession('m.onnx')\n"
        "for ids in np.arange(480).reshape(8, -1): session.run(None, {'ids': ids})"
    )
    command("record", "seen", "--", sys.executable, "app.py")
    told = command(*f"optimize seen -o fast --dtype int8 --no-verify {flags}".split())
    assert (Path("fast/m.onnx").stat().st_size < table.nbytes) == bool(flags)
    assert ("is any faster" in told.out) != bool(flags)


def test_the_target_is_the_version_that_the_application_runs(command, app):
    record(command, [*app, 0], {"heavy": 1.0, "light": 0.01})
    index = json.loads(Path("seen/recording.json").read_text())
    assert [model["onnxruntime"] for model in index["models"]] == [[ort.__version__]] * 2
    index["models"][0]["onnxruntime"].append("1.16.3")
    Path("seen/recording.json").write_text(json.dumps(index))
    command("optimize", "seen", "-o", "fast", "--target", "onnxruntime", "--no-verify")
    versions = [onnx.load(f"fast/{name}.onnx").ir_version for name in ("heavy", "light")]
    assert versions[0] < versions[1]


def test_the_judge_outranks_the_floors_on_outputs(command, app):
    np.savez("0.npz", x=RNG.standard_normal((256, 512), "f"))
    line = "in/heavy.onnx -o out.onnx --dtype int8 --inputs 0.npz --no-verify --judge"
    start = "optimize", *line.split(), shlex.join([*app, "1"])
    command(*start, "--keep", "words:0.5", "--keep", "cosine:0.9999999")
    assert Path("out.onnx").stat().st_size < 0.3 * Path("in/heavy.onnx").stat().st_size
    assert "no layer could be narrowed" in command(*start, "--keep", "words:1").out


def test_a_judge_gets_a_candidate_folder_for_its_path(command, models):
    Path("judge.py").write_text(
        "import sys, onnx, pathlib; folder = pathlib.Path(sys.argv[1])\n"
        "assert (folder / 'config.json').exists()\n"
        "print(len(onnx.load(folder / 'onnx/b.onnx').graph.node))"
    )
    judge = f"{shlex.quote(sys.executable)} judge.py {{}}"
    told = command("optimize", "in", "--judge", judge, "--keep", "score:3", "--no-verify", expect=1)
    assert "the judge gives score 2, below the floor" in told.out and not Path("in.opt").exists()


def test_a_hook_runs_no_judge_from_the_settings(command, models, monkeypatch):
    Path("pyproject.toml").write_text('[tool.graphopt]\njudge = "touch ran"')
    monkeypatch.setenv("PRE_COMMIT", "1")
    assert "--trust-settings" in command("optimize", "in/a.onnx", expect=2).err
    assert not Path("ran").exists()
