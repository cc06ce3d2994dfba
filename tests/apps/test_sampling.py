from itertools import pairwise

import numpy as np

from tests.apps.programs import feeds_of, recorded, values, write

MIB = 2**20


def size(model):
    return sum(file.stat().st_size for run in model.runs for file in run)


def test_the_sample_covers_the_whole_run_and_its_rare_calls(here):
    write("g (float[N,4] x, bool[1] flag) => (float[N,4] y) { y = Neg(x) }", "m.onnx")
    body = """
        session, buffer = opened(), x(0)
        for call in range(8000):
            buffer[:] = call
            given = x(call, 3) if call == 5000 else buffer
            session.run(None, {"x": given, "flag": np.array([call == 6000])})
    """
    model = recorded(here, body)["m.onnx"]
    calls = values(model)
    assert model.calls == 8000 and 64 <= len(calls) == len(model.runs) <= 128
    assert {5000, 6000} < set(calls) and calls == sorted(set(calls))
    assert np.histogram(calls, 4, (0, 8000))[0].min() >= 4


def test_a_recurrent_state_is_kept_in_runs(here):
    text = """g (float[1,4] x, float[1,4] h, float[1,4] zeros) => (float[1,4] y, float[1,4] next)
        { y = Mul(x, zeros) next = Add(h, x) }"""
    write(text, "m.onnx")
    body = """
        session, states = opened(), [x(0), x(0)]
        for call in range(6000):
            turn = call % 2  # two streams share the session
            feeds = {"x": x([0.37, -0.61][turn]), "h": states[turn], "zeros": x(0)}
            states[turn][:] = session.run(None, feeds)[1]
    """
    model = recorded(here, body)["m.onnx"]
    assert model.state == {"next": "h"}
    assert 4 <= sum(len(run) > 90 for run in model.runs) <= len(model.runs) <= 20
    for before, after in pairwise(feeds_of(max(model.runs, key=len))):
        assert np.array_equal(before["h"] + before["x"], after["h"])


def test_a_growing_cache_fills_no_disk(here):
    text = """g (float[1,W] x, float[T,W] past, float[S,4] memory, bool[1] cached)
        => (float[S,4] first_memory, float[U,W] present)
        { first_memory = Sin(memory) present = Concat<axis=0>(past, x) }"""
    write(text, "m.onnx")
    body = """
        session, random = opened(), np.random.default_rng(0)
        for sentence in range(20):
            past, memory = np.zeros((0, 2**14), "f"), x(random.random())
            for step in range(24):
                feeds = {"past": past, "memory": memory, "cached": np.array([step > 0])}
                first, past = session.run(None, {"x": random.random((1, 2**14), "f"), **feeds})
                memory = memory if step else first
    """
    model = recorded(here, body)["m.onnx"]
    assert model.state == {"present": "past"}
    assert size(model) < 150 * MIB and max(map(len, model.runs)) <= 17
    lengths = [[len(np.load(file)["past"]) for file in run] for run in model.runs]
    assert all(run == list(range(run[0], run[0] + len(run))) for run in lengths)
    assert any(run[0] == 0 for run in lengths) and max(map(len, lengths)) >= 8


def test_strings_and_empty_arrays_under_any_name(here):
    write("g (string[N] file, float[M] x) => (string[N] y) { y = Identity(file) }", "m.onnx")
    body = "opened().run(None, {'file': np.array(['a', 'bü'], object), 'x': np.zeros(0, 'f')})"
    ((feeds,),) = map(feeds_of, recorded(here, body)["m.onnx"].runs)
    assert feeds["file"].tolist() == ["a", "bü"] and feeds["x"].shape == (0,)
