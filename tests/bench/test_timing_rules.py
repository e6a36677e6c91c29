import numpy as np
import pytest
from scipy import stats

from cktune.bench.rotation import plan_rotation
from cktune.core.records import Timing
from cktune.core.statistics import summarise
from cktune.devices.targets import find_target
from cktune.spec.operator import Work

MIB = 1 << 20
MI300X = find_target("gfx942")


def test_cold_copies_outrun_the_last_level_cache():
    rotation = plan_rotation(Work(24 * MIB), MI300X, Timing("stream", "cold"))
    assert rotation.evict_bytes == 512 * MIB
    assert (rotation.copies - 1) * 24 * MIB >= 512 * MIB
    assert rotation.copies_of(513 * MIB) == 1


def test_a_small_problem_gives_each_of_its_128_launches_a_copy():
    rotation = plan_rotation(Work(MIB), MI300X, Timing("graph", "cold"))
    assert (rotation.launches, rotation.copies) == (128, 128)


def test_warm_timing_neither_rotates_nor_evicts():
    rotation = plan_rotation(Work(MIB), MI300X, Timing("graph", "warm"))
    assert (rotation.copies, rotation.evict_bytes) == (1, 0)


@pytest.mark.parametrize("count", [3, 5, 9, 21, 41])
def test_the_interval_holds_the_true_median_19_times_in_20(count):
    samples = np.random.default_rng(count).lognormal(2, 0.03, (2000, count))
    intervals = np.array([summarise(row.tolist()).ci_us for row in samples])
    assert 0.94 < np.mean((intervals[:, 0] <= np.e**2) & (np.e**2 <= intervals[:, 1])) < 0.995


@pytest.mark.parametrize("count", [2, 3, 4, 5])
def test_a_few_samples_get_students_interval(count):
    samples = 100.0 + np.arange(count)
    expected = stats.t.interval(0.95, count - 1, samples.mean(), stats.sem(samples) * np.sqrt(np.pi / 2))
    assert summarise(samples.tolist()).ci_us == pytest.approx(expected, abs=1e-4)


def test_more_samples_get_the_binomial_interval():
    for count in [*range(6, 130), 2000]:
        outside = stats.binom.ppf(0.025, count, 0.5)
        assert summarise(range(1, count + 1)).ci_us == (outside, count + 1 - outside)
