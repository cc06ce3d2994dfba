"""The published figures are those that were measured, and a fault flatters no tool."""

import importlib
import json
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.fixture
def report(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module("report")


@pytest.mark.parametrize("page", ["README.md", "docs/benchmarks.md", "docs/passes/save-work.md"])
def test_the_pages_show_the_stored_results(report, page):
    results = json.loads((ROOT / "benchmarks" / "results.json").read_text())
    text = (ROOT / page).read_text(encoding="utf-8")
    assert ": start -->" in text
    assert report.filled(text, results) == text


def test_a_wrong_or_missing_result_counts_as_the_original(report):
    def row(fault, speedups):
        return {"tools": {"graphopt": {"fault": fault}}, "openvino": {"speedups": speedups}}

    rows = {
        "fast": row(None, {"graphopt": 8.0}),
        "wrong": row(None, {"graphopt": "wrong result"}),
        "missing": row("failed", {}),
        "left out": {"openvino": {"fault": "the original doesn't run"}},
    }
    assert report.mean_speedups("openvino", rows) == {"graphopt": pytest.approx(2)}


def test_each_rule_is_listed_with_its_best_model_first(report):
    def timed(noise, **gains):
        return {"noise": noise, "gains": gains}

    rows = {
        "small": {"estimated": timed(0.99, pad=1.1)},
        "large": {"estimated": timed(1.0, pad=1.2), "tuned": timed(1.02, pair=1.3)},
    }
    page = report.filled("<!-- rules: start --><!-- rules: end -->", {"rules": rows})
    assert (
        "| `pair` | 1.30x | large with `--tune` |  |\n| `pad` | 1.20x | large | small 1.10x |"
        in page
    )
    assert "0.99x to 1.02x" in page
