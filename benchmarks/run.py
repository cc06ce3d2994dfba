"""Runs graphopt and its peers on published models, and writes the results into the docs."""

import argparse
import json
import os
import platform
import re
import tempfile
import time
from importlib.metadata import version
from pathlib import Path

import charts
import exact
import quantized
import report
from models import MODELS

ROOT = Path(__file__).resolve().parents[1]
RESULTS = ROOT / "benchmarks" / "results.json"
FORMAT_VERSION = 1
BENCHMARKS = {"exact": (exact, MODELS), "quantized": (quantized, quantized.TASKS)}
_PACKAGES = ("graphopt", "onnxruntime", "openvino", "onnx", "onnxsim", "onnxslim", "onnxscript")


def describe_machine():
    processor, cpuinfo = platform.processor(), Path("/proc/cpuinfo")
    facts = cpuinfo.read_text() if cpuinfo.exists() else ""
    if name := re.search(r"model name\s*: (.*)", facts):
        extensions = [
            x for x in ("avx2", "avx512f", "avx_vnni", "avx512_vnni") if x in facts.split()
        ]
        processor = f"{name[1]} (of AVX2, AVX-512 and VNNI it has: {', '.join(extensions)})"
    versions = {"Python": platform.python_version()} | {name: version(name) for name in _PACKAGES}
    system = f"{platform.system()} on {platform.machine()}"
    return {"processor": processor, "cores": os.cpu_count(), "system": system, "versions": versions}


def write_pages(results):
    for page in (ROOT / "README.md", ROOT / "docs" / "benchmarks.md"):
        text = report.filled(page.read_text(encoding="utf-8"), results)
        page.write_text(text, encoding="utf-8")
    charts.draw_speedups(ROOT / "docs" / report.SPEED_CHART, results["exact"])
    charts.draw_quality(ROOT / "docs" / report.QUALITY_CHART, results["quantized"])
    print("wrote README.md and docs/benchmarks.md")


def store(results):
    partial = RESULTS.with_suffix(".partial")
    partial.write_text(json.dumps(results, indent=1) + "\n")
    partial.replace(RESULTS)


def measure(jobs, results):
    """Stores the results after each model, so that a run can go on where it stopped."""
    store(results)  # or else --resume could go on with an earlier run
    for number, (kind, name) in enumerate(jobs, 1):
        if name in results[kind]:
            continue
        print(f"[{number}/{len(jobs)}] {name}, {kind}", flush=True)
        start = time.monotonic()
        with tempfile.TemporaryDirectory() as folder:
            results[kind][name] = BENCHMARKS[kind][0].measure(MODELS[name], Path(folder))
        store(results)
        print(f"  {time.monotonic() - start:.0f} s in all", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=MODELS, default=MODELS, metavar="MODEL")
    mode = parser.add_mutually_exclusive_group().add_argument
    mode("--prepare", action="store_true", help="fill the cache, and measure nothing")
    mode("--resume", action="store_true", help=f"measure what {RESULTS.name} lacks")
    mode("--pages", action="store_true", help=f"write the pages from {RESULTS.name}")
    arguments = parser.parse_args()
    os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1")
    if not arguments.pages:
        jobs = [
            (kind, name)
            for kind, (_, names) in BENCHMARKS.items()
            for name in names
            if name in arguments.only
        ]
        for kind, name in jobs:
            BENCHMARKS[kind][0].prepare(MODELS[name])
        if arguments.prepare:
            return
        machine = describe_machine()
        results = {"format_version": FORMAT_VERSION, "machine": machine}
        results |= {kind: {} for kind in BENCHMARKS}
        if arguments.resume:
            results = json.loads(RESULTS.read_text())
            if results["machine"] != machine:
                parser.error(f"{RESULTS} is from another machine or other versions")
        measure(jobs, results)
    write_pages(json.loads(RESULTS.read_text()))


if __name__ == "__main__":
    main()
