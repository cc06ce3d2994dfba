"""A small application: for each query, it finds the nearest of many notes with encoder.onnx.

    python search.py [SEED]

The seed makes up the notes, and the queries, which are notes with some of their words changed.
"""

import sys
import time
from pathlib import Path

import numpy as np
import onnxruntime as ort

NOTES, QUERIES, BATCH = 1600, 200, 16
WORDS, SHORTEST, LONGEST = 200, 24, 96


def embed(texts):
    """One unit vector for each text: the mean over its words."""
    ids = np.zeros((len(texts), max(map(len, texts))), np.int64)
    for row, text in enumerate(texts):
        ids[row, : len(text)] = text
    mask = (ids > 0).astype(np.int64)
    (hidden,) = session.run(None, {"input_ids": ids, "attention_mask": mask})
    sums = np.einsum("bt,btw->bw", mask.astype(np.float32), hidden)
    return sums / np.linalg.norm(sums, axis=-1, keepdims=True)


def reworded(note):
    return np.where(random.random(len(note)) < 0.1, random.integers(1, WORDS, len(note)), note)


random = np.random.default_rng(int(sys.argv[1]) if sys.argv[1:] else 0)
notes = [random.integers(1, WORDS, random.integers(SHORTEST, LONGEST)) for _ in range(NOTES)]
queries = [reworded(notes[each]) for each in random.choice(NOTES, QUERIES)]

options = ort.SessionOptions()
options.intra_op_num_threads = 1
model = Path(__file__).with_name("encoder.onnx")
session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])

start = time.perf_counter()
index = np.concatenate([embed(notes[first : first + BATCH]) for first in range(0, NOTES, BATCH)])
print(*(f"note-{(index @ embed([query])[0]).argmax()}" for query in queries))
print(f"searched in {time.perf_counter() - start:.2f} s", file=sys.stderr)
