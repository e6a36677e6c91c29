"""Computes the median of timing samples and its 95% interval, and says how far to trust them."""

import math
import statistics
from collections.abc import Sequence
from functools import cache
from itertools import accumulate

from cktune.core.records import Measurement

_TAIL = 0.025
# For that tail, by the number of samples. Importing SciPy for them would be an eighth of a short run.
_STUDENT_T = {2: 12.7062047362, 3: 4.3026527297, 4: 3.1824463053, 5: 2.7764451052}
_DIGITS = 4
_WIDEST_MARGIN = 0.05
_CLEARLY = 1.03


def summarise(samples_us: Sequence[float]) -> Measurement:
    """Returns the median of the samples and its 95% interval. It needs at least two samples."""
    ordered = sorted(samples_us)
    median = statistics.median(ordered)
    if rank := _interval_rank(len(ordered)):
        low, high = ordered[rank - 1], ordered[-rank]
    else:
        half_width = _median_factor(len(ordered)) * statistics.stdev(ordered)
        low, high = max(median - half_width, 0.0), median + half_width
    return Measurement(
        round(median, _DIGITS),
        (round(low, _DIGITS), round(high, _DIGITS)),
        tuple(round(sample, _DIGITS) for sample in samples_us),
    )


def margin(measurement: Measurement) -> float:
    """Returns the distance from the median to the farther end of its interval, as a share of the median."""
    low, high = measurement.ci_us
    return max(measurement.time_us - low, high - measurement.time_us) / measurement.time_us


def is_noisy(measurement: Measurement) -> bool:
    """Returns whether the interval is too wide for an overlap with another to mean a tie."""
    return margin(measurement) > _WIDEST_MARGIN


def is_clearly_lower(measurement: Measurement, other: Measurement) -> bool:
    """Returns whether the median is below the other's by more than a quiet device varies."""
    return measurement.time_us * _CLEARLY < other.time_us


@cache
def _interval_rank(count: int) -> int:
    """Returns k such that the k-th least and k-th greatest samples are a 95% interval of the median.

    This holds for any distribution of noise. The result is 0 if there are too few samples.
    """
    ways_up_to = accumulate(math.comb(count, k) for k in range(count // 2))
    return sum(ways / 2**count <= _TAIL for ways in ways_up_to)


def _median_factor(count: int) -> float:
    """Returns the half-width of the median's 95% interval, in standard deviations.

    Under six samples no pair of them gives 95%, so this uses Student's t, widened for a median.
    """
    return _STUDENT_T[count] * math.sqrt(math.pi / 2 / count)
