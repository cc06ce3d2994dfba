"""What each rule of `save-work` gains: a model's result is timed with the rule and without it."""

import json
import subprocess
import sys
from statistics import median

import numpy as np
import tools
from running import in_onnxruntime, race

ESTIMATED = "graphopt --target onnxruntime"
# On the other models the pass changes at most one small node.
MODELS = (
    *("basic_pitch", "densenet121", "kokoro", "mobilenetv3", "picodet", "piper", "ppocr4_det"),
    *("ppocr4_rec", "ppocr_cls", "silero_vad", "sst2", "yolov8n"),
)
_ALSO_TUNED = ("kokoro",)  # for the rules that fire only with --tune
_OPENINGS, _SECONDS, _TURNS = 5, 1.5, 3  # each opening has at least so many seconds and turns


def prepare(model):
    model.fetch()


def measure(model, folder):
    source, feeds = model.fetch(), model.input_sets()[0]
    np.savez(folder / "timed.npz", **feeds)
    row = {"estimated": _leave_out_each(tools.graphopt(ESTIMATED), source, feeds, folder)}
    if model.name in _ALSO_TUNED:
        tuned = tools.graphopt(tools.TUNED, "--inputs", folder / "timed.npz")
        row["tuned"] = _leave_out_each(tuned, source, feeds, folder, but=row["estimated"]["gains"])
    return row


def _leave_out_each(command, source, feeds, folder, but=()):
    """`noise` is the gain that the result shows over itself."""

    def optimized(name, *flags):
        result, report = folder / f"{name}.onnx", folder / "report.json"
        arguments = [*command(source, result), "--no-verify", "--report", report, *flags]
        subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL)
        return result, json.loads(report.read_text())["passes"].get("save-work", {})

    whole, fired = optimized("whole")
    without = {rule: optimized(rule, "--skip", rule)[0] for rule in fired if rule not in but}
    gains = _gains(whole, {"noise": whole, **without}, feeds)
    print(" ", ", ".join(f"{name} {gain:.3f}x" for name, gain in gains.items()), flush=True)
    return {"noise": gains.pop("noise"), "gains": gains}


def _gains(whole, rivals, feeds):
    """Two sessions of one file can differ by a percent or two, so each is opened several times."""
    speedups = []
    for _ in range(_OPENINGS):
        sessions = {name: in_onnxruntime(path) for name, path in rivals.items()}
        speedups.append(race(in_onnxruntime(whole), sessions, feeds, _SECONDS, _TURNS)[1])
    return {name: 1 / median(each[name] for each in speedups) for name in rivals}
