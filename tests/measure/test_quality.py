"""The measures, and what they make of many sets."""

import numpy as np
import pytest

from graphopt import GraphoptError
from graphopt.data.splitting import alike, signature, split
from graphopt.measure.quality.arrays import Padding, as_array
from graphopt.measure.quality.judging import Quality, Tally, pooled, sets_needed
from graphopt.measure.quality.keep import parse_keep, parse_keeps
from graphopt.measure.quality.measures import MEASURES
from tests.harness import loaded

RNG = np.random.default_rng(0)


def judge(floor, pairs, groups=None):
    tally = Tally(parse_keep(floor), len(pairs))
    for index, pair in enumerate(pairs):
        tally.add([pair], groups[index] if groups else index)
    return tally.quality()


def fitted(name, answers):
    return MEASURES[name].fit(MEASURES[name], lambda: answers).score


@pytest.mark.parametrize(
    ("name", "want", "got", "score"),
    [
        ("cosine", [[1, 0], [0, 0], [0, 0], [3, 4]], [[0, 2], [0, 0], [1, 0], [6, 8]], 0.5),
        ("correlation", [1, 2, 3], [13, 12, 11], -1),
        ("correlation", [2, 2], [2, 2], 1),
        ("top1", [[0, 1], [1, 0]], [[0, 9], [0, 9]], 0.5),
        (
            "ctc",
            np.eye(3)[[[1, 1, 0, 2], [1, 0, 1, 0]]],
            np.eye(3)[[[0, 1, 2, 2], [1, 1, 1, 0]]],
            0.5,
        ),
        ("overlap", [0.4, 0.4, 0, 0], [0.9, 0.2, 0.4, 0], 1 / 3),
        ("overlap", [0, 0], [0, 0], 1),
        (
            "characters",
            np.eye(4)[[[1, 0, 2, 0, 3, 3, 1]]],
            np.eye(4)[[[1, 0, 0, 0, 3, 1, 1]]],
            0.75,
        ),
        ("labels", [1, 2, 3, 4], [1, 2, 0, 4], 0.75),
        ("labels", [1, 2, 3, 4], [1, 3, 4], 0.75),
        ("kl", [[2, 2]], [[np.log(3), 0]], 1 - np.log(4 / 3) / 2),
        ("cosine", [[1, 0, -1e4]], [[0, 1, -1e4]], 0),
        ("correlation", [1, 2, 3, -np.inf], [3, 2, 1, -np.inf], -1),
    ],
)
def test_measures(name, want, got, score):
    assert MEASURES[name].score(np.float32(want), np.float32(got)) == pytest.approx(score)


def test_a_near_miss_lowers_what_is_expected_although_no_choice_changed():
    want = np.float32([[2, 3]])
    found = judge("top1:0.98", [(want, want + np.float32([0.3, -0.3]))] * 8)
    assert found.measured == 1 and found.expected < 0.98


def test_the_calibrated_half_counts_as_if_it_were_as_harmed_as_the_other():
    found = pooled(Quality(0.9, 0.9, 0, harm=4), Quality(1, 0.95, 0, harm=1))
    assert (found.measured, found.expected) == pytest.approx((0.95, 0.9))


def test_single_scores_are_correlated_across_sets_and_nan_has_no_quality():
    pairs = [(np.float32([[n]]), np.float32([[-n]])) for n in range(8)]
    assert judge("correlation:0.9", pairs).measured == pytest.approx(-1)
    spoiled = np.float32([1, 0]), np.float32([np.nan, 0])
    assert judge("top1:0.9", [spoiled]).measured == -np.inf


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("cosine", "MEASURE:FLOOR"),
        ("cos:0.9", "no measure 'cos'"),
        ("top1:98", "at most 1"),
        ("kl:0", "ceiling of kl must be above 0"),
        ("top1:nan", "no number"),
        ("absent.py:f:0.9", "absent.py: No such file"),
    ],
)
def test_a_bad_floor_is_refused(text, cause):
    with pytest.raises(GraphoptError, match=cause):
        parse_keep(text)


@pytest.mark.parametrize(
    ("given", "parsed"),
    [
        ("out:0=top1:0.9", [("out:0", "top1:0.9")]),
        (["a=kl:0.05", ("cosine", 0.9)], [("a", "kl:0.05"), (None, "cosine:0.9")]),
        (["cosine", 0.9], [(None, "cosine:0.9")]),
        ({"a": ["r2:0.9", "top1:0.8"]}, [("a", "r2:0.9"), ("a", "top1:0.8")]),
    ],
)
def test_floors_name_their_outputs(given, parsed):
    assert [(keep.output, str(keep)) for keep in parse_keeps(given)] == parsed


