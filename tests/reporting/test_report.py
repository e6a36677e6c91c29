import csv
import io
import json
import subprocess
import sys
from dataclasses import replace

import pytest
from markdown_it import MarkdownIt

from cktune.core.params import Config, Params
from cktune.core.records import CPU_CAVEAT, Timing
from cktune.reporting.formats.ranked_csv import write_ranked_csvs
from cktune.reporting.ranking import rank
from tests.reporting.synthetic import ADDED, CPU, GPU, MARKUP, OTHER_GPU, history, save, swept, timed, trial


def mixed(**changes):
    ranked = [trial(tile, 100.0 - tile) for tile in range(1, 10)]
    others = trial(20, 5.0, "edge", reason="a zero row"), trial(21, status="crashed", reason="illegal access")
    return history(*ranked, *others, total=40, **changes)


def test_the_table_shows_the_best_the_baseline_edge_rows_and_a_tally(cktune, results):
    lines = cktune("report", "--results", save(results, mixed()), "--top", 2).out.splitlines()
    assert lines[0] == "smoothquant m=64 n=4096 dtype=bf16"
    assert [(*words[:3], words[-1]) for words in map(str.split, lines[3:7])] == [
        ("1", "~", "91.00", "tile=9"),
        ("2", "=~", "92.00", "tile=8"),
        ("9", "b~", "99.00", "tile=1"),
        ("e1", "~", "5.00", "tile=20"),
    ]
    assert lines[7] == "e1 edge: a zero row"
    assert "Tried 11 of 40 configs" in lines[8] and "(1 crashed)" in " ".join(" ".join(lines[8:10]).split())


def test_fifteen_long_parameters_fit_80_columns_and_lose_no_value(cktune, results):
    names = [f"warp_per_block_of_gemm_number_{index}" for index in range(15)]
    times = {Config({n: 7000 + 20 * row + i for i, n in enumerate(names)}): 10.0 + row for row in range(3)}
    out = cktune("report", "--results", save(results, timed(times, flops=10**9))).out
    assert max(map(len, out.splitlines())) <= 80
    assert {word for config in times for word in str(config).split()} <= set(out.split())
    assert "TFLOP/s" in out


def test_many_sizes_give_a_line_each_unless_top_is_asked_for(cktune, results):
    save(
        results,
        *(timed({1: 2.0, 2: 1.0}, m=m) for m in range(1, 42)),
        history(trial(1, status="wrong"), m=99),
    )
    out = cktune("report").out
    assert out.count("2.00x") == 41 and out.count("smoothquant") == 1 and "m=99 n=4096: Tried 1" in out
    assert cktune("report", "--top", 1).out.count("smoothquant") == 42


def test_json_has_the_contracts_keys_and_all_adds_failures(cktune, results):
    save(results, mixed())
    rows = json.loads(cktune("report", "--format", "json", "--all").out)
    assert rows[0].items() >= {
        "operator": "smoothquant",
        "provider": "native",
        "device": GPU.label,
        "problem": {"m": 64, "n": 4096, "dtype": "bf16", "out": "int8", **ADDED},
        "config": {"tile": 9},
        "status": "ok",
        "rank": 1,
        "tied": False,
        "baseline": False,
        "time_us": 91.0,
        "ci_us": [90.09, 91.91],
        "gbps": 8.64211,
        "speedup": 1.087912,
    }.items()  # fmt: skip
    assert (rows[-1]["reason"], rows[-1]["rank"], rows[-1]["time_us"]) == ("illegal access", None, None)
    assert [row["rank"] for row in json.loads(cktune("report", "--format", "json").out)] == [
        1,
        2,
        3,
        4,
        5,
        9,
        None,
    ]


def test_csv_keeps_integers_beside_gaps_and_renames_a_clashing_parameter(cktune, results):
    save(results, timed({1: 2.0}), timed({Config(rank=16, m=-2): 1.0}, operator="lora"))
    lora, plain = csv.DictReader(io.StringIO(cktune("report", "--format", "csv").out))
    assert (lora["rank"], lora["config.rank"], lora["m"], lora["config.m"]) == ("1", "16", "64", "-2")
    assert (plain["tile"], plain["config.rank"]) == ("1", "")


@pytest.mark.parametrize(
    "flags", [["--explain"], *(["--format", f] for f in ("table", "csv", "json", "md", "html"))]
)
def test_every_format_says_that_cpu_times_mean_nothing(cktune, results, flags):
    save(results, timed({1: 2.0}, device=CPU))
    assert cktune("report", *flags, "-o", "out").out == ""
    assert CPU_CAVEAT in (results.parent / "out").read_text()


@pytest.fixture
def marked_up(results):
    trials = trial(Config({MARKUP: MARKUP}), 1.0), trial(2, 2.0, "edge", reason=MARKUP)
    return save(results, history(*trials, operator=MARKUP, device=replace(GPU, name=MARKUP)))


@pytest.mark.parametrize("flag", ["--all", "--explain"])
def test_text_stays_text_in_a_terminal(cktune, marked_up, flag):
    out = cktune("report", flag).out
    assert "[red]x[/]" in out and "\x1b" not in out


def test_text_stays_text_in_an_error(cktune, marked_up):
    err = cktune("report", "other").err
    assert "[red]x[/]" in err and "\x1b" not in err


def test_text_stays_text_in_a_spreadsheet(cktune, marked_up):
    rows = list(csv.reader(io.StringIO(cktune("report", "--format", "csv").out)))
    marked = [cell for row in rows for cell in row if "1+1" in cell]
    assert len(rows) == 3 and len(marked) == 5 and all(cell.startswith("'=") for cell in marked)


