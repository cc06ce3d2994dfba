import pytest

from graphopt.runtimes.stopwatch import Median
from graphopt.tuning.referee import is_gain


@pytest.mark.parametrize(
    ("measured", "if_expected", "if_not"),
    [
        (Median(1.05, 1.02, 1.08), True, True),
        (Median(1.02, 0.99, 1.05), True, False),
        (Median(1.0, 0.97, 1.03), False, False),
        (Median(0.9, 0.88, 0.92), False, False),
    ],
)
def test_the_estimate_settles_only_a_gain_within_the_noise(measured, if_expected, if_not):
    assert [is_gain(measured, True), is_gain(measured, False)] == [if_expected, if_not]
