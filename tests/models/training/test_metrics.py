import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dejascan.models.training import metrics


@given(st.lists(st.booleans(), min_size=1).filter(any))
def test_average_precision_by_its_definition(ranked):
    expected = np.mean([np.mean(ranked[: n + 1]) for n, hit in enumerate(ranked) if hit])
    assert metrics.average_precision(-np.arange(len(ranked)), np.array(ranked)) == pytest.approx(
        expected
    )


def test_intervals():
    assert metrics.wilson_interval(54, 54) == pytest.approx(
        (0.934, 1), abs=0.001
    )  # as HAPPEN gives
    scores = np.tanh(np.random.default_rng(0).normal(0, 0.05, 2000))
    _, low, high = metrics.tail_chance(scores, np.tanh(0.2), "normal")
    assert low < 3.2e-5 < high < metrics.tail_chance(scores, np.tanh(0.2), "exponential")[0]
