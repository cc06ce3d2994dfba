"""Runs graphopt and its peers on published models, and writes the results into the docs."""

import argparse
import hashlib
import tempfile
from pathlib import Path

import report
from judging import Judge, count_nodes
from models import MODELS
from tools import TOOLS, run_tool


def measure(model, source):
    judge, verdicts = Judge(model, source), {}
    row = report.Row(model.name, count_nodes(source), source.stat().st_size, {})
    for tool in TOOLS:
        with tempfile.TemporaryDirectory() as folder:
            result = Path(folder, "result.onnx")
            figures = run_tool(tool, source, result)
            if not figures["fault"]:
                with result.open("rb") as file:
                    digest = hashlib.file_digest(file, "sha256").digest()
                if digest not in verdicts:  # the same bytes get the same figures
                    verdicts[digest] = judge.verdict(result)
                size = sum(path.stat().st_size for path in Path(folder).iterdir())
                figures |= verdicts[digest] | {"bytes": size}
        outcome = row.outcomes[tool] = report.Outcome(**figures)
        gist = outcome.fault or f"{outcome.nodes} of {row.nodes} nodes"
        print(f"{model.name}: {tool}: {gist}, {outcome.seconds:.1f} s", flush=True)
    return row


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--models",
        type=Path,
        default=Path.home() / ".cache" / "graphopt-models",
        metavar="DIR",
        help="holds <name>.onnx; what is missing is fetched (default: ~/.cache/graphopt-models)",
    )
    names = [model.name for model in MODELS]
    parser.add_argument("--only", nargs="+", choices=names, default=names, metavar="NAME")
    parser.add_argument(
        "--page",
        type=Path,
        default=Path(__file__).resolve().parents[1] / "docs" / "benchmarks.md",
        help="the page whose marked section is replaced; the chart goes beside it",
    )
    arguments = parser.parse_args()
    page = arguments.page
    text = page.read_text(encoding="utf-8") if page.is_file() else ""
    if report.END not in text.partition(report.START)[2]:
        parser.error(f"{page} has no section from {report.START} to {report.END}")
    sources = {m: m.fetch(arguments.models) for m in MODELS if m.name in arguments.only}
    rows = [measure(model, source) for model, source in sources.items()]
    report.write_section(page, report.markdown(rows))
    if common := report.common_rows(rows):
        report.write_chart(page.with_name(report.CHART), report.means(common))
    print(f"wrote {page}")


if __name__ == "__main__":
    main()
