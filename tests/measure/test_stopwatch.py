from graphopt.measure.stopwatch import reported_speedup
from graphopt.tuning.bench import _within


def test_the_speedup_is_the_ratio_of_the_times_beside_it():
    before, after = [4, 4, 4, 8, 8, 8, 4], [2, 2, 4, 4, 4, 4, 4]  # most pairs are 2 to 1
    assert reported_speedup(before, after) == (1, 1, 2)


def test_operators_take_no_more_than_the_latency():
    assert _within(2, {"Add": 8, "Mul": 2}) == {"Add": 1.6, "Mul": 0.4}
    assert _within(20, {"Add": 8, "Mul": 2}) == {"Add": 8, "Mul": 2}
