"""Prints graphopt's estimate of time, by operator, beside what onnxruntime's profiler measures.

    python calibration.py MODEL INPUTS.npz [MODEL INPUTS.npz ...]

Use it to set the speeds in `graphopt/targets/onnxruntime.py`, on a machine that is otherwise idle.
"""

import argparse
from collections import Counter
from pathlib import Path

import numpy as np

from graphopt.analysis.channel_blocks import Blocks
from graphopt.analysis.contest_time import in_layout, reorders
from graphopt.analysis.time import Estimate
from graphopt.ir.rewriter import Rewriter
from graphopt.measure.worker import Worker
from graphopt.runtimes import Openable, OrtSession
from graphopt.sources import read_model
from graphopt.targets import speeds_of
from graphopt.targets.onnxruntime import ONNXRUNTIME
from graphopt.tuning.sample import take_sample

RUNS = 10
LEAST_SHARE = 0.005  # of the total, for an operator to be shown
# The runtime's own operators count under the standard one that they are made from.
ROWS = {
    "FusedConv": "Conv",
    "FusedGemm": "Gemm",
    "FusedMatMul": "MatMul",
    "QuickGelu": "Sigmoid",
    "Upsample": "Resize",
    "ReorderInput": "reorders",
    "ReorderOutput": "reorders",
}


def estimated(path, feeds):
    """Milliseconds by operator, for the sizes that these inputs give."""
    model, speeds = read_model(path), speeds_of(ONNXRUNTIME)
    Rewriter(model).refresh()
    with Worker() as worker:
        estimate = Estimate(speeds, take_sample(model, feeds, worker).sizes(model))
    blocks, nodes = Blocks(speeds), model.graph.nodes
    times = Counter(reorders=reorders(estimate, blocks, nodes) / 1e6)
    for node in nodes:
        row = "Conv" if blocks.is_fused(node) else ROWS.get(node.op_type, node.op_type)
        times[row] += in_layout(estimate, blocks, node) / 1e6
    return times


def measured(path, feeds):
    times = Counter()
    for op, seconds in OrtSession.profile(Openable(path), feeds, RUNS, threads=1).items():
        times[ROWS.get(op, op)] += seconds * 1e3
    return times


def show(path, guesses, truths):
    print(f"{path.name:<32}{'estimated':>12}{'measured':>12}{'ratio':>8}")
    largest = guesses | truths
    shown = [op for op, time in largest.most_common() if time > largest.total() * LEAST_SHARE]
    rows = [(op, guesses[op], truths[op]) for op in shown]
    for name, guess, truth in [*rows, ("all", guesses.total(), truths.total())]:
        ratio = f"{guess / truth:.2f}" if guess and truth else ""
        print(f"  {name:<30}{guess:>9.2f} ms{truth:>9.2f} ms{ratio:>8}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs="+", type=Path, metavar="MODEL INPUTS.npz")
    files = parser.parse_args().files
    if len(files) % 2:
        parser.error("each model needs a file of inputs after it")
    for path, inputs in zip(files[::2], files[1::2], strict=True):
        feeds = dict(np.load(inputs))
        show(path, estimated(path, feeds), measured(path, feeds))


if __name__ == "__main__":
    main()
