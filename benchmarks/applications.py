"""The benchmark of whole applications: recorded, optimized, and run on unseen inputs."""

import shlex
import subprocess
import sys
import time
from difflib import SequenceMatcher
from pathlib import Path

NAMES = ("rapidocr", "search")
FLOOR = "words:0.98"
_RECORDED, _JUDGED, _UNSEEN = range(3)
_RUNS = 3
_GRAPHOPT = sys.executable, "-m", "graphopt"


def prepare(name):
    _run(*_program(name, _UNSEEN))


def measure(name, folder):
    judge = "--judge", shlex.join(_program(name, _JUDGED)), "--keep", FLOOR
    modes = {
        "--tune": ("--tune",),
        "--dtype int8": ("--dtype", "int8"),
        f"--dtype int8 --judge ... --keep {FLOOR}": ("--dtype", "int8", *judge),
    }
    _run(*_GRAPHOPT, "record", folder / "seen", "--", *_program(name, _RECORDED))
    figures, unseen = {}, _program(name, _UNSEEN)
    for number, (mode, flags) in enumerate(modes.items()):
        fast, start = folder / f"fast{number}", time.monotonic()
        _run(*_GRAPHOPT, "optimize", folder / "seen", "-o", fast, "--target", "onnxruntime", *flags)
        took = time.monotonic() - start
        pairs = [
            (_run(*unseen), _run(*_GRAPHOPT, "run", fast, "--", *unseen)) for _ in range(_RUNS)
        ]
        before, after = (min(map(_seconds, runs)) for runs in zip(*pairs, strict=True))
        kept = _same_words(*(each.stdout.split() for each in pairs[0]))
        figures[mode] = {"speedup": before / after, "quality": kept, "seconds": took}
        print(f"  {mode}: {before / after:.2f}x, {kept:.3f}, {took:.0f} s", flush=True)
    return {"modes": figures}


def _program(name, part):
    return [sys.executable, str(Path(__file__).with_name("programs.py")), name, str(part)]


def _run(*command):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, check=True)


def _seconds(done):
    return float(done.stderr.split()[-1])


def _same_words(want, got):
    blocks = SequenceMatcher(None, want, got, autojunk=False).get_matching_blocks()
    return sum(block.size for block in blocks) / max(len(want), len(got))
