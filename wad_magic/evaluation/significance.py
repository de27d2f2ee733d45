"""Testing whether a score differs significantly from the best. Here, higher is always better."""

import math
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, variance
from typing import Any

from wad_magic.journal.events import ScoreStanding
from wad_magic.util.loggers import get_logger

Samples = tuple[float, ...]
RepeatMeasurement = Callable[[], Awaitable[Samples]]
"""Measures the score again. It returns no samples if it fails, or if there is no time."""

_BASELINE_SAMPLE_COUNT = 8
_CANDIDATE_SAMPLE_COUNT = 5
_EXACT_REPEAT_COUNT = 2  # A score is exact once this many repeats equal the first measurement.
_MIN_TEST_SAMPLE_COUNT = 3  # Of both measurements together, for one degree of freedom.
_MIN_RELIABLE_SAMPLE_COUNT = 6  # Of both measurements together.
_MAX_SAMPLE_COUNT = 1000
_STRICT_ALPHA = 0.002  # A run tests dozens of candidates, so each needs a low false positive rate.
_LENIENT_ALPHA = 0.05
_logger = get_logger(__name__)


@dataclass(frozen=True)
class Measurement:
    """The samples of a score. An exact score may have several too, such as those of fixed folds."""

    values: Samples
    is_exact: bool = False


def extract_samples(value: Any) -> Samples:
    """Return `value` as samples, or () unless it is a finite number or a collection of those."""
    try:
        numbers = _convert_to_floats(value)
    except Exception:  # The conversion calls methods of the user's object.
        _logger.debug("The score is neither a number nor a collection of numbers", exc_info=True)
        return ()
    return tuple(numbers) if all(map(math.isfinite, numbers)) else ()


async def classify_score(
    first: Samples,
    best: Measurement | None,
    repeat_measurement: RepeatMeasurement,
    repeats: int | None,
    checks_worse: bool,
) -> tuple[Measurement, ScoreStanding]:
    """Compare the score whose `first` measurement is given with `best`, repeating it as needed.

    `repeats` fixes the number of repeats. With `checks_worse`, a score that seems to be worse is
    repeated too. Returns the measurement to record, and its standing.
    """
    if best is None:
        baseline, repeat_count = await _collect_samples(
            first, repeat_measurement, repeats, _BASELINE_SAMPLE_COUNT, includes_first=True
        )
        return baseline, "best" if repeat_count else "unconfirmed"
    if best.is_exact and first == best.values:
        return best, "same"
    single = Measurement(first)
    is_higher = fmean(first) > fmean(best.values)
    if is_higher or (checks_worse and compute_p_value(best, single) < _LENIENT_ALPHA):
        return await _confirm_difference(first, best, repeat_measurement, repeats)
    return single, "worse" if compute_p_value(best, single) < _STRICT_ALPHA else "noise"


def is_reproduced(samples: Samples, expected: Measurement) -> bool:
    """Return whether new `samples` are consistent with the earlier measurement `expected`."""
    if expected.is_exact or len(samples) + len(expected.values) < _MIN_TEST_SAMPLE_COUNT:
        return math.isclose(fmean(samples), fmean(expected.values), rel_tol=1e-9)
    actual = Measurement(samples)
    return (
        min(compute_p_value(expected, actual), compute_p_value(actual, expected)) >= _STRICT_ALPHA
    )


def _convert_to_floats(value: Any) -> list[float]:
    """Return the numbers in `value`. Text becomes NaN, although `float` could parse it."""
    try:
        return [math.nan if isinstance(value, str | bytes) else float(value)]
    except TypeError, ValueError, RuntimeError:  # Not a scalar. A tensor raises RuntimeError.
        if isinstance(value, Mapping) or len(value) > _MAX_SAMPLE_COUNT:
            return []
        return [math.nan if isinstance(item, str) else float(item) for item in value]


async def _confirm_difference(
    first: Samples, best: Measurement, repeat_measurement: RepeatMeasurement, repeats: int | None
) -> tuple[Measurement, ScoreStanding]:
    """Test new samples against `best`. `first` is excluded to avoid selection bias."""
    candidate, repeat_count = await _collect_samples(
        first, repeat_measurement, repeats, _CANDIDATE_SAMPLE_COUNT, includes_first=False
    )
    if not repeat_count:
        return _classify_unconfirmed(first, best)
    is_exact = candidate.is_exact and (best.is_exact or len(best.values) == len(first))
    sample_count = len(candidate.values) + len(best.values)
    if sample_count < _MIN_RELIABLE_SAMPLE_COUNT and not is_exact:
        if (
            sample_count >= _MIN_TEST_SAMPLE_COUNT
            and compute_p_value(candidate, best) < _STRICT_ALPHA
        ):
            return candidate, "best"
        return _classify_unconfirmed(first, best)
    can_extend = repeats is None and not candidate.is_exact
    if can_extend and _STRICT_ALPHA <= compute_p_value(candidate, best) < _LENIENT_ALPHA / 2:
        extension, repeat_count = await _collect_samples(
            first, repeat_measurement, None, _CANDIDATE_SAMPLE_COUNT, includes_first=False
        )
        if repeat_count:
            candidate = Measurement(candidate.values + extension.values)
    alpha = _LENIENT_ALPHA if is_exact else _STRICT_ALPHA
    if compute_p_value(candidate, best) < alpha:
        return candidate, "best"
    return candidate, "worse" if compute_p_value(best, candidate) < alpha else "noise"


