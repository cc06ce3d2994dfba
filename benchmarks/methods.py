"""Prints what each method of the quantizer gains: the error without it, over the error with it.

    python methods.py [--bits 4] MODEL SETS/ [MODEL SETS/ ...]

Every other input set calibrates, and the rest measure. There is no search. Each layer takes its
fastest integer kernel, in the variant with the least predicted error.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import onnx

import graphopt
from graphopt.analysis.sizes import sizes_given, usual_sizes
from graphopt.analysis.time import Estimate
from graphopt.io.packing import pack
from graphopt.ir.rewriter import Rewriter
from graphopt.ir.rules import names_of
from graphopt.measure.probes import ProbedSession
from graphopt.options import Options
from graphopt.passes.save_work import TIMED_RULES
from graphopt.precision import kernels, kinds
from graphopt.precision.layer import Calibration, Offer
from graphopt.precision.layers import convolutions, product_errors, products
from graphopt.precision.methods import equalization, filters, grids, ranges, rounding, smoothing
from graphopt.precision.spellings import matrices, qlinear
from graphopt.precision.store import Store
from graphopt.runtimes import Mode, Openable, OrtSession
from graphopt.sources import read_model
from graphopt.targets import speeds_of, target_for

MOST_SETS = 16  # to calibrate on, and again to measure on
TARGET = target_for(Options(target="onnxruntime"))
KINDS = kinds.Kinds("int8")


def uncentred(*arguments):
    return [each for each in smoothing.preparations(*arguments) if each.centre is None]


def unpaired(given, input_scales, _):
    return filters.for_integers(given, input_scales, knows_pairs=False)


# What leaves each method out: an owner, a name in it, and the value to give that.
OF_PRODUCTS = {
    "GPTQ": (matrices, "error_feedback", lambda rows: None),
    "Smoothing": (smoothing, "_gains", lambda data, weights: np.ones_like(data)),
    "Rotation": (products, "block_for", lambda inputs, outputs: 0),
    "Centring": (products, "preparations", uncentred),
    "Clipped ranges of products": (product_errors, "_SHRINKS", (1,)),
    "Pairs of products": (kernels, "UNSATURATED_PAIRS", rounding.UNSATURATED),
}
OF_CONVOLUTIONS = {
    "Equalization": (ranges.Ranges, "_equalizer", lambda self, family: None),
    "Less equalization for unlike sets": (equalization, "_steadiness", lambda seen: 1),
    "Clipped ranges of images": (grids, "_SHARES", np.ones(1)),
    "Peaks beside the sampled pixels": (grids, "_PIXELS_AT_A_PEAK", 0),
    "SQuant": (filters, "_MOST_COMPENSATED", 0),
    "Bias correction of convolutions": (qlinear, "corrected_bias", lambda given, *_: given.bias),
    "Pairs of filters": (qlinear, "for_integers", unpaired),
}


class Subject:
    """A model, optimized in float and calibrated once."""

    def __init__(self, path, sets, bits, folder):
        self.path, self.bits, self.measuring = folder / "float.onnx", bits, sets[1::2][:MOST_SETS]
        skip = [*names_of(TIMED_RULES), *convolutions.RULES_FOR_FLOAT_ONLY]
        result = graphopt.optimize(path, target=TARGET.name, skip=skip, verify=False).model
        last = next(n for n in result.graph.node if result.graph.output[0].name in n.output)
        if last.op_type in ("Softmax", "Sigmoid"):  # after which a few close calls would decide
            last.op_type = "Identity"
            del last.attribute[:]
        onnx.save(result, self.path)
        self.model, self.store = self.copy().model, Store(folder)
        self.wanted = self.answers(Openable(self.path))
        self.calibrate(sets[::2][:MOST_SETS])
        inputs, shapes = self.model.graph.inputs, {k: v.shape for k, v in sets[0].items()}
        self.estimate = Estimate(
            speeds_of(TARGET), {**usual_sizes(inputs), **sizes_given(inputs, shapes)}
        )

    def copy(self):
        rewriter = Rewriter(read_model(self.path), target=TARGET)
        rewriter.refresh()
        return rewriter

    def calibrate(self, sets):
        probes = [probe for layer in KINDS.find_layers(self.model) for probe in layer.probes()]
        session = ProbedSession(pack(self.model), probes, Mode.DEPLOYED)
        for feeds in sets:
            for probe, digests in session.observe(feeds, 1 / len(sets)).items():
                self.store.note(probe, digests)

    def answers(self, openable):
        session, name = OrtSession(openable, Mode.DEPLOYED, 1), self.model.graph.outputs[0].name
        return [session.run(feeds, names=[name])[name] for feeds in self.measuring]

    def calibration(self):
        self.store._made.clear()  # what was rounded with other methods
        return Calibration(self.bits, self.model.opset, TARGET, [self.estimate], self.store)

    def offers(self, kind):
        calibration = self.calibration()
        return [self.chosen(layer.study(calibration).offers) for layer in kind.find(self.model)]

    def chosen(self, offers):
        integers = [each for each in offers if not each.keeps_kernel]
        if self.bits == 4:
            integers = [each for each in integers if each.label.startswith("4-bit")]
        if not integers or len(integers[0].errors) > 1:  # only a search can weigh a tied table
            return offers[0]
        kernel = min(integers, key=lambda each: each.nanoseconds).label.partition(",")[0]
        variants = [each for each in integers if each.label.startswith(kernel)]
        return min(variants, key=lambda each: sum(each.errors))

    def error(self, offers):
        rewriter = self.copy()
        stacks = [Offer("float", None, (), 0)] * len(kinds.STACKS.find(rewriter.model))
        KINDS.apply(rewriter, offers + stacks, self.calibration())
        got = self.answers(pack(rewriter.model).openable)
        return np.mean(list(map(relative_error, self.wanted, got)))


def relative_error(wanted, got):
    """A shift of a whole vector doesn't count, since it changes no choice among scores."""
    return np.sqrt((got - wanted).var(-1).mean() / (wanted.var(-1).mean() + 1e-12))


def show(subject, only):
    of_products, of_convolutions = map(subject.offers, (kinds.PRODUCTS, kinds.CONVOLUTIONS))
    error = subject.error(of_products + of_convolutions)
    print(f"  {'Error with all methods':<36}{error:8.4f}", flush=True)
    for methods, offers in ((OF_PRODUCTS, of_products), (OF_CONVOLUTIONS, of_convolutions)):
        for name, change in methods.items():
            if all(each.form is None for each in offers) or not any(each in name for each in only):
                continue
            with patch.object(*change):
                anew = subject.offers(kinds.PRODUCTS) if methods is OF_PRODUCTS else of_products
                ratio = subject.error(anew + of_convolutions) / error
            print(f"  {name:<36}{ratio:8.2f}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("paths", nargs="+", type=Path, metavar="MODEL SETS/")
    parser.add_argument("--bits", type=int, choices=(4, 8), default=8)
    parser.add_argument("--only", action="append", help="the methods with this in their name")
    given = parser.parse_args()
    if len(given.paths) % 2:
        parser.error("each model needs a folder of input sets after it")
    for path, sets in zip(given.paths[::2], given.paths[1::2], strict=True):
        print(path.name, flush=True)
        with TemporaryDirectory() as folder:
            feeds = [dict(np.load(each)) for each in sorted(sets.glob("*.npz"))]
            show(Subject(path, feeds, given.bits, Path(folder)), given.only or [""])


if __name__ == "__main__":
    main()
