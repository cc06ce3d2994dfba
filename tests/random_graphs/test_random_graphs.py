"""A seeded share of the random graphs. RANDOM_GRAPHS=20000 asks for that many new ones instead."""

import os

import onnx
import pytest
from hypothesis import HealthCheck, assume, given, note, seed, settings, strategies

from tests.random_graphs.generator import random_model
from tests.random_graphs.judge import check_model
from tests.random_graphs.tabular import random_pipeline

SHARES = 8
WANTED = int(os.environ.get("RANDOM_GRAPHS", 0))


@pytest.mark.parametrize(
    ("share", "make"), [*((share, random_model) for share in range(SHARES)), (0, random_pipeline)]
)
def test_results_are_valid_equivalent_and_final(share, make):
    @seed(None if WANTED else share)
    @settings(
        max_examples=(WANTED or 360) // SHARES,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    # The first kind shrinks to a smallest case; the second spreads further.
    @given(strategies.randoms(use_true_random=False) | strategies.randoms(use_true_random=True))
    def check(rng):
        model, feeds, options, apart = make(rng)
        note(f"{onnx.printer.to_text(model)}\n{options}, weights apart: {apart}")
        assume(check_model(model, feeds, options, apart))

    check()
