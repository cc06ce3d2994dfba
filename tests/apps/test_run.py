import sys

import pytest

from graphopt.apps.manifests import model_digest
from graphopt.apps.results import MANIFEST, Entry, write_manifest
from graphopt.apps.running import run_captured, run_with_results
from tests.apps.programs import program, scaler


@pytest.fixture
def fast(here):
    (here / "fast").mkdir()
    scaler(here / "fast" / "m.onnx", 7, weights="m.data")
    write_manifest(here / "fast", [Entry(model_digest(here / "m.onnx"), here / "m.onnx", "m.onnx")])
    return here / "fast"


def test_results_are_swapped_in_by_digest(here, fast, capfd):
    retrained = scaler(here / "retrained.onnx", 3, weights="old.data")
    entries = [
        Entry(model_digest(here / "m.onnx"), None, "m.onnx"),
        Entry(model_digest(retrained), retrained, "m.onnx"),
        Entry(model_digest(scaler(here / "left.onnx", 4)), here / "left.onnx", None),
    ]
    write_manifest(fast, entries)
    scaler(here / "other.onnx", 5, weights="new.data")
    (here / "new.data").replace(here / "old.data")
    app = program("""
        session = opened()
        session.set_providers(["CPUExecutionProvider"])
        print(answer(session), session._model_path, answer(opened(open("m.onnx", "rb").read())))
        print(*(answer(opened(name)) for name in ("retrained.onnx", "retrained.onnx", "left.onnx")))
        options.add_initializer("w", weight := ort.OrtValue.ortvalue_from_numpy(x(9)[0]))
        print(answer(opened()))
        sys.exit(3)
    """)
    assert run_with_results(fast.rename(here / "moved"), app) == (3, True)
    out, err = capfd.readouterr()
    assert out.split() == ["7", "m.onnx", "7", "5", "5", "4", "9"]
    changed, with_weights = err.splitlines()
    assert "retrained.onnx" in changed and "changed since it was recorded" in changed
    assert "weights through its session's options" in with_weights


def test_bytes_whose_weights_are_in_a_folder(here, fast):
    (here / "a").mkdir()
    digest = model_digest(scaler(here / "a" / "m.onnx", 3, weights="m.data"))
    app = program("""
        key = "session.model_external_initializers_file_folder_path"
        options.add_session_config_entry(key, "a")
        print(answer(opened(open("a/m.onnx", "rb").read())), options.get_session_config_entry(key))
    """)
    assert run_captured(app, {digest: fast / "m.onnx"}).stdout == "7 a\n"


def test_what_became_of_each_replacement(here):
    (here / "broken.onnx").write_bytes(b"broken")
    used, idle, refused, unopened = (
        model_digest(scaler(here / f"{factor}.onnx", factor)) for factor in (3, 4, 5, 6)
    )
    replacements = dict.fromkeys([used, idle, unopened], here / "m.onnx")
    app = program("opened('4.onnx'); print(answer(opened('3.onnx')), answer(opened('5.onnx')))")
    outcome = run_captured(app, replacements | {refused: here / "broken.onnx"})
    assert (outcome.code, outcome.stdout.split()) == (0, ["2", "5"])
    assert (outcome.opened, outcome.ran) == ({used, idle}, {used})
    assert "broken.onnx" in outcome.refused[0]


def test_a_command_that_opens_no_result(command, fast):
    assert (
        "opened none" in command("run", fast, "--", sys.executable, "-c", "exit(4)", expect=4).err
    )


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        (MANIFEST, '{"format_version": 2}', "upgrade graphopt"),
        (MANIFEST, '{"format_version": 1}', "damaged"),
        (MANIFEST, None, f"no {MANIFEST}"),
        ("m.data", "cut", "damaged"),
        ("m.onnx", None, "m.onnx: No such file"),
    ],
)
def test_a_damaged_folder_runs_nothing(command, here, fast, file, content, cause):
    if content is None:
        (fast / file).unlink()
    else:
        (fast / file).write_text(content)
    app = sys.executable, "-c", "open('ran', 'w')"
    assert cause in command("run", fast, "--", *app, expect=2).err
    assert not (here / "ran").exists()
