"""Bad feeds, a damaged folder and a damaged manifest are clear errors, never zeros."""

import json
import shutil

import numpy as np
import onnx
import pytest

from graphopt import GraphoptError, TableSession
from tests.serving.models import TABLE, dense_of, lookup


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


@pytest.fixture
def dense(tmp_path, store):
    return dense_of(lookup(), tmp_path, store)


@pytest.mark.parametrize(
    ("names", "feeds", "cause"),
    [
        (None, {"i": np.int64([0, 50])}, "id 50 is out of range for the table 'w', which has 50"),
        (None, {"i": np.int64([-51])}, "id -51 is out of range"),
        (None, {"i": np.float32([1])}, "must be integers"),
        (None, {"i": np.int32([1])}, "onnxruntime failed"),
        (None, {"i": np.int64([[1]])}, "onnxruntime failed"),
        (None, {}, "no value for the input 'i'"),
        (None, {"i": np.int64([1]), "w.rows": TABLE}, "no input 'w.rows'"),
        (["z"], {"i": np.int64([1])}, "no output 'z'"),
    ],
)
def test_a_bad_call(dense, store, names, feeds, cause):
    with pytest.raises(GraphoptError, match=cause):
        TableSession(dense, store).run(names, feeds)


def rewrite_json(text, **changes):
    return json.dumps(json.loads(text) | changes)


@pytest.mark.parametrize(
    ("suffix", "damage", "cause"),
    [
        ("npy", lambda path: shutil.rmtree(path.parent), "no such folder"),
        ("npy", lambda path: path.unlink(), "can't be read"),
        ("npy", lambda path: path.write_bytes(b""), "can't be read"),
        ("npy", lambda path: path.write_bytes(path.read_bytes()[:400]), "can't be read"),
        ("npy", lambda path: np.save(path, TABLE[:25]), "another type or shape"),
        ("npy", lambda path: np.save(path, TABLE * 0), "other rows"),
        ("json", lambda path: path.unlink(), "half filled"),
        ("json", lambda path: path.write_text("{"), "header of the table 'w' is damaged"),
        ("json", lambda p: p.write_text(rewrite_json(p.read_text(), version=2)), "has version 2"),
    ],
)
def test_a_damaged_folder(dense, store, suffix, damage, cause):
    damage(*store.glob(f"*.{suffix}"))
    with pytest.raises(GraphoptError, match=cause):
        TableSession(dense, store)


def test_a_folder_from_another_model(dense, tmp_path):
    mine = dense.rename(tmp_path / "mine.onnx")
    other = TABLE.copy()
    other[1, 1] += 1
    dense_of(lookup(w=other), tmp_path, tmp_path / "other")
    with pytest.raises(GraphoptError, match="from another model"):
        TableSession(mine, tmp_path / "other")


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"version": 2}, "has version 2; upgrade"),
        ({"version": "1"}, "damaged"),
        ({"version": 0}, "damaged"),
        ({"tables": []}, "damaged"),
        ({"tables": [{"name": "w"}]}, "damaged"),
        ({"ports": [{}]}, "damaged"),
        ({"outputs": ["z"]}, "lost inputs or outputs"),
    ],
)
def test_a_damaged_manifest(dense, store, changes, cause):
    model = onnx.load(dense)
    (entry,) = model.metadata_props
    entry.value = rewrite_json(entry.value, **changes)
    onnx.save(model, dense)
    with pytest.raises(GraphoptError, match=f"dense.onnx: .*{cause}"):
        TableSession(dense, store)


@pytest.mark.usefixtures("dense")
def test_a_whole_model(store, tmp_path):
    with pytest.raises(GraphoptError, match="not written by `graphopt tables split`"):
        TableSession(tmp_path / "whole.onnx", store)
