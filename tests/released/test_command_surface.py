"""Every command, flag and choice of release 0.1.0 is still accepted."""

import csv
import json
import shlex
from pathlib import Path

import pytest
from typer.main import get_command

import cktune
from cktune.cli.app import app
from tests.released.samples import RMSNORM, ROWS, RUN_KEYS, SAMPLES

# Each item is one use of one flag. What may be repeated is given twice.
SELECTION = [
    *("--sizes 4x256 --sizes 8x256", "--dtype fp16", "--sweep sweep.toml", "--max-configs 2"),
    *("-O a=1 -O b=2", "--option a=1", "-P a=1,2 -P b=3", "--param a=1,2", "--ck-include include"),
    *("--provider native", "--provider ck", "--provider all"),
]
MODEL = ["--model config.json", "--tokens 1,8 --tokens 16..64", "--tp 2"]
FOLDER = ["--results results", "--reference"]
OUTPUT = ["-o file", "--output file"]
FLAGS = {
    "run": [
        *SELECTION,
        *MODEL,
        *("--from best.json", "--device cpu", "--ray auto", "--results results", "--budget 90s", "--seed 1"),
        *("--strategy model", "--fresh", "--retry-failed", "--timer graph", "--cache warm", "--timeout 5s"),
        *("--dry-run", "--target gfx942", "--json"),
    ],
    "report": [
        *FOLDER,
        *OUTPUT,
        *("--top 2", "--all", "--explain", "--sizes m=4 --sizes m=8", "--dtype bf16", "--device cpu"),
        *(f"--format {form}" for form in ("table", "csv", "json", "md", "html")),
    ],
    "export": [
        *FOLDER,
        *OUTPUT,
        *("--provider native", "--cover 1", "--bundle tuned", "--format json", "--format cpp"),
    ],
    "compare": [*OUTPUT, "--threshold 5%", "--per-config", "--format table", "--format md"],
    "check": [*SELECTION, "--device cpu", "--seed 1", "--timeout 5s"],
    "list": [*SELECTION, "--target gfx950"],
    "build": [*SELECTION, *MODEL, "--target gfx942 --target gfx950", "--into kernels"],
    "devices": [""],
}
ARGUMENTS = {"compare": [["old", "new"]], "devices": [[]]}

# Values that are checked only once the command runs, by the words that come before them.
SMOOTHQUANT, TOPK = "smoothquant --sizes 4x256", "topk --sizes 4x16x2"
ROTARY, MOE = "rotary --sizes 4x2x16", "fused_moe --sizes 4x32x32x2x2"
CHOICES = {
    f"{TOPK} --strategy=": ["auto", "exhaustive", "random", "model"],
    f"{TOPK} --cache=": ["cold", "warm"],
    f"{TOPK} --timer=": ["graph", "stream"],
    f"{TOPK} --provider=": ["native", "all"],
    f"{TOPK} --budget=": ["90", "90s", "5m", "1h30m"],
    f"{TOPK} --target=": ["gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201", "sm_80", "sm_90"],
    f"{TOPK} --sweep=": ["wide"],
    f"{TOPK} --dtype=": ["bf16", "fp16", "fp32"],
    f"{TOPK} -O activation=": ["none", "softmax", "sigmoid"],
    f"{TOPK} -O renormalize=": ["false", "true"],
    f"{TOPK} -O x_stride=32 -O out_stride=": ["4"],
    f"{SMOOTHQUANT} -O out=": ["int8", "fp8"],
    f"{SMOOTHQUANT} -O rounding=": ["truncate", "nearest"],
    f"{SMOOTHQUANT} -O x_stride=512 -O y_stride=": ["512"],
    f"{ROTARY} -O style=": ["half", "interleaved"],
    f"{ROTARY} -O kv_heads=1 -O q_stride=64 -O k_stride=64 -O table_stride=16 -O rotary_dim=": ["8"],
    f"{MOE} -O gating=": ["gate_up", "gate_only"],
    f"{MOE} -O activation=": ["silu", "gelu"],
    f"{MOE} -O routing=": ["uniform", "skewed"],
    "topk --sizes=": ["4X16X2", "4×16×2", "4*16*2", "rows=1k,cols=16,k=2", "1..3x16x2"],
}
RESULTS = ("--results", SAMPLES / "results")


@pytest.fixture(scope="module")
def command():
    return get_command(app)


@pytest.fixture
def in_process(capsys, monkeypatch, tmp_path):
    """Runs a command that needs no device, without the start of a process, and gives its output."""
    monkeypatch.chdir(tmp_path)
    # Not the shared one: a command that has once been parsed without its parent has lost `-h`.
    command = get_command(app)

    def run(*words):
        assert not command.main(list(map(str, words)), "cktune", standalone_mode=False)
        return capsys.readouterr().out

    return run


