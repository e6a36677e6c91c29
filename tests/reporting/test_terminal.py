"""Rank, time and gain come first and always fit, and a config reads with no legend."""

import io
import re
from dataclasses import replace

import pytest
from rich.cells import cell_len
from rich.console import Console

from cktune.core.params import Config
from cktune.reporting.formats.config_list import ConfigRow, print_config_list
from tests.reporting.synthetic import RESOURCES, history, save, timed, trial

MOE = ("fused_moe", "--reference", "--sizes", "512x2048x768x128x8")
TILE = Config(block_m=64, block_n=64, block_k=64, pipeline_depth=2, stream_weights=False, cache_hint="none")


@pytest.mark.parametrize("width", [40, 60, 80, 120])
@pytest.mark.parametrize("words", [MOE, ("smoothquant", "--reference", "--sizes", "4096x8192")], ids=str)
def test_one_table_leads_with_rank_time_and_gain_and_names_every_parameter(cktune, monkeypatch, words, width):
    monkeypatch.setenv("COLUMNS", str(width))
    out = cktune("report", *words).out
    (head,) = (line for line in out.splitlines() if line.split()[:1] == ["#"])
    assert head.split()[:4] == ["#", "µs", "±", "gain"]
    assert max(map(cell_len, out.splitlines())) <= width
    assert re.search(r"^ *1 +[=?~!b]* *[\d.]+ +[\d.]+% +[\d.]+x", out, re.MULTILINE)
    assert not {"wpbm0", "bn0", "rn", "tpbn", "m3"} & set(out.split())
    winner = cktune("export", *words, "--format", "csv").out
    assert all(f"{name}=" in out for name in re.findall(r"\w+_per_block_\w+", winner))


def test_a_config_is_its_difference_from_the_winner_and_a_tile_is_one_word(cktune, results):
    slowest = TILE.replace(block_m=128, block_n=128, pipeline_depth=4, stream_weights=True)
    save(results, timed({TILE: 1.0, TILE.replace(block_k=32): 2.0, slowest: 3.0}, baseline=slowest))
    out = " ".join(cktune("report").out.split())
    assert "differs from #1 in" in out and f"#1: {TILE}" in out
    assert (
        " block_k=32 3 b 3.00" in out and " block=128x128x64 pipeline_depth=4 stream_weights=true #1" in out
    )


def test_another_providers_rows_differ_from_its_own_best(cktune, results):
    theirs = Config(BLOCK_SIZE_M=16, BLOCK_SIZE_N=128, BLOCK_SIZE_K=64, num_warps=4, num_stages=3)
    server = timed({theirs: 2.0, theirs.replace(num_warps=8): 3.0}, provider="vllm", baseline=theirs)
    save(results, timed({TILE: 1.0}, baseline=TILE), server)
    out = " ".join(cktune("report").out.split())
    assert "BLOCK_SIZE=16x128x64 num_warps=4 num_stages=3" in out and "as #2, but num_warps=8" in out
    assert "gain: speedup over its own provider's baseline" in out


def test_the_legend_says_whose_baseline_a_provider_without_one_has(cktune, results):
    servers = (timed({1: 2.0}, provider=name, baseline_is_shipped=True) for name in ("vllm", "sglang"))
    save(results, timed({1: 1.0}), *servers)
    assert "or the fastest if that has none" in " ".join(cktune("report").out.split())


def test_figures_that_do_not_fit_are_given_for_the_winner(cktune, monkeypatch):
    assert "#1 has reg " in cktune("report", *MOE).out
    monkeypatch.setenv("COLUMNS", "160")
    out = cktune("report", *MOE).out
    assert "#1 has" not in out and {"reg", "LDS", "spill", "occ"} <= set(out.splitlines()[2].split())


def test_the_legend_defines_no_figure_that_is_not_shown(cktune, results, monkeypatch):
    save(results, history(trial(1, 1.0, resources=None), trial(2, 2.0)))
    for width, shown in ((40, False), (120, True)):
        monkeypatch.setenv("COLUMNS", str(width))
        assert ("occ" in cktune("report").out) == shown


def test_a_config_that_is_wrong_on_edge_inputs_is_not_followed_by_none_failed(cktune, results):
    save(results, history(trial(1, 1.0), trial(2, 2.0, "edge")))
    assert "1 wrong on edge inputs; no other failed." in " ".join(cktune("report").out.split())


def test_failures_show_their_configs_and_each_reason_once(cktune, results):
    failures = (trial(tile, status="crashed", reason="illegal access") for tile in (2, 3))
    out = cktune("report", "--all", "--results", save(results, history(trial(1, 1.0), *failures))).out
    assert re.search(r"^f2 .* tile=3$", out, re.MULTILINE) and "f1, f2 crashed: illegal access" in out


def test_the_list_of_configs_is_aligned_and_names_its_parameters():
    other = TILE.replace(block_m=128, block_n=128, pipeline_depth=4, stream_weights=True)
    rows = [
        ConfigRow(TILE, None, RESOURCES, ""),
        ConfigRow(other, None, replace(RESOURCES, lds_bytes=65536), ""),
    ]
    console = Console(file=io.StringIO(), width=120)
    print_config_list(rows, console)
    assert console.file.getvalue().splitlines()[:3] == [
        "#  reg  LDS  spill   occ  differs from #1 in",
        "1   48   64      0  100%  (in full below)",
        "2   48  64K      0  100%  block=128x128x64 pipeline_depth=4 stream_weights=true",
    ]


def test_wide_characters_and_long_values_stay_within_the_width(cktune, results):
    save(results, timed({Config({"块" * 50: value, "b": "y" * 90}): 1.0 + value for value in (0, 1)}))
    assert max(map(cell_len, cktune("report").out.splitlines())) <= 80


def test_the_overview_keeps_to_a_line_for_each_size_however_long_the_configs(cktune, results):
    def winner(m):
        return Config({name: m if type(value) is int else f"{value}{m}" for name, value in TILE.items()})

    save(results, *(timed({winner(m): 1.0}, m=m, n=n) for m in range(1, 22) for n in (64, 128)))
    lines = cktune("report").out.splitlines()
    assert [line.split()[0] for line in lines[3:45]] == [f"{m}x{n}" for n in (64, 128) for m in range(1, 22)]
    assert "block=7x7x7 pipeline_depth=7 " in lines[9] and lines[9].endswith(" ...")
    assert max(map(len, lines)) <= 80


def test_the_overview_never_cuts_a_config_within_a_value(cktune, results):
    names = ["a" * length for length in range(20, 62)]
    save(results, *(timed({Config({name: 512, "z": 1}): 1.0}, m=len(name)) for name in names))
    rows = cktune("report").out.splitlines()[3:45]
    shown = [word for row in rows for word in row.split() if word.startswith("aaa")]
    assert 0 < len(shown) < len(names)
    assert all(word.endswith("=512") for word in shown)
    assert rows[-1].endswith("  ...")
