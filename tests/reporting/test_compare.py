import random
from collections import Counter
from dataclasses import replace

import pytest
from markdown_it import MarkdownIt

from cktune.core.params import Config, Params, Problem
from cktune.core.records import Timing
from cktune.core.statistics import summarise
from cktune.reporting.compare.changes import judge
from tests.reporting.synthetic import (
    ADDED,
    BUILD,
    CPU,
    MARKUP,
    OTHER_GPU,
    RESOURCES,
    history,
    measured,
    save,
    timed,
    trial,
)


def verdicts(slowdown, noise, samples):
    rng = random.Random(1)

    def sampled(time):
        # One sample in twenty meets an interruption.
        return summarise(
            [time * rng.gauss(1, noise) * (1.3 if rng.random() < 0.05 else 1) for _ in range(samples)]
        )

    return Counter(judge(sampled(10), sampled(10 * slowdown), 0.03) for _ in range(400))


@pytest.mark.parametrize(("noise", "samples"), [(0.01, 20), (0.02, 40)])
def test_a_slowdown_of_5_percent_is_flagged(noise, samples):
    assert verdicts(1.05, noise, samples)["slower"] >= 0.95 * 400


@pytest.mark.parametrize(("noise", "samples"), [(0.01, 20), (0.02, 40), (0.05, 5), (0.05, 7), (0.2, 30)])
def test_under_5_percent_of_identical_pairs_are_flagged(noise, samples):
    seen = verdicts(1, noise, samples)
    assert seen["slower"] + seen["faster"] < 0.05 * 400


@pytest.mark.parametrize(
    ("time", "margin", "verdict"),
    [
        (10.5, 0.01, "slower"),
        (9.5, 0.01, "faster"),
        (10.2, 0.001, "same"),
        (10.0, 0.05, "unclear"),
        (11.0, 0.1, "unclear"),
    ],
)
def test_verdicts(time, margin, verdict):
    assert judge(measured(10.0, margin), measured(time, margin), 0.03) == verdict


@pytest.fixture
def compare(cktune, tmp_path):
    def run(old, new, *flags):
        ran = cktune("compare", save(tmp_path / "old", *old), save(tmp_path / "new", *new), *flags)
        assert max(map(len, ran.out.splitlines()), default=0) <= 80 or "md" in flags
        return ran._replace(out=ran.out if "md" in flags else " ".join(ran.out.split()))

    return run


BEFORE = timed({1: 12.0, 2: 10.0})


@pytest.mark.parametrize(
    ("new", "status", "text"),
    [
        ([BEFORE], 0, "+0.0% same same"),
        (
            [timed({1: 8.0, 2: 10.0})],
            0,
            "-20.0% faster changed Winner at m=64 n=4096 dtype=bf16: tile 2 to 1",
        ),
        ([timed({1: 12.0, 2: 11.0}, build=replace(BUILD, runtime="7.0"))], 1, "runtime 6.3.3 to 7.0"),
        ([history(trial(1, status="wrong", reason="qy[0]"), trial(2, 10.0))], 1, "tile=1 (wrong) qy[0]"),
        ([history(trial(1, 12.0, "edge"), trial(2, 10.0))], 1, "tile=1 (edge)"),
        ([history(trial(3, status="crashed"))], 1, "Sizes: 1 fails"),
        ([timed({2: 10.0}, m=1)], 1, "Sizes: 1 missing, 1 new"),
        ([BEFORE, timed({2: 10.0}, m=1)], 0, "1 new"),
        ([history(trial(2, 20.0, disturbed=True))], 0, "busy or drifting"),
        ([timed({2: 20.0}, timing=Timing("stream", "warm"))], 0, "Sizes: 1 unclear"),
        ([timed({2: 20.0}, device=OTHER_GPU, timing=Timing("graph", "cold"))], 1, "+100.0% slower"),
        ([BEFORE, timed({2: 20.0}, device=OTHER_GPU)], 0, "Sizes: 1 same, 1 new"),
    ],
)
def test_outcomes(compare, new, status, text):
    ran = compare([BEFORE], new)
    assert ran.status == status and text in ran.out