def _classify_unconfirmed(first: Samples, best: Measurement) -> tuple[Measurement, ScoreStanding]:
    """Compare `first` alone with `best`, for a score that has too few repeats for a test."""
    single = Measurement(first)
    if fmean(first) > fmean(best.values):
        return single, "unconfirmed" if compute_p_value(single, best) < _LENIENT_ALPHA else "noise"
    return single, "worse" if compute_p_value(best, single) < _LENIENT_ALPHA else "noise"


async def _collect_samples(
    first: Samples,
    repeat_measurement: RepeatMeasurement,
    repeats: int | None,
    sample_count: int,
    includes_first: bool,
) -> tuple[Measurement, int]:
    """Return the combined measurement, and the number of repeats that succeeded.

    Unless `repeats` fixes that number, repeat until there are `sample_count` samples or the score
    proves to be exact. `first` counts among the samples only with `includes_first`.
    """
    results: list[Samples] = []
    is_constant = True
    while True:
        if repeats is not None:
            required_count = repeats
        elif is_constant:
            required_count = _EXACT_REPEAT_COUNT
        else:
            measurement_count = math.ceil(sample_count / len(first))
            required_count = measurement_count - 1 if includes_first else measurement_count
        if len(results) >= required_count:
            break
        samples = await repeat_measurement()
        if not samples:
            break
        results.append(samples)
        is_constant = is_constant and _are_samples_equal(samples, first)
    if is_constant:
        return Measurement(first, is_exact=bool(results)), len(results)
    initial_samples = first if includes_first else ()
    return Measurement(sum(results, initial_samples)), len(results)


def _are_samples_equal(left: Samples, right: Samples) -> bool:
    """Compare with a tolerance, since the order of a parallel sum changes its last digits."""
    return len(left) == len(right) and all(
        math.isclose(x, y, rel_tol=1e-12) for x, y in zip(left, right, strict=True)
    )


def compute_p_value(higher: Measurement, lower: Measurement) -> float:
    """Return the p-value of a one-sided t-test that the mean of `higher` exceeds that of `lower`.

    The test is paired for fixed folds: samples of equal number, of which one set is exact.
    """
    higher_count = len(higher.values)
    lower_count = len(lower.values)
    if _are_samples_equal(higher.values, lower.values):
        return 0.5
    difference = fmean(higher.values) - fmean(lower.values)
    if higher_count == lower_count > 1 and (higher.is_exact or lower.is_exact):
        degrees_of_freedom = higher_count - 1
        pairs = zip(higher.values, lower.values, strict=True)
        squared_error = variance(x - y for x, y in pairs) / higher_count
    else:
        degrees_of_freedom = higher_count + lower_count - 2
        deviations = _sum_squared_deviations(higher.values) + _sum_squared_deviations(lower.values)
        pooled_variance = deviations / max(1, degrees_of_freedom)
        squared_error = pooled_variance * (1 / higher_count + 1 / lower_count)
    if not squared_error:
        return 1.0 if difference <= 0 else 0.0
    return _compute_upper_tail(difference / math.sqrt(squared_error), degrees_of_freedom)


def _sum_squared_deviations(values: Sequence[float]) -> float:
    return variance(values) * (len(values) - 1) if len(values) > 1 else 0.0


def _compute_upper_tail(t: float, degrees_of_freedom: int) -> float:
    """Return P(T > `t`) for Student's distribution, by its finite series for integer degrees."""
    angle = math.atan(t / math.sqrt(degrees_of_freedom))
    is_odd = degrees_of_freedom % 2 == 1
    term = math.cos(angle) if is_odd else 1.0
    total = 0.0
    for k in range(3 if is_odd else 2, degrees_of_freedom + 1, 2):
        total += term
        term = term * math.cos(angle) ** 2 * (k - 1) / k
    if is_odd:
        central_probability = 2 / math.pi * (angle + math.sin(angle) * total)
    else:
        central_probability = math.sin(angle) * total
    return (1 - central_probability) / 2
