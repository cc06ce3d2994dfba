import math
import random
import shlex
import sys
from pathlib import Path

import pytest

from graphopt.apps.judge import CandidateFailed, CandidateTimedOut, Judge
from graphopt.apps.manifests import model_digest
from graphopt.apps.words import share_kept
from graphopt.errors import GraphoptError
from tests.apps.programs import program, scaler

MODEL = Path("m.onnx")


def judge_of(command, measure="words", **keywords):
    return Judge(command, measure, {model_digest(MODEL): MODEL}, **keywords)


def python(code, *arguments):
    return shlex.join([sys.executable, "-S", "-c", code, *arguments])


def candidate(path):
    return {model_digest(MODEL): path}


def test_words_with_each_candidate_in_place(here):
    body = "y = answer(opened()); print('a b c', y); sys.exit('too large' if y > 5 else 0)"
    judge = judge_of(shlex.join(program(body, "judge me.py")))
    assert judge.quality(candidate(scaler(here / "same.onnx", 2.25))) == 1
    assert judge.quality(candidate(scaler(here / "other.onnx", 3))) == 0.75
    assert judge.runs == 3
    with pytest.raises(CandidateFailed, match="exit code 1: too large"):
        judge.quality(candidate(scaler(here / "fatal.onnx", 9)))


def test_a_score_from_the_candidates_path(here):
    MODEL.write_text("2000 rows, top-1 accuracy: 9.5e-1.")
    judge = judge_of(python("import sys; print(open(sys.argv[1][2:]).read())", "m={}"), "score")
    path = here / "a $b; c.onnx"
    for text, score in ("loss -0.5 (f1)", -0.5), ("3 rows: nan", -math.inf), ("1 info", 1):
        path.write_text(text)
        assert (judge.baseline, judge.quality(candidate(path))) == (0.95, score)
    path.write_text("no idea")
    with pytest.raises(CandidateFailed, match="no number"):
        judge.quality(candidate(path))


def test_a_judge_with_a_path_can_open_the_original_beside_it(here):
    app = program("print(answer(opened()) / answer(opened(sys.argv[1])))")
    judge = judge_of(shlex.join(app) + " {}", "score")
    assert judge.quality(candidate(scaler(here / "c.onnx", 4))) == 0.5


@pytest.mark.parametrize(
    ("command", "measure", "cause"),
    [
        (python("raise SystemExit('no labels')"), "score", "fails on the original.*no labels"),
        (python("print(1)"), "score", "never opens.*write {}"),
        (python("print('fine')", "{}"), "score", "no number"),
        (python("print('nan')", "{}"), "score", "a score of nan"),
        (python("", "{}"), "words", "no words"),
        ("no-such-judge", "words", "can't start"),
        ("judge 'open", "words", "no closing quotation"),
        (" ", "words", "empty"),
    ],
    ids=range(8),
)
def test_a_judge_of_no_use(here, command, measure, cause):
    with pytest.raises(GraphoptError, match=cause):
        judge_of(command, measure)


def test_it_vouches_only_for_models_that_it_runs(here):
    idle = scaler(here / "idle.onnx", 3)
    originals = {model_digest(path): path for path in (MODEL, idle)}
    app = program("opened('idle.onnx'); print(answer(opened()))")
    judge = Judge(shlex.join(app), "words", originals)
    assert judge.sees == {model_digest(MODEL)}
    with pytest.raises(GraphoptError, match=r"never opens and runs .*idle"):
        judge.quality(originals)


def test_other_words_each_time(here):
    judge = judge_of(python("import os; print('a', os.urandom(8).hex())", "{}"))
    with pytest.raises(GraphoptError, match="other words each time"):
        judge.quality(candidate(MODEL))


def test_a_candidate_that_hangs(here):
    code = "import sys, time; time.sleep(99 * ('slow' in sys.argv[1])); print(1)"
    judge = judge_of(python(code, "{}"), "score", time_limit=1.5)
    with pytest.raises(CandidateTimedOut, match=r"more than 1\.5 s"):
        judge.quality(candidate(here / "slow.onnx"))


def test_words_against_the_plain_table():
    rng = random.Random(0)
    for _ in range(200):
        a, b = (rng.choices("abc", k=rng.randrange(1, 12)) for _ in range(2))
        row = [0] * (len(b) + 1)
        for word in a:
            above = row.copy()
            for j, other in enumerate(b):
                row[j + 1] = above[j] + 1 if word == other else max(row[j], above[j + 1])
        assert share_kept(a, b) == row[-1] / max(len(a), len(b))


@pytest.mark.parametrize("vocabulary", [1, 2, 5000])
def test_long_outputs(vocabulary):
    want = random.Random(0).choices([str(word) for word in range(vocabulary)], k=60_000)
    got = [word if place % 100 else "wrong" for place, word in enumerate(want)][3000:]
    assert share_kept(want, got) == pytest.approx(0.95 * 0.99, abs=0.001)
