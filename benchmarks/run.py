"""Runs graphopt and its peers on published models, and writes the results into the docs."""

import argparse
import json
import os
import platform
import re
import subprocess
import sys
import tempfile
import time
from importlib.metadata import version
from pathlib import Path

import applications
import beside_nncf
import charts
import exact
import quantized
import report
import rules
from models import BESIDE_PEERS, MODELS

ROOT = Path(__file__).resolve().parents[1]
RESULTS = ROOT / "benchmarks" / "results.json"
FORMAT_VERSION = 1
BENCHMARKS = {
    "exact": (exact, BESIDE_PEERS),
    "quantized": (quantized, quantized.TASKS),
    "nncf": (beside_nncf, beside_nncf.MODELS),
    "rules": (rules, rules.MODELS),
    "applications": (applications, applications.NAMES),
}
SUBJECTS = MODELS | {name: name for name in applications.NAMES}
PAGES = ("README.md", "docs/benchmarks.md", "docs/passes/save-work.md")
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


def last_commit():
    git = ["git", "-C", ROOT, "rev-parse", "--short", "HEAD"]
    return subprocess.run(git, stdout=subprocess.PIPE, text=True, check=True).stdout.strip()


def write_pages(results):
    for page in (ROOT / name for name in PAGES):
        text = report.filled(page.read_text(encoding="utf-8"), results)
        page.write_text(text, encoding="utf-8")
    charts.draw_speedups(ROOT / "docs" / report.SPEED_CHART, results["exact"])
    charts.draw_quality(ROOT / "docs" / report.QUALITY_CHART, results["quantized"])
    print("wrote", ", ".join(PAGES))


def store(results):
    partial = RESULTS.with_suffix(".partial")
    partial.write_text(json.dumps(results, indent=1) + "\n")
    partial.replace(RESULTS)


def measure(jobs, results):
    """Stores the results after each model, so that a run can go on where it stopped."""
    store(results)  # or else --resume could go on with what --anew has discarded
    commit = last_commit()
    for number, (kind, name) in enumerate(jobs, 1):
        print(f"[{number}/{len(jobs)}] {name}, {kind}", flush=True)
        start = time.monotonic()
        with tempfile.TemporaryDirectory() as folder:
            row = BENCHMARKS[kind][0].measure(SUBJECTS[name], Path(folder))
        results[kind] = dict(sorted({**results[kind], name: row | {"commit": commit}}.items()))
        store(results)
        print(f"  {time.monotonic() - start:.0f} s in all", flush=True)


def results_to_extend(keeps_stored):
    machine = describe_machine()
    empty = {"format_version": FORMAT_VERSION, "machine": machine}
    empty |= {kind: {} for kind in BENCHMARKS}
    stored = json.loads(RESULTS.read_text()) if keeps_stored else empty
    if stored["machine"] != machine:
        sys.exit(f"{RESULTS} is from another machine or other versions; --anew discards it")
    return empty | stored


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SUBJECTS, default=SUBJECTS, metavar="MODEL")
    parser.add_argument("--kinds", nargs="+", choices=BENCHMARKS, default=BENCHMARKS)
    mode = parser.add_mutually_exclusive_group().add_argument
    mode("--anew", action="store_true", help=f"discard {RESULTS.name} first")
    mode("--prepare", action="store_true", help="fill the cache, and measure nothing")
    mode("--resume", action="store_true", help=f"measure what {RESULTS.name} lacks")
    mode("--pages", action="store_true", help=f"write the pages from {RESULTS.name}")
    arguments = parser.parse_args()
    os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1")
    if not arguments.pages:
        results = results_to_extend(keeps_stored=not (arguments.anew or arguments.prepare))
        jobs = [
            (kind, name)
            for kind in arguments.kinds
            for name in BENCHMARKS[kind][1]
            if name in arguments.only and not (arguments.resume and name in results[kind])
        ]
        for kind, name in jobs:
            BENCHMARKS[kind][0].prepare(SUBJECTS[name])
        if arguments.prepare:
            return
        measure(jobs, results)
    write_pages(json.loads(RESULTS.read_text()))


if __name__ == "__main__":
    main()
