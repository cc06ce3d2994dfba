"""Whatever the bytes, the command succeeds or names a cause."""

import random
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness import sketch

ROOT = Path(__file__).parents[2]
MUTANTS = 250
# In a process of its own, under a cap on time and memory.
DRIVER = """
import resource, sys
from pathlib import Path
import graphopt
resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
for path in sorted(Path(sys.argv[1]).iterdir()):
    try:
        graphopt.optimize(path, verify=False)
        print("fine")
    except graphopt.GraphoptError as error:
        print(ascii(str(error)))
"""
BODY = """s = Shape(x) n = Gather(s, [0]) t = Concat<axis=0>(n, [-1]) a = Reshape(x, t)
    b = MatMul(a, w) d = Mul(b, 2.0) y = If(c) <
        then_branch = t () => (float[N,?] p) { p = Softmax<axis=1>(d) },
        else_branch = e () => (float[N,?] q) { q = Transpose<perm=[1,0]>(d) }>"""


def mutated(data, places, rng):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        at = rng.choice(places)
        data[at : at + rng.choice([1, 1, 1, 1, 0, 9])] = rng.choice(
            [bytes([rng.randrange(256)]), bytes([rng.randrange(8)]), b"", b"\xff" * 9 + b"\x01"]
        )
    return data


@pytest.mark.parametrize("width", [2, 2048], ids=["parsed", "scanned"])
def test_mutated_models(tmp_path, width):
    model = sketch("float[N,2,2] x, bool c", BODY, w=(4, width))
    data, weight = model.SerializeToString(), model.graph.initializer[0].raw_data
    start, rng = data.index(weight), random.Random(width)
    places = [*range(start), *range(start + len(weight), len(data))]
    for index in range(MUTANTS):
        (tmp_path / f"{index}.onnx").write_bytes(mutated(data, places, rng))
    command = [sys.executable, "-c", DRIVER, tmp_path]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=300)
    outcomes = done.stdout.splitlines()
    assert (len(outcomes), done.stderr) == (MUTANTS, "")
    assert 0 < outcomes.count("fine") < MUTANTS
    assert not [each for each in outcomes if "this is a bug" in each or "memory" in each]
