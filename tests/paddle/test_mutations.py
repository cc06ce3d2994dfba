"""Damaged Paddle programs and parameter records."""

import os
import random
import re
import shutil

import pytest

from tests.mutants import assert_each_ends_well, mutated
from tests.paddle.recorded import find_case

MUTANTS = int(os.environ.get("PADDLE_MUTANTS", "100"))
WORDS = [b"0", b"1", b"-1", b"7", b"99999999999", b"1e99", b"null", b"true", b"[]", b"{}", b'"x"']


def with_other_word(text, rng):
    """Most changes of a byte would only break the syntax of JSON."""
    found = rng.choice(list(re.finditer(rb'(?<=[:\[,])(-?[\d.]+|true|false|"[\w.]+"(?!:))', text)))
    return text[: found.start()] + rng.choice(WORDS) + text[found.end() :]


@pytest.mark.parametrize(
    ("major", "case", "file"),
    [
        (1, "dynamic_rnn(", "__model__"),
        (1, "train(L.conv2d(", "__model__"),
        (1, "if_else(", "__model__"),
        (2, "evaluated(nn.MultiHeadAttention", "model.pdmodel"),
        (2, "evaluated(nn.MultiHeadAttention", "model.pdiparams"),
        (3, "evaluated(nn.RNN(", "model.json"),
    ],
)
def test_mutated_programs(major, case, file, folder_of, tmp_path):
    source, rng = folder_of(find_case(major, case)), random.Random(major)
    data = (source / file).read_bytes()
    for index in range(MUTANTS):
        folder = shutil.copytree(source, tmp_path / str(index))
        if file.endswith(".json"):
            (folder / file).write_bytes(with_other_word(data, rng))
        else:
            (folder / file).write_bytes(mutated(data, range(len(data)), rng))
    assert_each_ends_well(tmp_path)
