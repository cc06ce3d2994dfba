import pytest

from graphopt.precision.half.retrying import Widening
from graphopt.verification import Verification

RIGHT = Verification("verified")


def off_by(error, *rings):
    return Verification("verified", output_error=error, to_widen=tuple(map(tuple, rings)))


@pytest.mark.parametrize(("last", "kept"), [(RIGHT, "bc"), (off_by(0.03, "a"), "abc")])
def test_a_try_that_did_not_help_is_taken_back_if_the_result_stays_right(last, kept):
    widening = Widening()
    for verdict, names in [
        (off_by(0.04, "a", "b", "c", "d"), "a"),
        (off_by(0.04, "b", "c", "d"), "abc"),
        (RIGHT, "bc"),
    ]:
        assert widening.widen_first_fault(verdict)
        assert widening.kept == set(names)
    assert widening.widen_first_fault(last) == (last is not RIGHT)
    assert widening.kept == set(kept)
    assert not widening.widen_first_fault(RIGHT)


def test_it_gives_up():
    widening = Widening()
    again = [widening.widen_first_fault(off_by(0.5, name)) for name in "abcdefgh"]
    assert again == [True] * 7 + [False]
