"""Damaged copies of valid files. Whatever the bytes, graphopt succeeds or names a cause."""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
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


def mutated(data, places, rng):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        at = rng.choice(places)
        data[at : at + rng.choice([1, 1, 1, 1, 0, 9])] = rng.choice(
            [bytes([rng.randrange(256)]), bytes([rng.randrange(8)]), b"", b"\xff" * 9 + b"\x01"]
        )
    return data


def assert_each_ends_well(folder):
    command = [sys.executable, "-c", DRIVER, folder]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=300)
    outcomes, count = done.stdout.splitlines(), len(list(folder.iterdir()))
    assert (len(outcomes), done.stderr) == (count, "")
    assert 0 < outcomes.count("fine") < count
    assert not [each for each in outcomes if "this is a bug" in each or "memory" in each]
