"""Every output is guarded, each as the kind of thing that it is, and a stream as a stream."""

import numpy as np
import pytest

from graphopt import GraphoptError, optimize
from graphopt.analysis.outputs import caches
from graphopt.precision import goal
from graphopt.runtimes import Refused
from tests.harness import loaded, ops, parse, run, sketch

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.standard_normal(shape, np.float32)


def narrowed(model, sets, **options):
    done = optimize(model, **{"dtype": "int8", "inputs": sets, "verify": False} | options)
    return done.model, done.report.details["quantization"]


def error(want, got):
    return np.linalg.norm(got - want) / np.linalg.norm(want - want.mean(0))


@pytest.mark.parametrize(
    ("shape", "width", "body", "kind", "measures"),
    [
        ("N", 4, "y = Identity(a)", "class scores or measurements", "r2 top1"),
        ("N", 4, "y = Softmax(a)", "class scores", "r2 top1"),
        ("N", 4, "y = Softplus(a)", "measurements", "r2"),
        ("N", 96, "y = LpNormalization(a)", "embeddings", "r2 cosine"),
        ("N", 20, "y = Sigmoid(a)", "chances", "overlap r2"),
        ("1,N", 20, "y = Sigmoid(a)", "a mask", "overlap r2"),
        ("1,N", 30, "b = Add(a, blank) y = Softmax(b)", "text by CTC", "characters"),
        ("1,N", 2048, "y = Identity(a)", "scores of tokens", "kl"),
        ("N", 20, "y = ArgMax<axis = 1>(a)", "labels", "labels"),
        ("N", 20, "y, at = TopK(a, five)", "chosen rows", "rows"),
    ],
)
def test_the_default_reads_the_kind_of_an_output(shape, width, body, kind, measures):
    weights = {
        "w": normal(64, width),
        "blank": np.eye(30, dtype="f")[0] * 16,
        "five": np.int64([5]),
    }
    model = sketch(f"float[{shape},64] x", f"a = MatMul(x, w) {body}", **weights)
    sets = [{"x": normal(*[1] * shape.count(","), 32, 64)} for _ in range(8)]
    floors = narrowed(model, sets)[1]["floors"]
    assert {floor["kind"] for floor in floors} == {kind}
    assert [floor["measure"] for floor in floors] == measures.split()


def two_heads():
    """The second reads features of which two are a thousand times the others."""
    units = np.float32([1000] * 2 + [1] * 62)
    weights = {"v": normal(256, 256), "w": normal(64, 256) / units[:, None]}
    body = "first = MatMul(t, v) y = MatMul(x, w)"
    model = sketch("float[N,256] t, float[N,64] x", body, "first, y", **weights)
    return model, [{"t": normal(32, 256), "x": normal(32, 64) * units} for _ in range(9)]


@pytest.mark.parametrize("keep", [None, "cosine:0.999"])
def test_an_output_that_no_floor_names_is_not_ruined(keep):
    model, sets = two_heads()
    result, told = narrowed(model, sets[:8], keep=keep)
    assert error(run(model, sets[8])["y"], run(result, sets[8])["y"]) < 0.1
    assert {floor["output"] for floor in told["floors"]} == {"first", "y"}
    assert result.ByteSize() < 0.5 * model.ByteSize()


def test_each_floor_holds_for_the_output_that_it_names():
    model, sets = two_heads()
    _, told = narrowed(model, sets, keep=["y=cosine:0.9", "first=cosine:0.9999999"])
    assert {each["name"]: each["form"] == "float" for each in told["layers"]} == {
        "first": True,
        "y": False,
    }


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--keep z=cosine:0.9", "no output 'z'"),
        ("--keep r2:0.9 --keep top1:0.9 --keep-output y", "goes with a single --keep"),
        ("--keep r2:0.9 --keep-output y --keep-output first", "--keep-output once"),
        ("--state z=x", "no output 'z'"),
        ("--state y=z", "no input 'z'"),
        ("--state y=x", "the model rejects 1.npz"),
    ],
)
def test_no_floor_or_state_is_dropped_in_silence(command, save, flags, cause):
    model, sets = two_heads()
    for index in range(2):
        np.savez(f"{index}.npz", **sets[index])
    line = f"--dtype int8 --inputs 0.npz --inputs 1.npz --no-verify {flags}"
    assert cause in command("optimize", save(model), *line.split(), expect=2).err