@pytest.mark.parametrize(
    ("threshold", "status"), [("3", 1), ("0.5%", 1), ("15%", 0), ("0.03", 2), ("nan", 2)]
)
def test_threshold(compare, threshold, status):
    assert compare([BEFORE], [timed({2: 11.0})], "--threshold", threshold).status == status


def test_per_config_sees_a_loser_slow_down_and_its_registers(compare):
    spilling = replace(RESOURCES, registers=256, spill_bytes=32)
    assert compare([BEFORE], [history(trial(1, 24.0, resources=spilling), trial(2, 10.0))]).status == 0
    ran = compare([], [], "--per-config")
    assert ran.status == 1 and "+100.0% slower 48 to 256 0 to 32" in ran.out


def test_per_config_fits_many_parameters(compare):
    wide = timed(
        {Config({f"long_name_{i}": 7000 + 20 * row + i for i in range(15)}): 9.0 + row for row in (0, 1)}
    )
    ran = compare([wide], [wide], "--per-config")
    assert ran.status == 0 and "7034" in ran.out and "long_name_14" in ran.out


def test_an_option_that_is_not_at_its_default_gets_a_table_that_names_it(compare):
    both = [BEFORE, timed({1: 1.0}, out="fp8")]
    out = compare(both, both).out
    tables = [table.split("change verdict") for table in out.split("smoothquant (native)")[1:]]
    assert len(tables) == 2 and all(rows.count("+0.0%") == 1 for _, rows in tables)
    assert {title.split(" On ")[0].strip(): rows.split()[2] for title, rows in tables} == {
        "dtype=bf16 n=4096": "10.00",
        "dtype=bf16 out=fp8 n=4096": "1.00",
    }


NOISY = history(trial(2, 10.0, margin=0.2))


@pytest.mark.parametrize("form", ["table", "md"])
@pytest.mark.parametrize(
    ("new", "remedy"),
    [
        (NOISY, "too noisy: run again with --fresh"),
        (history(trial(2, 10.0, disturbed=True)), "on an idle device"),
        (timed({2: 10.0}, timing=Timing("stream", "warm")), "the same --cache"),
    ],
)
def test_it_says_when_it_could_not_tell_and_what_would(compare, new, remedy, form):
    ran = compare([BEFORE], [new], "--format", form)
    assert ran.status == 0 and "No regression" not in ran.out
    assert "Could not tell whether anything regressed" in ran.out and remedy in ran.out
    assert compare([], [], "--strict").status == 1


def test_strict_fails_on_one_unclear_size_or_config_and_on_nothing_else(compare):
    other = timed({1: 5.0}, m=1)
    assert compare([BEFORE, other], [BEFORE, other], "--strict").status == 0
    assert "No regression" in compare([], []).out
    assert compare([], [history(trial(1, 12.0, margin=0.2, at=9.0), trial(2, 10.0))], "--strict").status == 0
    ran = compare([], [], "--strict", "--per-config")
    assert ran.status == 1 and "Could not tell for some" in ran.out and "No regression" not in ran.out


def test_cpu_is_never_compared_with_a_gpu(compare):
    ran = compare([BEFORE], [timed({2: 10.0}, device=CPU)])
    assert ran.status == 2 and "say nothing about a GPU" in ran.err


def test_exports_and_folders_compare_either_way(cktune, tmp_path):
    save(tmp_path / "fast", BEFORE), save(tmp_path / "slow", timed({1: 12.0, 2: 11.0}))
    for name in ("fast", "slow"):
        cktune("export", "--results", name, "-o", f"{name}.json")
    pairs = [("fast.json", "fast"), ("fast", "fast.json"), ("fast.json", "slow.json"), ("fast", "slow.json")]
    assert [cktune("compare", *pair).status for pair in pairs] == [0, 0, 1, 1]
    assert (
        cktune("compare", "fast", "nowhere").status
        == cktune("compare", "fast", "fast/logs/run0.jsonl").status
        == 2
    )


