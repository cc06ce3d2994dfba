import ast
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from graphopt.apps.manifests import model_digest
from graphopt.apps.recorder import record
from graphopt.apps.recording import is_recording, read_recording
from graphopt.errors import GraphoptError
from tests.apps.programs import program, recorded, scaler, values

ROOT = Path(__file__).parents[2]
RECORD = sys.executable, "-m", "graphopt", "record", "seen", "--"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_program_keeps_its_arguments_streams_start_and_exit_code(here):
    (here / "site").mkdir()
    (here / "site" / "sitecustomize.py").write_text("OWN = 'own'")
    app = program("""
        import random, sitecustomize
        random.seed(0)
        print(answer(opened()), sys.argv[1:], input(), sitecustomize.OWN, sys.path, random.random())
        print("complaint", file=sys.stderr)
        sys.exit(3)
    """)
    env = os.environ | {"PYTHONPATH": os.pathsep.join([str(here / "site"), str(ROOT)])}
    plain, watched = (
        subprocess.run(
            [*start, *app, "--help", "--", "a b"], input=b"typed", capture_output=True, env=env
        )
        for start in ((), RECORD)
    )
    assert (watched.returncode, watched.stdout) == (3, plain.stdout)
    assert watched.stderr.startswith(b"complaint") and b"kept 1 of 1 calls" in watched.stderr
    assert all(
        path.stat().st_mode & 0o077 == 0 for path in [here / "seen", *here.glob("seen/**/*")]
    )


