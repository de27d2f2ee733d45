"""The significance test, on seeded simulated runs whose score has a standard deviation of 1."""

import asyncio
import random
from statistics import fmean

import pytest
from scipy.stats import ttest_ind

from wad_magic.evaluation import significance

RUN_COUNT = 300
TURN_COUNT = 50
IMPROVED_TURN = 25


async def simulate_run(rng, gain):
    """Return the selected best turn, and the amount by which its score exceeds the true one.

    The true score is `gain` at `IMPROVED_TURN`, and 0 at every other turn.
    """
    best_measurement = None
    best_turn = None
    overestimate = None
    for turn in range(TURN_COUNT + 1):
        true_score = gain if turn == IMPROVED_TURN else 0

        async def measure_score(true_score=true_score):
            return (rng.gauss(true_score, 1),)

        measurement, standing = await significance.classify_score(
            await measure_score(), best_measurement, measure_score, repeats=None, checks_worse=False
        )
        if standing in ("best", "unconfirmed"):
            best_measurement = measurement
            best_turn = turn
            overestimate = fmean(measurement.values) - true_score
    return best_turn, overestimate


async def simulate_runs(gain):
    rng = random.Random(1)
    return [await simulate_run(rng, gain) for _ in range(RUN_COUNT)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("gain", "expected_turn", "min_accuracy"), [(0, 0, 0.9), (3, IMPROVED_TURN, 0.95)]
)
def test_real_gain_is_detected_and_noise_is_rejected(gain, expected_turn, min_accuracy):
    results = asyncio.run(simulate_runs(gain))
    accuracy = fmean(turn == expected_turn for turn, _ in results)
    mean_overestimate = fmean(overestimate for _, overestimate in results)
    print(f"gain {gain}: right in {accuracy:.1%}, inflated by {mean_overestimate:.2f}")
    assert accuracy >= min_accuracy
    assert mean_overestimate <= 0.3


def test_p_value_agrees_with_scipy():
    rng = random.Random(2)
    for sample_size in range(2, 12):
        higher = tuple(rng.gauss(1, 1) for _ in range(sample_size))
        lower = tuple(rng.gauss(0, 1) for _ in range(3))
        p_value = significance.compute_p_value(
            significance.Measurement(higher), significance.Measurement(lower)
        )
        assert p_value == pytest.approx(ttest_ind(higher, lower, alternative="greater").pvalue)