def test_markdown_leads_with_the_outcome_and_keeps_text_as_text(compare):
    ran = compare(
        [BEFORE], [history(trial(1, 12.0), trial(2, status="wrong", reason=MARKUP))], "--format", "md"
    )
    html = MarkdownIt("js-default", {"html": True}).render(ran.out)
    assert html.startswith("<p><strong>Regression") and "<td>slower</td>" in html
    assert "&lt;script&gt;" in html and "<script>" not in html


def test_a_size_that_an_export_left_unsolved_fails_or_is_fixed(cktune, tmp_path):
    save(tmp_path / "good", BEFORE, timed({1: 5.0}, m=1))
    save(tmp_path / "bad", BEFORE, history(trial(1, status="wrong"), m=1))
    cktune("export", "--results", "bad", "-o", "bad.json")
    broken, mended = cktune("compare", "good", "bad.json"), cktune("compare", "bad.json", "good")
    assert broken.status == 1 and "1 fails" in broken.out and "missing" not in broken.out
    assert mended.status == 0 and "1 fixed" in mended.out
    assert "Neither side" not in broken.out + mended.out
    assert "Neither side has a valid config at m=1 " in cktune("compare", "bad", "bad.json").out


def test_a_bundle_folder_is_read_as_its_export_unless_it_holds_logs(cktune, tmp_path):
    save(tmp_path / "fast", BEFORE), save(tmp_path / "slow", timed({1: 12.0, 2: 11.0}))
    (tmp_path / "bundle").mkdir()
    for folder in ("bundle", "slow"):
        cktune("export", "--results", "fast", "-o", f"{folder}/best.json")
    assert [cktune("compare", "bundle", new).status for new in ("fast", "slow")] == [0, 1]


@pytest.mark.parametrize("exported", [False, True])
def test_a_title_names_an_option_that_all_sizes_share(cktune, tmp_path, exported):
    side = save(tmp_path / "results", timed({1: 1.0}, out="fp8"))
    if exported:
        cktune("export", "--results", side, "-o", tmp_path / "best.json")
        side = tmp_path / "best.json"
    title = cktune("compare", side, side).out.splitlines()[0]
    assert title.split()[:4] == ["smoothquant", "(native)", "dtype=bf16", "out=fp8"]
    assert not any(f"{name}=" in title for name in ADDED)


def test_an_entry_that_its_operator_would_refuse_is_compared_with_every_option_named(cktune, tmp_path):
    best = tmp_path / "best.json"
    cktune("export", "--results", save(tmp_path / "results", timed({1: 1.0}, out="int3")), "-o", best)
    out = " ".join(cktune("compare", best, best).out.split())
    assert "out=int3" in out and "smooth=true" in out and "No regression" in out


def sized(n, *, option, default):
    """A study whose option `stride` has the given value and default."""
    return timed(
        {1: 1.0},
        problem=Problem(m=4, n=n, dtype="bf16", stride=option),
        operator="own",
        defaults=Params(stride=default),
    )


def titles(ran):
    return [line.removeprefix("own (native) ") for line in ran.out.splitlines() if line.startswith("own (")]


def test_sizes_at_their_own_defaults_share_a_table(cktune, tmp_path):
    usual = (sized(n, option=n, default=n) for n in (64, 128, 256))
    side = save(tmp_path / "results", *usual, sized(32, option=128, default=32))
    found = titles(cktune("compare", side, side))
    assert len(found) == 2 and [title for title in found if "stride" in title] == [found[0]]
    assert "stride=128" in found[0]


def test_problems_that_differ_only_by_a_changed_default_are_told_apart(cktune, tmp_path):
    old, new = (save(tmp_path / str(value), sized(64, option=value, default=value)) for value in (1, 2))
    assert [title.split()[1] for title in titles(cktune("compare", old, new))] == ["stride=1", "stride=2"]
