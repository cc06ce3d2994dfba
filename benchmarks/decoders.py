"""Measures folders for onnxruntime-genai against their export, and draws KL against size.

python decoders.py EXPORT LABEL=FOLDER...        measures; the first folder sets the speed
python decoders.py                               draws what decoders.json holds

A .gguf file may stand for a folder. It runs in llama.cpp, through llama-cpp-python.
"""

import argparse
import json
from pathlib import Path

import charts
import numpy as np

from graphopt.data.chat import chat_template
from graphopt.data.decoder import decoder_of
from graphopt.data.model_settings import settings_in
from graphopt.data.texts import Tokenizer
from graphopt.measure.generating import Loop, continuation
from graphopt.measure.quality.measures import divergence
from graphopt.runtimes import Genai, Openable
from graphopt.sources import read_model

HERE = Path(__file__).resolve().parent
RESULTS, CHART = HERE / "decoders.json", HERE.parent / "docs" / "kl_against_size.svg"
ANSWER = 32  # tokens
QUESTIONS = (
    "Why is the sky blue?",
    "Write a short letter to my landlord about a broken heater.",
    "How do I boil an egg?",
    "Write a Python function that reverses a list.",
    "What is the difference between a virus and a bacterium?",
    "Tell me a story about a lighthouse.",
    "A train goes 120 km in two hours. How fast is it?",
    "Give me three tips for a job interview.",
    "Who were the Vikings?",
    "Make this more polite: send me the report now.",
    "What should I see on a weekend in Rome?",
    "How does a bank earn money?",
)


class Llama:
    """It keeps its defaults, but runs on one thread like the others."""

    def __init__(self, file):
        import llama_cpp

        self.model = llama_cpp.Llama(str(file), n_threads=1, n_threads_batch=1, verbose=False)
        self.logits = llama_cpp.llama_get_logits_ith

    def start(self, length):
        self.model.reset()

    def append(self, tokens):
        self.model.eval(tokens)
        last = self.logits(self.model.ctx, -1)
        return np.ctypeslib.as_array(last, (self.model.n_vocab(),)).copy()


def answers_of(export):
    """The float model's likeliest answers to prompts that no result has seen."""
    template = chat_template(export, settings_in(export))
    lines = dict(enumerate(map(template or str, QUESTIONS)))
    prompts = Tokenizer(export / "tokenizer.json", None).encode(lines, template is None)
    loop = Loop(Openable(export / "model.onnx"), decoder_of(read_model(export / "model.onnx")))
    return [continuation(loop, each.ids, ANSWER) for each in prompts.values()]


def measure(export, folders):
    """The models take turns at each prompt, so that the machine's load slows them alike."""
    answers = answers_of(export)
    models = {label: (Genai if path.is_dir() else Llama)(path) for label, path in folders.items()}
    runs = {label: [] for label in models}
    for want in answers:
        for label, model in models.items():
            got = continuation(model, want.prompt, ANSWER, want.tokens)
            seconds = got.seconds[0], np.median(got.seconds[1:])
            runs[label].append((divergence(want.logits, got.logits), *seconds))
    first, rows = np.array(next(iter(runs.values()))), {}
    for label, figures in runs.items():
        _, prompt, token = np.median(first / figures, 0).round(2).tolist()
        files = folders[label].glob("*.onnx*") if folders[label].is_dir() else [folders[label]]
        size = sum(file.stat().st_size for file in files)
        kl = round(float(np.mean(figures, 0)[0]), 4)
        rows[label] = {"bytes": size, "kl": kl, "prompt": prompt, "token": token}
    return {"format_version": 1, "model": export.name, "results": rows}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("export", nargs="?", type=Path)
    parser.add_argument("folders", nargs="*", metavar="LABEL=FOLDER")
    arguments = parser.parse_args()
    if arguments.folders:
        pairs = (each.rpartition("=") for each in arguments.folders)
        results = measure(arguments.export, {label: Path(path) for label, _, path in pairs})
        RESULTS.write_text(json.dumps(results, indent=1) + "\n")
    charts.draw_divergence(CHART, json.loads(RESULTS.read_text()))


if __name__ == "__main__":
    main()