def test_the_summary_gives_the_flags_that_state_the_default(command, save):
    model, sets = two_heads()
    np.savez("0.npz", **sets[0])
    told = command("optimize", save(model), "--dtype", "int8", "--inputs", "0.npz", "--no-verify")
    assert "or embeddings, as with --keep y=r2:0.99 --keep y=cosine:0.995" in told.out
    assert "too few inputs (1)" in told.err and "8 would do" in told.err


def test_noise_is_not_taken_for_lost_quality():
    body = "a = MatMul(x, w) n = RandomNormalLike(a) b = Add(a, n) y = Softplus(b)"
    model = sketch("float[N,64] x", body, w=normal(64, 64) / 8)
    result, told = narrowed(model, [{"x": normal(32, 64)} for _ in range(8)])
    assert result.ByteSize() < 0.5 * model.ByteSize() and told["quality"] > 0.99
    assert not any(
        node.attribute for node in result.graph.node if node.op_type.startswith("Random")
    )


def memory():
    """One call's error is tiny, but the state adds up those of hundreds."""
    text = """g (float[1,64] x, float[1,64] before) => (float[1,64] y, float[1,64] after) {
      kept = MatMul(before, turn)  after = Add(kept, x)  y = MatMul(after, w)
    }"""
    return parse(text, turn=np.float32(np.linalg.qr(normal(64, 64))[0]), w=normal(64, 64))


def stream(model, sounds):
    state = np.zeros((1, 64), np.float32)
    for x in sounds:
        got = run(model, {"x": x, "before": state})
        yield {"x": x, "before": state}, got["y"]
        state = got["after"]


@pytest.mark.parametrize("has_states", [True, False])
def test_a_candidate_gets_its_own_state_back(has_states):
    model, sounds = memory(), normal(120, 1, 64)
    sets, want = zip(*stream(model, sounds), strict=True)
    given = sets if has_states else [{"x": x} for x in sounds]
    result, told = narrowed(model, list(given), keep="cosine:0.9997", state={"after": "before"})
    got = [y for _, y in stream(result, sounds)]
    assert told["fed_back"] == 119 and error(np.array(want), np.array(got)) < 0.025
    assert result.ByteSize() < 0.75 * model.ByteSize()
    loose, told = narrowed(model, list(given), keep="r2:0.5", state={"after": "before"})
    drift = error(np.array(want), np.array([y for _, y in stream(loose, sounds)]))
    assert 1 - told["quality"] > drift**2 / 3
    if has_states:
        call_by_call = narrowed(model, list(sets), keep="cosine:0.9997")[0]  # misses that floor
        assert error(np.array(want), np.array([y for _, y in stream(call_by_call, sounds)])) > 0.025


@pytest.mark.parametrize(("reads", "found"), [("present", {"present": "past"}), ("new", {})])
def test_a_cache_is_what_the_model_extends_and_reads(reads, found):
    rewriter, _ = loaded(f"""g (float[1,2,P,4] past, float[1,2,S,4] new)
    => (float[1,2,T,4] y, float[1,2,U,4] present) {{
      present = Concat<axis = 2>(past, new)  y = Softmax({reads})
    }}""")
    assert caches(rewriter.model.graph) == found


def test_a_trial_that_does_not_run_is_no_lost_quality(monkeypatch):
    tried = goal.Goal.overshoots

    def refusing(self, candidate):
        if any(node.op == "MatMulInteger" for node in candidate.walk()):
            raise Refused("no such kernel")
        return tried(self, candidate)

    monkeypatch.setattr(goal.Goal, "overshoots", refusing)
    model = sketch("float[N,256] x", "y = MatMul(x, w)", w=normal(256, 256))
    sets = [{"x": normal(64, 256)} for _ in range(8)]
    done = optimize(model, dtype="int8", inputs=sets, keep="cosine:0.9", verify=False)
    (layer,) = done.report.details["quantization"]["layers"]
    assert "MatMul" in ops(done.model) and "did not run" in layer["why"]
    assert "no such kernel" in done.report.warnings[-1]


def test_without_time_the_safest_narrow_model_is_written_or_none():
    model = sketch("float[N,256] x", "y = MatMul(x, w)", w=normal(256, 256))
    sets = [{"x": normal(64, 256)} for _ in range(8)]
    result, told = narrowed(model, sets, keep="cosine:0.99", time_limit=0)
    assert result.ByteSize() < 0.3 * model.ByteSize() and "time ran out" in told["layers"][0]["why"]
    with pytest.raises(GraphoptError, match="the time ran out before a narrow model kept"):
        narrowed(model, sets, keep="cosine:0.9999999", time_limit=0)
