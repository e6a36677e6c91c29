"""Where one provider beats another, every view says so in words."""

import pytest

from cktune.reporting.providers import verdict
from cktune.reporting.ranking import rank
from tests.reporting import synthetic


def raced(m, native, torch):
    """Tuning gains much for `native` and nothing for `torch`, so the gains alone would mislead."""
    return synthetic.timed({1: 100, 2: native}, m=m), synthetic.timed({1: torch}, m=m, provider="torch")


@pytest.mark.parametrize(
    ("native", "torch", "words"),
    [
        (15, 10, "torch is 1.50x as fast as native."),
        (10, 20, "native is 2.00x as fast as torch."),
        (10, 10.05, "native is tied with torch."),
    ],
)
def test_the_verdict_compares_each_providers_best(native, torch, words):
    (group,) = rank(raced(64, native, torch)).groups
    assert verdict(group) == words


def test_no_lead_is_claimed_from_noise_or_without_a_rival():
    noisy = synthetic.history(synthetic.trial(1, 12, margin=0.5), provider="torch")
    assert (
        verdict(rank([synthetic.timed({1: 10}), noisy]).groups[0])
        == "native is too noisy to tell from torch."
    )
    assert verdict(rank([synthetic.timed({1: 10, 2: 20})]).groups[0]) == ""


@pytest.mark.parametrize("words", [(), ("--explain",), ("--format", "md"), ("--format", "html")], ids=str)
def test_each_report_has_the_verdict(cli, tmp_path, words):
    synthetic.save(tmp_path / "results", *raced(64, 15, 10))
    output = ("-o", "page.html") if "html" in words else ()
    said = cli("report", *words, *output).stdout
    assert "torch is 1.50x as fast as native." in ((tmp_path / "page.html").read_text() if output else said)


def test_the_overview_and_the_export_count_the_sizes_that_each_provider_won(cli, tmp_path):
    times = {**dict.fromkeys(range(1, 41), (10, 20)), 512: (12, 10), 1024: (10, 10.05), 4096: (15, 10)}
    synthetic.save(tmp_path / "results", *(each for m, pair in times.items() for each in raced(m, *pair)))
    lost = "torch ranked first and beat native at 2 sizes, by up to 1.50x at m=4096 n=4096"
    overview = " ".join(cli("report").stdout.split())
    assert "4096 b 10.00 1.0% 1.00x torch 1.50x over native" in overview
    assert "native tied with torch" in overview
    assert lost in overview and "native ranked first and beat torch at 40 sizes, by up to 2.00x" in overview
    assert lost in " ".join(cli("export", "--provider", "native", "-o", "best.json").stderr.split())


def test_an_export_counts_a_size_once_and_by_the_providers_best_layout(cli, tmp_path):
    def torch(m, *times):
        trials = (synthetic.trial(i, time, layout=f"layout{i}") for i, time in enumerate(times))
        return synthetic.history(*trials, m=m, provider="torch")

    ours = (synthetic.timed({1: 10}, m=m) for m in (1, 2))
    synthetic.save(tmp_path / "results", *ours, torch(1, 20, 40), torch(2, 5, 30))
    said = " ".join(cli("export", "-o", "best.json").stderr.split())
    assert "native ranked first and beat torch at 1 size, by up to 2.00x at m=1 " in said
    assert "torch ranked first and beat native at 1 size, by up to 2.00x at m=2 " in said


def test_an_export_of_several_devices_says_where_each_provider_won(cli, tmp_path):
    for device, native, torch in ((synthetic.GPU, 10, 20), (synthetic.OTHER_GPU, 30, 10)):
        ours = synthetic.timed({1: native}, device=device)
        synthetic.save(
            tmp_path / "results", ours, synthetic.timed({1: torch}, device=device, provider="torch")
        )
    said = " ".join(cli("export", "-o", "best.json").stderr.split())
    assert f"on {synthetic.GPU.label}: native ranked first and beat torch at 1 size, by up to 2.00x" in said
    assert (
        f"on {synthetic.OTHER_GPU.label}: torch ranked first and beat native at 1 size, by up to 3.00x"
        in said
    )
