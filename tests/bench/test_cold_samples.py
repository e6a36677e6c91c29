"""What a sample really launches, as the stand-in HIP runtime sees it."""

import itertools

import pytest

ONE = {"sizes": ["33x1000"], "max_configs": 1}
X_BYTES = 33 * 1000 * 2


def timed_addresses(cli, hip_stand_in, tmp_path, *flags):
    """For each sample of smoothquant, the kernel that went before it and the address of x in each launch."""
    env = hip_stand_in("smoothquant", selection=ONE, journal=tmp_path / "journal")
    cli("run", "smoothquant", "--sizes", "33x1000", "--max-configs", "1", *flags, env=env)
    launches = (line.split() for line in (tmp_path / "journal").read_text().splitlines())
    runs = itertools.groupby(launches, lambda words: (words[0].partition("_")[0], words[2:]))
    runs = [(name, timed, [int(words[1]) for words in run]) for (name, timed), run in runs]
    samples = [(a[0], b[2]) for a, b in itertools.pairwise(runs) if b[:2] == ("smoothquant", ["timed"])]
    assert samples
    return samples


@pytest.mark.slow
@pytest.mark.parametrize("timer", ["stream", "graph"])
def test_no_two_launches_of_a_cold_sample_share_an_input(cli, hip_stand_in, tmp_path, timer):
    for before, addresses in timed_addresses(cli, hip_stand_in, tmp_path, "--timer", timer):
        # There are 128 launches, or fewer where a busy host makes the stand-in slow.
        assert 2 < len(addresses) <= 128
        assert min(b - a for a, b in itertools.pairwise(sorted(addresses))) >= X_BYTES
        # A graph is captured once, ahead of its samples.
        assert before == "evict" or timer == "graph"


@pytest.mark.slow
def test_a_warm_sample_stays_on_one_input(cli, hip_stand_in, tmp_path):
    for before, addresses in timed_addresses(cli, hip_stand_in, tmp_path, "--cache", "warm"):
        assert len(addresses) > 2 and (before, len(set(addresses))) == ("gate", 1)
