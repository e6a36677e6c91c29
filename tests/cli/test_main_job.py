"""The command line as a newcomer meets it."""

import csv
import json
import subprocess
import sys

import pytest

import cktune

RUN = ["run", "smoothquant", "--device", "cpu"]


@pytest.mark.slow
def test_run_then_report_then_export(cli, tmp_path):
    done = cli(*RUN, "--sizes", "64x4096", "33x1000", "--max-configs", "4")
    assert "m=64 n=4096" in done.stderr
    assert "Tried 8 of" in done.stderr
    assert "say nothing about a GPU" in done.stdout
    assert max(map(len, done.stdout.splitlines())) <= 80
    assert "\x1b" not in done.stdout + done.stderr

    rows = json.loads(cli("report", "--format", "json").stdout)
    assert len(rows) == 8
    assert sum(row["baseline"] for row in rows) == 2
    assert all(row["ci_us"][0] <= row["time_us"] <= row["ci_us"][1] for row in rows)

    cli("export", "-o", "best.json")
    entries = json.loads((tmp_path / "best.json").read_text())["entries"]
    assert [entry["config"] for entry in entries] == [row["config"] for row in rows if row["rank"] == 1]
    assert all(entry["search"]["raced"] for entry in entries)

    tables = list((tmp_path / "results/smoothquant/cpu-gfx942").glob("*.csv"))
    assert [len(list(csv.DictReader(table.read_text().splitlines()))) for table in tables] == [4, 4]


@pytest.mark.slow
def test_a_tilde_that_no_shell_expanded_is_the_home_folder(cli, tmp_path):
    env = {"HOME": str(tmp_path / "home")}
    cli(*RUN, "--sizes", "5x96", "--max-configs", "1", "--results=~/runs", env=env)
    cli("export", "--results=~/runs", "--output=~/best.json", env=env)
    assert [path.name for path in tmp_path.iterdir()] == ["home"]
    assert len(json.loads((tmp_path / "home/best.json").read_text())["entries"]) == 1
    assert len(list(tmp_path.glob("home/runs/logs/*.jsonl"))) == 1


@pytest.mark.slow
def test_a_real_size_gives_a_table_on_the_cpu(cli):
    assert "1.00x" in cli(*RUN, "--sizes", "4096x8192", "--budget", "1s").stdout


@pytest.mark.slow
def test_tune_returns_the_ranking_and_reuses_it(tmp_path):
    arguments = {"dtype": "fp16", "out": "fp8", "device": "cpu", "results": tmp_path, "max_configs": 3}
    table = cktune.tune("smoothquant", sizes=[(5, 96)], params={"vector_n": 2}, **arguments)
    assert list(table["rank"]) == [1, 2, 3]
    assert dict(table.problem[0]) == {
        "m": 5, "n": 96, "dtype": "fp16", "out": "fp8", "rounding": "truncate",
        "x_stride": 96, "y_stride": 96, "group": 0, "smooth": True, "out_max": 0.0,
    }  # fmt: skip
    (table_file := tmp_path / "sizes.csv").write_text("m,n\n5,96\n")
    for alone in ("m=5,n=96", table_file, {"m": 5, "n": 96}):
        again = cktune.tune("smoothquant", sizes=alone, params={"vector_n": [2]}, **arguments)
        assert set(again.config) == set(table.config)
        logs = tmp_path.glob("logs/*")
        records = [json.loads(line) for log in logs for line in log.read_text().splitlines()]
        assert sum(record["type"] == "trial" for record in records) == 3
        # A race that a busy host disturbed is run again, and only then may the times differ.
        if not any(record["type"] == "race" and record["disturbed"] for record in records):
            assert list(again.time_us) == list(table.time_us)
    with pytest.raises(cktune.InputError, match="Did you mean 'rounding'"):
        cktune.tune("smoothquant", roundng="nearest")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["run", "smoothqaunt"], "Did you mean 'smoothquant'"),
        (["run", "--sizes", "8x256", "smoothquant"], "The operator goes before --sizes"),
        ([*RUN, "-O", "ouy=fp8"], "Did you mean 'out'"),
        ([*RUN, "-O", "out=fp9"], "Did you mean 'fp8'"),
        ([*RUN, "-O", "out"], "NAME=VALUE"),
        ([*RUN, "-O", "x_stride=5"], "at least n"),
        ([*RUN, "-O", 'out="a=b"'], "one -O for each name"),
        ([*RUN, "-P", "vector_n=8,pad_n=1"], "one -P for each name"),
        ([*RUN, "-P", "vector=8"], "Did you mean 'vector_n'"),
        ([*RUN, "-P", "thread_per_block_n=48"], "no valid config"),
        ([*RUN, "--dtype", "fp64"], "bf16, fp16"),
        ([*RUN, "--sizes", "-4x64"], "m must be"),
        ([*RUN, "--sweep", "missing.toml"], "No such file"),
        ([*RUN, "--sizes", "~$sizes.csv"], "No such file"),
        ([*RUN, "--max-configs", "0"], "1 or more"),
        (
            [*RUN, "--sizes", "1000000x8192"],
            "too large to emulate on the CPU in reasonable time. Try --sizes 8192x8192",
        ),
        ([*RUN, "--results", "/proc/results"], "Cannot write"),
        (["run", "smoothquant", "--device", "cude"], "Did you mean 'cuda'"),
        (["run", "smoothquant", "--device", "cpu:gfx941"], "Did you mean 'gfx942'"),
        (["run", "smoothquant", "--device", "hip:99"], "--device cpu"),
        (["check", "--sizes", "4x4"], "need an operator"),
        (["list", "smoothquant", "--target", "gfx1030"], "Unknown target"),
        (["report"], "cktune run"),
        (["export", "-o", "best.json"], "cktune run"),
    ],
    ids=lambda value: " ".join(value[-2:]) if isinstance(value, list) else "",
)
def test_bad_input_exits_2_with_its_cause_and_writes_nothing(cli, tmp_path, words, cause):
    done = cli(*words, status=2)
    assert cause in done.stderr
    assert not done.stdout
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_list_shows_real_resources_and_why_configs_were_left_out(cli):
    assert "smoothquant" in cli("list").stdout
    shown = cli("list", "smoothquant", "--sizes", "33x1000", "--target", "gfx1100").stdout
    baseline = next(line for line in shown.splitlines() if line.lstrip().startswith("1 ")).split()
    registers, lds, spill, occupancy = baseline[1:5]
    # Two rows of four waves each leave one float a wave in LDS.
    assert (lds, spill, occupancy) == ("32", "0", "100%")
    assert 8 < int(registers) < 64
    assert "one pass needs a tile as wide as the row" in shown


@pytest.mark.slow
def test_build_fills_the_cache_without_a_gpu(cli, tmp_path):
    words = ["smoothquant", "--sizes", "4x64", "--dtype", "fp16", "--max-configs", "2", "--target", "gfx1102"]
    assert "2 of 2 configs" in cli("build", *words, env={"CKTUNE_CACHE": str(tmp_path)}).stderr
    assert list(tmp_path.glob("gfx1102/smoothquant-*/*.hsaco"))


def test_help_imports_nothing_heavy():
    script = "import sys, cktune.cli; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout.split()
    assert not {"numpy", "pandas", "scipy", "hip", "cuda", "ziglang", "ray", "sklearn"} & set(loaded)


def test_build_refuses_a_python_provider(cli):
    done = cli("build", "smoothquant", "--sizes", "4x64", "--provider", "native,torch", status=2)
    assert "The torch provider compiles on its device" in done.stderr
