"""Turns the runs that the hook has kept of one model into .npz files and links of state."""

import io
import os
import zipfile
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from graphopt.apps.hook.reservoir import Reservoir, records
from graphopt.apps.hook.states import fingerprint, is_distinctive

_STEADY = 0.9  # the share of a stream's steps at which a link must hold


class Call(NamedTuple):
    time: float
    file: Path
    checksum: int
    inputs: dict[str, Any]  # fingerprints
    outputs: dict[str, Any]


def write_sample(kept: Path, folder: Path) -> tuple[dict[str, str], list[list[Call]]]:
    """Gives the links of state, and the runs in the order in which they began."""
    runs, distinctive = [], set()
    for number, stored in enumerate(Reservoir(str(kept)).prune()):
        run: list[Call] = []
        for time, copies, outputs in chain.from_iterable(islice(records(stored.path), 1, None)):
            feeds = {name: _array(*copy) for name, *copy in copies}
            numbers = {name: array for name, array in feeds.items() if array.dtype.kind in "biuf"}
            if len(run) == 1:
                distinctive |= {name for name, array in numbers.items() if is_distinctive(array)}
            file, content = folder / f"{number:03}-{len(run):03}.npz", _npz(feeds)
            file.write_bytes(content)
            inputs = {name: fingerprint(array) for name, array in numbers.items()}
            run.append(Call(time, file, zlib.crc32(content), inputs, outputs))
        os.remove(stored.path)
        runs.append(run)
    state = _links(runs, distinctive)
    pieces = [piece for run in runs for piece in _unbroken(run, state)]
    return state, sorted(pieces, key=lambda run: run[0].time)


def _array(dtype: str, shape: tuple[int, ...], content: bytes) -> Any:
    return np.ndarray(shape, dtype, content)


def _npz(feeds: dict[str, Any]) -> bytes:
    """numpy.savez would take an input named `file` for its own argument."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, array in feeds.items():
            with archive.open(f"{name}.npy", "w") as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
    return buffer.getvalue()


def _links(runs: list[list[Call]], distinctive: set[str]) -> dict[str, str]:
    steps = [step for run in runs for step in pairwise(run)]
    held: Counter[tuple[str, str]] = Counter()
    values = defaultdict(set)
    for before, after in steps:
        for fed, value in after.inputs.items():
            for output in (name for name, given in before.outputs.items() if given == value):
                held[output, fed] += 1
                values[output, fed].add(value)
    state: dict[str, str] = {}
    for (output, fed), count in held.most_common():
        is_no_chance = fed in distinctive or len(values[output, fed]) > 1
        is_free = output not in state and fed not in state.values()
        if count >= _STEADY * len(steps) and is_no_chance and is_free:
            state[output] = fed
    return state


def _unbroken(run: list[Call], state: dict[str, str]) -> Iterator[list[Call]]:
    """Cuts a run wherever the application did not feed all of the state back."""
    piece = run[:1]
    for before, after in pairwise(run):
        if not state or any(
            output not in before.outputs or before.outputs[output] != after.inputs.get(fed)
            for output, fed in state.items()
        ):
            yield piece
            piece = []
        piece.append(after)
    if piece:
        yield piece