@pytest.mark.parametrize("axis", [1, 2])
def test_r2_sees_one_score_beside_boxes_in_pixels(axis):
    want = RNG.uniform(0, 640, (4, 1, 300, 20)).astype("f")
    want[..., -1] = RNG.uniform(0, 1, (4, 1, 300))
    got = want.copy()
    got[..., -1] = RNG.uniform(0, 1, (4, 1, 300))
    want, got = (np.moveaxis(each, -1, axis + 1) for each in (want, got))
    assert MEASURES["cosine"].score(want[0].ravel(), got[0].ravel()) > 0.9999
    assert fitted("r2", want)(want[0], got[0]) < 0.85


def test_r2_gives_no_weight_to_a_mean_a_constant_or_a_mask():
    want = RNG.standard_normal((8, 32, 4)).astype("f") + np.float32([130, 80, 0, 0])
    want[..., 2], want[:, ::2, 3] = 7, -1e4
    got = want + np.float32([0.5, 0.5, 3, 0.5])
    assert fitted("r2", want)(want[0], got[0]) == pytest.approx(0.79, abs=0.05)


def test_rows_are_matched_wherever_they_stand():
    want = [RNG.uniform(0, 100, (count, 5)).astype("f") for count in (10, 12)]
    rows = fitted("rows", want)
    assert rows(want[0], want[0][::-1] + 0.5) == 1
    assert rows(want[0], want[0][2:]) == 0.8
    assert rows(want[0], want[0] + 10) == 0


def test_the_blank_may_be_the_last_class():
    want, got = np.eye(3)[[[2, 0, 2, 2, 1, 2]]], np.eye(3)[[[2, 2, 2, 2, 1, 2]]]
    assert fitted("characters", [want])(want, got) == 0.5


def test_one_ruined_row_shows_behind_a_good_mean():
    want = RNG.standard_normal((100, 64)).astype("f")
    got = want.copy()
    got[7] += RNG.standard_normal(64)
    found = judge("cosine:0.99", [(want, got)])
    assert found.measured > 0.99 and found.ruin > 1
    assert judge("cosine:0.99", [(want, want + 0.1 * want[::-1])]).ruin < 1


def test_sets_that_are_alike_leave_more_doubt():
    want = RNG.standard_normal((1, 64)).astype("f")
    pairs = [(want, want + size * want[:, ::-1]) for size in [0.1] * 8 + [0.2] * 8]
    apart, crops = judge("cosine:0.9", pairs), judge("cosine:0.9", pairs, [0] * 8 + [1] * 8)
    assert apart.measured == crops.measured and crops.doubt > 3 * apart.doubt > 0


def test_crops_of_one_picture_stay_on_one_side():
    pictures = RNG.standard_normal((6, 100))
    answers = [pictures[index % 6] + 0.3 * RNG.standard_normal(100) for index in range(30)]
    calibrating, unseen, _ = split(alike([*map(signature, answers)]), 64)
    assert len(calibrating) == len(unseen) == 15
    assert {index % 6 for index in calibrating}.isdisjoint(index % 6 for index in unseen)
    assert alike([*map(signature, pictures)]) == list(range(6))


def test_how_many_sets_would_do():
    assert sets_needed(parse_keep("top1:0.98"), 1) == 100
    assert sets_needed(parse_keep("top1:0.98"), 64) == sets_needed(parse_keep("cosine:0.9"), 1) == 8


@pytest.mark.parametrize(
    "mask", [np.int64([[1, 1, 1], [0, 1, 1]]), np.bool_([[0, 0, 0], [1, 0, 0]])]
)
def test_padding_is_left_out(mask):
    kind = "bool" if mask.dtype == bool else "int64"
    rewriter, _ = loaded(f"""g (int64[B,S] types, {kind}[B,S] m) => (float[B,S,4] y, {kind}[B,S] n)
    <float[2,4] table = {{1, 2, 3, 4, 5, 6, 7, 8}}> {{
      y = Gather(table, types) n = Identity(m) }}""")
    feeds, output = {"types": np.zeros((2, 3), np.int64), "m": mask}, np.arange(24).reshape(2, 3, 4)
    pieces = Padding(rewriter.model.graph.inputs, [feeds]).pieces(feeds, output)
    assert [piece.tolist() for (piece,) in pieces] == [output[:1].tolist(), output[1:, 1:].tolist()]


def test_dictionaries_become_rows():
    assert as_array([{"b": 0.25, "a": 0.75}, {"a": 1, "b": 0}]).tolist() == [[0.75, 0.25], [1, 0]]