def test_text_stays_text_in_markdown(cktune, marked_up):
    html = MarkdownIt("js-default", {"html": True}).render(cktune("report", "--format", "md").out)
    assert "<script>" not in html and "<em>" not in html and html.count("<tr>") == 3
    assert "| *b* `c`" in html.split("<td")[-1]


def test_ranked_csvs_have_distinct_names_inside_the_results_folder(results):
    histories = [timed({1: 1.0}, out=out) for out in ("int8", "a/b", "a\\b", "A/B", "x" * 999)]
    histories += [timed({1: 1.0}, operator=name) for name in ("..", "../..", MARKUP, "reference")]
    histories += [timed({1: 1.0}, timing=Timing("stream", "warm"))]
    histories += [timed({1: 1.0}, out="fp8", defaults=Params(out="fp8"))]
    paths = write_ranked_csvs(rank(histories), results)
    assert len({str(path).lower() for path in paths}) == len(histories)
    assert set(results.glob(f"*/{GPU.label}/*.csv")) == set(paths) and not (results / "reference").exists()


@pytest.mark.parametrize(
    ("flags", "kept"),
    [
        (["--sizes", "1x8K", "16×8192"], [1, 16]),
        (["--sizes", "1x8192,16*8k"], [1, 16]),
        (["--sizes", "2..100x8k"], [16, 100]),
        (["--sizes", "1x8192 16 x 8192.0"], [1, 16]),
        (["--sizes", "n=4k"], [64]),
        (["--sizes", "n = 4k"], [64]),
        (["--sizes", "N=8k m=100"], [100]),
        (["--dtype", "fp16"], [100]),
        (["--device", "gfx90a"], [64]),
        (["--device", GPU.label, "--dtype", "bf16"], [1, 16]),
    ],
)
def test_filters(cktune, results, flags, kept):
    save(results, swept(1), swept(16), swept(100, dtype="fp16"), timed({1: 1.0}, device=OTHER_GPU))
    rows = json.loads(cktune("report", "--format", "json", *flags).out)
    assert sorted({row["problem"]["m"] for row in rows}) == kept


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--results", "nowhere"], "There is no folder nowhere. Tune with `cktune run`"),
        (["--results", "results/empty"], "holds no results"),
        (["--results", "results/logs/run0.jsonl"], "is a file"),
        pytest.param(["--results", "x" * 300], "File name too long", id="unusable path"),
        (["--results", "results", "--reference"], "Give one of them"),
        (["smoothqant"], "Did you mean 'smoothquant'?"),
        (["--dtype", "bf61"], "bf16"),
        (["--device", "cuda"], "gfx942"),
        (["--sizes", "1x1"], "Tuned sizes: 64x4096"),
        (["--sizes", "big"], "Cannot read the size 'big'"),
        (["--top", "0"], "--top"),
        (["--top", "2", "--all"], "Give one of them"),
        (["--explain", "--format", "csv"], "--explain"),
        (["-o", "results"], "Cannot write"),
    ],
)
def test_bad_input_exits_2_with_the_cause(cktune, results, words, message):
    (save(results, mixed()) / "empty").mkdir()
    ran = cktune("report", *words)
    assert (ran.status, ran.out) == (2, "") and message in ran.err


def test_reference_reads_the_shipped_folder_and_a_users_report_does_not(cktune, results, monkeypatch):
    monkeypatch.setattr("cktune.api.report.REFERENCE", save(results / "reference", timed({1: 1.0}, m=7)))
    save(results, timed({1: 1.0}, m=8))
    for flags, m in ((["--reference"], 7), ([], 8)):
        assert [
            row["problem"]["m"] for row in json.loads(cktune("report", "--format", "json", *flags).out)
        ] == [m]
        assert [e["problem"]["m"] for e in json.loads(cktune("export", *flags).out)["entries"]] == [m]


@pytest.mark.parametrize(
    ("flags", "form"),
    [
        (["-o", "r.csv"], "csv"),
        (["-o", "r.JSON"], "json"),
        (["--format", "csv", "-o", "r.json"], "csv"),
    ],
)
def test_a_files_suffix_is_its_format_unless_one_is_named(cktune, results, flags, form):
    save(results, mixed())
    cktune("report", *flags)
    assert (results.parent / flags[-1]).read_text() == cktune("report", "--format", form).out


def test_json_is_never_written_as_a_header(cktune, results):
    save(results, mixed())
    ran = cktune("export", "-o", "best.hpp")
    assert ran.status == 2 and "--provider ck" in ran.err and not (results.parent / "best.hpp").exists()


def test_notes_go_to_standard_error(cktune, results):
    (save(results, mixed()) / "other.jsonl").write_text("{}\n")
    ran = cktune("report", "--format", "json")
    assert json.loads(ran.out) and "other.jsonl was left out" in ran.err


def test_a_report_loads_no_operator_device_or_plotting(results):
    code = "import sys; from cktune.cli.app import app; app(standalone_mode=False); print(*sys.modules)"
    words = [sys.executable, "-c", code, "report", "--results", save(results, mixed())]
    loaded = set(subprocess.run(words, capture_output=True, text=True, check=True).stdout.split())
    assert "cktune.reporting.ranking" in loaded
    assert not loaded & {"cktune.operators", "cktune.devices", "cktune.build", "plotly", "pandas"}