def test_each_signal_arrives_once_and_the_last_ends_both(here):
    app = program("""
        import signal, time
        signal.signal(signal.SIGINT, lambda *_: os.write(1, b"INT\\n"))
        signal.signal(signal.SIGUSR1, lambda *_: os.write(1, b"USR1\\n"))
        os.write(1, b"%d\\n" % answer(opened()))
        for _ in range(3000):
            time.sleep(0.01)
    """)
    with subprocess.Popen(
        [*RECORD, *app],
        stdout=subprocess.PIPE,
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert process.stdout.readline() == b"2\n"
        process.send_signal(signal.SIGSTOP)  # or a second SIGINT could merge with the first
        os.killpg(process.pid, signal.SIGINT)
        assert process.stdout.readline() == b"INT\n"
        process.send_signal(signal.SIGCONT)
        process.send_signal(signal.SIGUSR1)
        assert process.stdout.readline() == b"USR1\n"
        process.terminate()
        assert (process.stdout.read(), process.wait()) == (b"", -signal.SIGTERM)
    assert read_recording(here / "seen").models[0].calls == 1


def test_every_way_to_run_a_session(here):
    body = """
        import threading
        class Own(ort.InferenceSession):
            pass
        options.intra_op_num_threads = 2  # for run_async
        session, value = Own("m.onnx", options), ort.OrtValue.ortvalue_from_numpy
        session.run(output_names=["y"], input_feed={"x": x(1)})
        session.run(None, {"x": x(3).tolist()})
        session.run(None, {"x": value(x(5))})
        session.run_with_ort_values(None, input_dict_ort_values={"x": value(x(7))})
        binding, buffer = session.io_binding(), x(9)
        binding.bind_cpu_input("x", buffer)
        binding.bind_output("y")
        session.run_with_iobinding(binding)
        buffer[:] = 11
        session.run_with_iobinding(binding)
        binding.bind_ortvalue_input("x", value(kept := x(13)))
        session.run_with_iobinding(iobinding=binding)
        buffer[:] = 15
        binding.bind_input("x", "cpu", 0, np.float32, [1, 4], buffer_ptr=buffer.ctypes.data)
        binding.bind_output("y", "cpu", 0, np.float32, [1, 4], buffer.ctypes.data)
        session.run_with_iobinding(binding)
        assert buffer[0, 0] == 30
        done = threading.Event()
        session.run_async(None, {"x": (kept := x(17))}, lambda *_: done.set(), None)
        done.wait()
        C = ort.capi._pybind_state
        feeds, cpu = C.OrtValueVector(), C.OrtDevice(C.OrtDevice.cpu(), 0, 0)
        feeds.push_back(value(kept := x(19))._ortvalue)
        session.run_with_ortvaluevector(
            ort.RunOptions(), ["x"], feeds, ["y"], C.OrtValueVector(), [cpu]
        )
        try:
            session.run(None, {"x": np.zeros(3, np.float32)})
        except Exception:
            session.set_providers(["CPUExecutionProvider"])
            answer(session, 21)
    """
    model = recorded(here, body)["m.onnx"]
    assert (model.calls, values(model)) == (11, list(range(1, 22, 2)))
    assert (model.source, model.path) == (here / "m.onnx", here / "m.onnx")
    assert 0 < model.share < 1 and not model.state


def test_threads_and_children_that_are_killed(here):
    body = """
        import multiprocessing, signal, subprocess, threading
        def die(value):
            answer(session or opened(), value)
            os.kill(os.getpid(), signal.SIGKILL)
        session = None
        if sys.argv[1:]:
            die(2)
        if __name__ == "__main__":
            session = opened()
            answer(session, 1)
            subprocess.run([sys.executable, "app.py", "child"], env={"PYTHONPATH": ""})
            for value, method in (3, "fork"), (4, "spawn"):
                child = multiprocessing.get_context(method).Process(target=die, args=[value])
                child.start()
                child.join()
            for value in range(5, 20):
                threading.Thread(target=answer, args=[session, value]).start()
    """
    model = recorded(here, body)["m.onnx"]
    assert (model.calls, sorted(values(model))) == (19, list(range(1, 20)))


def test_models_that_no_lasting_file_holds_are_kept(here):
    for name in "ab":
        (here / name).mkdir()
    originals = [
        scaler(here / "a" / "m.onnx", 3, weights="w" * 200),
        scaler(here / "b" / "m.onnx", 4, weights="model.data"),
        here / "m.onnx",
    ]
    digests = [model_digest(path) for path in originals]
    body = """
        import shutil
        answer(opened())
        answer(opened("b/m.onnx"))
        key = "session.model_external_initializers_file_folder_path"
        options.add_session_config_entry(key, "a")
        answer(opened(open("a/m.onnx", "rb").read()))
        shutil.rmtree("a"), shutil.rmtree("b")
    """
    recorded(here, body)
    models = read_recording((here / "seen").rename(here / "moved")).models
    assert {model.name for model in models} == {"m.onnx", "m-2.onnx", "model.onnx"}
    sources = {model_digest(model.path): model.source for model in models}
    assert sources == dict(zip(digests, [None, *originals[1:]], strict=True))


@pytest.mark.parametrize(
    ("app", "cause"),
    [
        (["no-such-program"], "can't start 'no-such-program'"),
        ([sys.executable, "-c", "pass"], "ran no model in onnxruntime"),
        ([sys.executable, "-c", "exit(5)"], "exit code 5"),
    ],
)
def test_nothing_to_record(command, tmp_path, app, cause):
    assert cause in command("record", "seen", "--", *app, expect=2).err
    assert not (tmp_path / "seen").exists()


def test_an_earlier_recording_goes_only_for_a_whole_new_one(here):
    recorded(here, "answer(opened(open('m.onnx', 'rb').read()), 1)")
    before = contents(here / "seen")
    with pytest.raises(GraphoptError, match="nothing was recorded"):
        record(here / "seen", [sys.executable, "-c", ""])
    assert contents(here / "seen") == before

    (model,) = recorded(here, "answer(opened(), 5)").values()
    assert values(model) == [5] and len(contents(here / "seen")) == 2

    model.runs[0][0].with_name("mine.txt").write_text("mine")
    before = contents(here)
    for folder in here, here / "seen":
        with pytest.raises(GraphoptError, match="no part of a recording"):
            record(folder, [sys.executable, "app.py"])
    assert contents(here) == before


def test_a_damaged_recording_is_refused(here):
    recorded(here, "answer(opened())")
    index = json.loads((here / "seen" / "recording.json").read_text())
    (call,) = index["models"][0]["runs"][0]

    def model_with(**changes):
        return json.dumps(index | {"models": [index["models"][0] | changes]})

    for file, content, cause in [
        ("recording.json", json.dumps(index | {"format_version": 2}), "upgrade graphopt"),
        ("recording.json", "{", "damaged"),
        ("recording.json", "[]", "damaged"),
        ("recording.json", None, "recording.json: No such file"),
        ("recording.json", model_with(name="../m.onnx"), "damaged"),
        ("recording.json", model_with(runs=[{"../m.onnx": 0}]), "not a file in its folder"),
        ("recording.json", model_with(calls="many"), "damaged"),
        (call, "cut", "has changed"),
        (call, None, "is missing"),
        ("../m.onnx", "retrained", "changed since it was recorded"),
        ("../m.onnx", None, "m.onnx is missing"),
    ]:
        folder = shutil.copytree(here / "seen", here / "damaged", dirs_exist_ok=True)
        if content is None:
            (folder / file).unlink()
        else:
            (folder / file).write_text(content)
        assert is_recording(folder)
        with pytest.raises(GraphoptError, match=cause):
            read_recording(folder)
    assert not is_recording(here)


def test_the_hook_needs_only_an_old_python_and_numpy():
    for file in (ROOT / "graphopt" / "apps" / "hook").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text(), feature_version=(3, 8))):
            names = [each.name for each in node.names] if isinstance(node, ast.Import) else []
            if isinstance(node, ast.ImportFrom) and not node.level:
                names = [node.module]
            assert {name.split(".")[0] for name in names} <= {*sys.stdlib_module_names, "numpy"}
