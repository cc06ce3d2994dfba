"""Seeded inputs for the models. `size` is 0 for the set that is timed, and 1 for a second one."""

import numpy as np

_WORDS = (1000, 20000)  # ids of ordinary words in each of the vocabularies


def words(rng, size, names=("input_ids", "attention_mask")):
    batch, length = [(1, 64), (3, 11)][size]
    mask = np.ones((batch, length), np.int64)
    mask[1:, -3:] = 0
    ids = rng.integers(*_WORDS, mask.shape)
    given = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
    return {name: given[name] for name in names}


def sentence_pairs(rng, size):
    return words(rng, size, ("input_ids", "attention_mask", "token_type_ids"))


def decoder_step(rng, size, layers=6, heads=12, width=64):
    batch, past, new = [(1, 255, 1), (2, 24, 3)][size]
    feeds = {
        "input_ids": rng.integers(*_WORDS, (batch, new)),
        "attention_mask": np.ones((batch, past + new), np.int64),
        "position_ids": np.tile(np.arange(past, past + new), (batch, 1)),
    }
    for layer in range(layers):
        for part in ("key", "value"):
            cached = rng.standard_normal((batch, heads, past, width), np.float32)
            feeds[f"past.{layer}.{part}"] = cached
    return feeds


def pictures(name, *shapes):
    """Lines of dark strokes on a light ground: a detector of text finds nothing in noise."""

    def make(rng, size):
        batch, height, width = shapes[size]
        ink = rng.random((batch, 1, height // 4, width // 4)) < 0.45
        ink = ink.repeat(4, axis=2).repeat(4, axis=3)
        ink &= (np.arange(height) % 48 // 12 % 3 > 0)[:, None]
        noise = rng.normal(0, 0.05, (batch, 3, height, width))
        return {name: (np.where(ink, -0.8, 0.8) + noise).astype(np.float32)}

    return make


def _tones(rng, batch, samples):
    phases = rng.uniform(0.03, 0.3, (batch, 4, 1)) * np.arange(samples)
    return (0.1 * np.sin(phases).sum(1) + rng.normal(0, 0.01, (batch, samples))).astype(np.float32)


def music(rng, size):
    return {"serving_default_input_2:0": _tones(rng, 1 + size, 43844)[..., None]}


def speech(rng, size):
    batch, samples, rate = [(1, 576, 16000), (2, 288, 8000)][size]
    state = np.zeros((2, batch, 128), np.float32)
    return {"input": _tones(rng, batch, samples), "state": state, "sr": np.array(rate)}


def phonemes(rng, size):
    """As Piper takes them: between its start and end marks, with a blank after each."""
    ids = np.zeros([31, 15][size], np.int64)
    ids[::2] = [1, *rng.integers(14, 39, len(ids) // 2 - 1), 2]
    without_noise = np.array([0, 1, 0], np.float32)
    return {"input": ids[None], "input_lengths": np.array([len(ids)]), "scales": without_noise}


def styled_phonemes(rng, size):
    ids = np.pad(rng.integers(43, 69, [4, 9][size]), 1)
    style = rng.normal(0, 0.1, (1, 256)).astype(np.float32)
    return {"input_ids": ids[None], "style": style, "speed": np.array([1.5], np.float32)}