@pytest.mark.parametrize(("name", "use"), [(name, use) for name, uses in FLAGS.items() for use in uses])
def test_flag_is_accepted(command, name, use, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    Path("include/ck_tile").mkdir(parents=True)
    Path("include/ck_tile/core.hpp").touch()
    for arguments in ARGUMENTS.get(name, [[], ["smoothquant"]]):
        with command.commands[name].make_context(name, [*arguments, *shlex.split(use)]) as context:
            assert context.args == []


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::cktune.CktuneWarning")
@pytest.mark.parametrize("start", CHOICES)
def test_choices_are_accepted(in_process, start):
    def total(value):
        words = ("run", "--target", "gfx942", "--dry-run", "--json", *shlex.split(start + value))
        return json.loads(in_process(*words))["total"]

    assert all(total(value) > 0 for value in CHOICES[start])
    # Or a dry run would not be looking at the value at all.
    with pytest.raises(cktune.InputError):
        total("nonsense")


@pytest.mark.parametrize("flag", ["-h", "--help"])
def test_help(in_process, flag):
    assert all(name in in_process(flag) and in_process(name, flag) for name in FLAGS)


def test_version(in_process):
    assert cktune.__version__ in in_process("--version")


def test_a_dry_run_for_a_model(in_process):
    config = {"model_type": "llama", "hidden_size": 256, "intermediate_size": 512, "num_attention_heads": 4}
    Path("config.json").write_text(json.dumps(config))
    model = ("--model", "config.json", "--tokens", "1,8", "--tp", 2)
    found = json.loads(in_process("run", "rotary", *model, "--dry-run", "--target", "gfx942", "--json"))
    assert found.keys() >= {"total", "seconds", "sizes"}
    assert len(found["sizes"]) == 2
    assert all("heads=2 " in size["label"] for size in found["sizes"])


def test_the_flags_of_report(in_process):
    chosen = ("report", "smoothquant", *RESULTS, "--sizes", "m=4", "--dtype", "bf16", "--device", "cpu")
    in_process(*chosen, "--all", "--format", "csv", "-o", "file")
    rows = list(csv.DictReader(Path("file").read_text().splitlines()))
    assert [(row["m"], row["rank"]) for row in rows] == [("4", "1"), ("4", "2"), ("4", "3")]
    (stored,) = (SAMPLES / "results" / "smoothquant").glob("*/4x256-*.csv")
    assert rows[0].keys() >= set(stored.read_text().splitlines()[0].split(","))
    assert 1 <= len(json.loads(in_process(*chosen, "--top", 1, "--format", "json"))) < 3
    assert "smoothquant" in in_process(*chosen, "--explain")
    assert "|" in in_process(*chosen, "--format", "md")
    assert "<html" in in_process(*chosen, "--format", "html")


def test_the_reference_results(in_process):
    rows = json.loads(in_process("report", "topk", "--reference", "--top", 1, "--format", "json"))
    assert rows[0].keys() >= ROWS[0].keys()
    in_process("export", "topk", "--reference", "--format", "json", "--output", "best.json")
    assert {entry["operator"] for entry in json.loads(Path("best.json").read_text())["entries"]} == {"topk"}


def test_a_regression_exits_1(cli, in_process, tmp_path):
    in_process("export", "topk", *RESULTS, "-o", "less.json")
    cli("compare", SAMPLES / "best.json", "less.json", "--threshold", "5%", "-o", "out.md", status=1)
    assert "missing" in (tmp_path / "out.md").read_text()


def test_compare_per_config(in_process):
    assert "rmsnorm" in in_process("compare", SAMPLES / "results", SAMPLES / "results", "--per-config")


def test_bad_input_exits_2(cli):
    done = cli("report", "--results", "absent", status=2)
    assert (done.stdout, "absent" in done.stderr) == ("", True)


def test_list_shows_the_operators(in_process):
    listed = in_process("list")
    assert all(name in listed for name in ("smoothquant", "topk", "rotary", "fused_moe"))


@pytest.mark.slow
def test_devices(cli):
    assert "cpu" in cli("devices").stdout


@pytest.mark.slow
def test_build_fills_the_cache_that_the_environment_names_and_list_shows_it(cli, tmp_path):
    selection = (RMSNORM, "--sizes", "4x256", "--max-configs", 1, "--target", "gfx950")
    env = {"CKTUNE_CACHE": str(tmp_path / "cache")}
    cli("build", *selection, env=env)
    assert any(path.is_file() for path in (tmp_path / "cache").rglob("*"))
    assert "gfx950" in cli("list", *selection, env=env).stdout


@pytest.mark.slow
def test_the_flags_of_run(cli, tmp_path):
    words = """run smoothquant --sizes 4x256 2x256 --dtype fp16 -O rounding=nearest -P vector_n=1,2
        --max-configs 2 --provider native --device cpu --results here --budget 1h30m --strategy model
        --seed 1 --fresh --retry-failed --cache warm --timeout 2m --json"""
    counts = json.loads(cli(*words.split(), "--sweep", SAMPLES / "sweep.toml").stdout)
    assert counts.keys() >= RUN_KEYS
    assert (counts["measured"], counts["reused"], counts["failed"], counts["unsolved"]) == (4, 0, 0, [])
    assert counts["total"] > 4
    assert (tmp_path / counts["log"]).parent == tmp_path / "here" / "logs"
    tables = [tmp_path / table for table in counts["tables"]]
    assert [table.parent for table in tables] == [tmp_path / "here" / "smoothquant" / "cpu-gfx942"] * 2
    rows = [row for table in tables for row in csv.DictReader(table.read_text().splitlines())]
    assert {(row["dtype"], row["rounding"], row["status"]) for row in rows} == {("fp16", "nearest", "ok")}
