"""The applications of the benchmark: python programs.py NAME PART

Part 0 of the inputs is recorded, 1 judges, and 2 stays unseen. Each prints its results, and on
stderr the processor time that its work took.
"""

import sys
import textwrap
import time
from pathlib import Path

import matplotlib
import numpy as np
import onnxruntime
from cache import from_hub
from models import MINILM_REPO, MODELS
from PIL import Image, ImageDraw, ImageFont
from samples import FONTS, articles
from tokenizers import Tokenizer

PAGES, LINES, BATCH = 8, 5, 8


def rapidocr(texts):
    """Reads printed pages with RapidOCR's three models."""
    from rapidocr_onnxruntime import RapidOCR

    engine = RapidOCR(det_limit_side_len=256, intra_op_num_threads=1, inter_op_num_threads=1)
    fonts = Path(matplotlib.get_data_path(), "fonts", "ttf")
    pages = []
    for number, text in enumerate(texts[:PAGES]):
        page = Image.new("RGB", (576, 256), (240, 236, 228))
        font = ImageFont.truetype(fonts / FONTS[number % len(FONTS)], 22)
        for row, line in enumerate(textwrap.wrap(text, 36)[:LINES]):
            ImageDraw.Draw(page).text((12, 12 + 48 * row), line.replace(" ", "  "), "#222", font)
        pages.append(np.asarray(page))
    return lambda: [line for page in pages for _, line, _ in engine(page)[0] or ()]


def search(texts):
    """Finds the nearest sentence for each of the others, with MiniLM."""
    tokenizer = Tokenizer.from_buffer(from_hub(MINILM_REPO, "tokenizer.json"))
    tokenizer.enable_padding()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(MODELS["minilm"].fetch(), options)
    sentences = [sentence for text in texts for sentence in text.split(". ")[:3]]

    def embed(batch):
        encoded = tokenizer.encode_batch(batch)
        ids = np.array([each.ids for each in encoded], np.int64)
        mask = np.array([each.attention_mask for each in encoded], np.int64)
        feeds = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
        sums = np.einsum("bt,btw->bw", mask, session.run(None, feeds)[0])
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)

    def work():
        starts = range(0, len(sentences), BATCH)
        vectors = np.concatenate([embed(sentences[start : start + BATCH]) for start in starts])
        return (vectors @ vectors.T - 2 * np.eye(len(vectors))).argmax(1).tolist()

    return work


if __name__ == "__main__":
    name, part = sys.argv[1], int(sys.argv[2])
    work = {"rapidocr": rapidocr, "search": search}[name]((articles(0) + articles(1))[part::3])
    start = time.process_time()
    results = work()
    print(time.process_time() - start, file=sys.stderr)
    print(*results, sep="\n")
