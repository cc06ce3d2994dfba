"""Programs that Paddle saved, with what it computed. recorder/record.py makes them."""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tests.harness import session

RECORDINGS = Path(__file__).with_name("recordings")
TOLERANCE = 1e-4


class Case(NamedTuple):
    recording: str  # the name of its set of cases, then the major version
    major: int
    key: str
    text: str

    def __str__(self):
        return f"{self.major}: {self.text}"


def all_cases():
    for file in sorted(RECORDINGS.glob("*.json")):
        index = json.loads(file.read_text())
        major = int(index["paddle"][0])
        yield from (Case(file.stem, major, key, text) for key, text in index["cases"].items())


def runs(folder):
    """For each run: the inputs by name, the results by place, and the state after it."""
    for file in sorted(folder.glob("run_*.npz")):
        parts = {"in": {}, "out": {}, "state": {}}
        with np.load(file) as arrays:
            for key, array in arrays.items():
                kind, name = key.split("/", 1)
                parts[kind][name] = array
        yield parts["in"], parts["out"], parts["state"]


def assert_computes_as_paddle(model, recorded):
    runner, state = session(model), {}
    names = [output.name for output in runner.get_outputs()]
    results = [name for name in names if not name.endswith((".next", ".lod0", ".lod1"))]
    needed = {value.name for value in runner.get_inputs()}
    for inputs, outputs, new_state in recorded:
        feeds = {name: array for name, array in inputs.items() if name in needed}
        got = dict(zip(names, runner.run(names, feeds | state), strict=True))
        state = {name.removesuffix(".next"): got[name] for name in names if name.endswith(".next")}
        wanted = {f"{name}.next": array for name, array in new_state.items()}
        for key, array in outputs.items():
            place, dot, level = key.partition(".")
            wanted[results[int(place)] + dot + level] = array
        # Offsets that Paddle doesn't give would be wrong too.
        assert {name for name in names if ".lod" in name} == {n for n in wanted if ".lod" in n}
        for name, array in wanted.items():
            np.testing.assert_allclose(
                got[name], array, TOLERANCE, TOLERANCE / 5, err_msg=name, strict=True
            )


def find_case(major, start):
    """The first that starts with this text."""
    return next(c for c in all_cases() if c.major == major and c.text.startswith(start))
