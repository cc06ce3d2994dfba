"""Input files are read as they were meant, or refused by name."""

import numpy as np
import pytest

from graphopt.data.given import given_sets
from graphopt.errors import GraphoptError
from graphopt.options import Options
from graphopt.sources import read_model
from tests.harness import parse

MODEL = read_model(parse("g (float[N,3,H,W] x) => (float[N,3,H,W] y) { y = Relu(x) }"))
PIXELS = np.random.default_rng(0).integers(0, 256, (4, 1, 3, 8, 8), np.uint8)
BYTES = {"input_types": {"x": "uint8"}}


def scaled(mean, std):
    return {"input_means": {"x": mean}, "input_stds": {"x": std}}


def read(arrays, **options):
    sets = given_sets(MODEL, Options(inputs=[{"x": array} for array in arrays], **options))
    return np.array([each.feeds["x"] for each in sets])


@pytest.mark.parametrize("types", [BYTES, {}], ids=["bytes", "floats"])
@pytest.mark.parametrize(("mean", "std"), [(120, 58), (127.5, 127.5), (0, 255), (104, 1)])
def test_pixels_are_known_in_any_type(types, mean, std):
    normalized = np.float32((PIXELS.astype(float) - mean) / std)
    resized = np.float32(PIXELS * 0.999)
    for given in (PIXELS, np.int64(PIXELS), np.float32(PIXELS), resized, normalized):
        found = read(given, **types, **scaled(mean, std))
        np.testing.assert_allclose(found, normalized, atol=0.51 / std)


@pytest.mark.parametrize(("mean", "std"), [(0.5, 0.5), (0.485, 0.229)])
def test_pixels_between_0_and_1(mean, std):
    raw = np.float32(PIXELS / 255)
    normalized = (raw - np.float32(mean)) / np.float32(std)
    for given in (raw, normalized):
        np.testing.assert_allclose(read(given, **scaled(mean, std)), normalized, atol=1e-5)


def test_one_bright_picture_does_not_make_normalized_ones_raw():
    normalized = np.float32(PIXELS / 127.5 - 1)
    normalized[0] = abs(normalized[0])
    np.testing.assert_allclose(read(normalized, **scaled(0.5, 0.5)), normalized, atol=1e-5)


def test_a_quiet_sound_stays_normalized():
    sound = np.float32(np.random.default_rng(0).normal(0, 0.01, (2, 1, 3, 8, 8)))
    found = read(sound, input_types={"x": "int16"}, input_stds={"x": 32768})
    np.testing.assert_allclose(found, sound, atol=2e-5)


@pytest.mark.parametrize("arrays", [PIXELS / 255, PIXELS - 128.0], ids=["fractions", "negative"])
def test_what_the_raw_type_cannot_hold_is_refused(arrays):
    with pytest.raises(GraphoptError, match=r"given set 1: .* raw uint8 data can't stand for"):
        read(arrays, **BYTES)


def test_a_bad_file_is_named(command, save, tmp_path):
    text = "g (float[N,64] x) => (float[N,64] y) { y = Relu(x) }"
    (tmp_path / "clips").mkdir()
    for index in range(12):
        np.savez(f"clips/clip_{index}.npz", x=np.ones((64,) if index == 4 else (1, 64), "f"))
    for flags in ([], ["--dtype", "int8"]):
        assert (
            "clip_4.npz"
            in command("optimize", save(text), "--inputs", "clips", *flags, expect=2).err
        )
