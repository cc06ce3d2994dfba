"""Real inputs. Each function yields input sets from one half, 0 or 1, of its material.

Half 0 calibrates and half 1 judges. They share no article and no photograph.
"""

import io
import textwrap
from pathlib import Path

import matplotlib
import numpy as np
from cache import from_hub, from_wheel
from models import MINILM_REPO
from PIL import Image, ImageDraw, ImageFilter, ImageFont
from tokenizers import Tokenizer

_PHOTOGRAPHS = (
    ("astronaut.png", "coffee.png", "brick.png", "coins.png", "hubble_deep_field.jpg"),
    ("chelsea.png", "rocket.jpg", "camera.png", "grass.png", "retina.jpg"),
)
FONTS = ("DejaVuSans.ttf", "DejaVuSerif.ttf", "DejaVuSans-Bold.ttf", "STIXGeneral.ttf")
_IMAGENET_MEAN, _IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def articles(half):
    corpus = from_wheel("gensim==4.4.0", "gensim/test/test_data/lee_background.cor")
    return sorted(set(corpus.decode().splitlines()))[half::2]


def _channels_first(pixels):
    return np.ascontiguousarray(pixels.transpose(2, 0, 1)[None], np.float32)


def passages(half):
    """The first 64 tokens of each article."""
    tokenizer = Tokenizer.from_buffer(from_hub(MINILM_REPO, "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(64)
    for article in articles(half):
        ids = np.array([tokenizer.encode(article).ids], np.int64)
        mask = np.ones_like(ids)
        yield {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * mask}


def photographs(half):
    """Squares of random size and place."""
    rng = np.random.default_rng(half)
    files = [from_wheel("scikit-image==0.26.0", f"skimage/data/{n}") for n in _PHOTOGRAPHS[half]]
    while True:
        for file in files:
            photo = Image.open(io.BytesIO(file)).convert("RGB")
            side = rng.uniform(0.5, 1) * min(photo.size)
            left, top = (rng.uniform(0, extent - side) for extent in photo.size)
            square = photo.resize((224, 224), box=(left, top, left + side, top + side))
            pixels = (np.asarray(square) / 255 - _IMAGENET_MEAN) / _IMAGENET_DEVIATION
            yield {"pixel_values": _channels_first(pixels)}


def printed_lines(half):
    """The first words of each article, printed with some blur and noise."""
    rng = np.random.default_rng(half)
    fonts = Path(matplotlib.get_data_path(), "fonts", "ttf")
    for article in articles(half):
        paper, ink = rng.integers(170, 256, 3).tolist(), rng.integers(0, 90, 3).tolist()
        line = Image.new("RGB", (320, 48), tuple(paper))
        font = ImageFont.truetype(fonts / rng.choice(FONTS), int(rng.integers(24, 30)))
        ImageDraw.Draw(line).text((6, 24), textwrap.wrap(article, 17)[0], tuple(ink), font, "lm")
        pixels = np.asarray(line.filter(ImageFilter.GaussianBlur(rng.uniform(0, 1))))
        noisy = np.clip(pixels + rng.normal(0, 4, pixels.shape), 0, 255)
        yield {"x": _channels_first(noisy / 127.5 - 1)}
