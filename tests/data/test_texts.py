import json
import sys

import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

from graphopt.data.texts import text_sets
from graphopt.errors import GraphoptError
from graphopt.io import read_onnx
from tests.harness import parse

IDS, MASK = "int64[B,T] input_ids", "int32[B,T] attention_mask"
WORDS = {word: number for number, word in enumerate(["?", "a", "b", "é", "pad"])}


@pytest.fixture
def sets(tmp_path):
    """For a model in a folder below its tokenizer."""
    tokenizer = Tokenizer(models.WordLevel(WORDS, "?"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.enable_padding(pad_id=WORDS["pad"], length=9)
    tokenizer.save(str(tmp_path / "tokenizer.json"))

    def make(inputs, text="a b\né", encoding="utf-8", **settings):
        (tmp_path / "config.json").write_text(json.dumps(settings))
        (tmp_path / "texts.txt").write_bytes(text.encode(encoding))
        model = read_onnx(parse(f"g ({inputs}) => (float y) {{ y = Constant<value_float=1.0>() }}"))
        return text_sets(tmp_path / "onnx" / "m.onnx", model.graph.inputs, tmp_path / "texts.txt")

    return make


def ids(sets):
    return [each.feeds["input_ids"].tolist() for each in sets]


def test_single_texts_and_a_padded_batch_from_notepad(sets):
    made = sets(f"{IDS}, {MASK}", "a b\r\n\r\né\r\n", "utf-8-sig")
    assert ids(made) == [[[1, 2]], [[3]], [[1, 2], [3, 4]]]
    assert [each.label for each in made] == ["texts.txt:1", "texts.txt:3", "texts.txt:1,3"]
    mask = made[-1].feeds["attention_mask"]
    assert (mask.tolist(), mask.dtype) == ([[1, 1], [1, 0]], "int32")


def test_no_text_is_in_two_groups(sets):
    lines = ["a " * length + ending for ending in ("", "x", "y") for length in range(1, 20)]
    groups = {}
    for each in sets(f"{IDS}, {MASK}", "\n".join(lines * 2)):
        for row, mask in zip(each.feeds["input_ids"], each.feeds["attention_mask"], strict=True):
            assert groups.setdefault(tuple(row[mask == 1]), each.group) == each.group
    assert len(groups) == 38 and len(set(groups.values())) == 10


@pytest.mark.parametrize(
    ("inputs", "settings", "want"),
    [
        (IDS, {}, [[[1, 2]], [[3]]]),
        (IDS, {"n_positions": 1}, [[[1]], [[3]]]),
        (f"int64[1,3] input_ids, {MASK}", {}, [[[1, 2, 4]], [[3, 4, 4]]]),
        (f"int64[3,T] input_ids, {MASK}", {}, [[[1, 2], [3, 4], [1, 2]]]),
    ],
)
def test_what_the_model_takes(sets, inputs, settings, want):
    assert ids(sets(inputs, **settings)) == want


def test_a_decoder_gets_positions_and_an_empty_cache(sets):
    more = "int64[B,T] position_ids, float16[B,3,P,8] past_key, bool[1] use_cache_branch"
    feeds = sets(f"{IDS}, {MASK}, {more}", "a b a\na b", padding_side="left")[-1].feeds
    assert feeds["position_ids"].tolist() == [[0, 1, 2], [0, 0, 1]]
    assert (feeds["past_key"].shape, feeds["past_key"].dtype) == ((2, 3, 0, 8), "float16")
    assert feeds["use_cache_branch"].tolist() == [False]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([f"{IDS}, float[B,3] pixels"], "can't fill the input 'pixels'"),
        ([f"{IDS}, float[B,H,P,D] past_key"], "shape of an empty cache"),
        (["int64[T] input_ids"], r"not \[batch, tokens\]"),
        ([MASK], "no input named 'input_ids'"),
        ([IDS, " \n"], "no text"),
        ([IDS, "a", "utf-16"], "not UTF-8"),
    ],
)
def test_what_cannot_be_filled(sets, arguments, cause):
    with pytest.raises(GraphoptError, match=cause):
        sets(*arguments)


def test_without_a_tokenizer(sets, tmp_path, monkeypatch):
    (tmp_path / "tokenizer.json").write_text("{")
    with pytest.raises(GraphoptError, match=r"tokenizer\.json can't be read"):
        sets(IDS)
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    with pytest.raises(GraphoptError, match=r"graphopt\[text\]"):
        sets(IDS)
    (tmp_path / "tokenizer.json").unlink()
    with pytest.raises(GraphoptError, match="beside or above"):
        sets(IDS)
