"""`report` and `export` take whatever names a thing for `run`."""

import csv
import io
import json
from pathlib import Path

import pytest

from tests.reporting.synthetic import CPU, save, timed

EXAMPLE = Path(__file__).parents[2] / "examples" / "silu_mul" / "silu_mul.py"


@pytest.fixture(autouse=True)
def tuned(results, tmp_path):
    """Each history has an `m` of its own."""
    save(
        results,
        timed({1: 1.0}, m=1),
        timed({1: 1.0}, m=2, operator="fused_moe", dtype="fp16"),
        timed({1: 1.0}, m=3, operator="silu_mul", dtype="fp32", device=CPU),
        *(timed({1: 1.0}, m=m, provider=name) for m, name in ((4, "ck"), (5, "torch"), (6, "MyKernel"))),
    )
    (tmp_path / "sizes.csv").write_text("m,n\n4,4096\n5,4k\n99,99\n")
    (tmp_path / "own.csv").write_text("N;M;dtype\n4.096;3;fp32\n99;99;\n")
    (tmp_path / "untuned.csv").write_text("m,n\n99,99\n")
    (tmp_path / "renamed.py").write_text(EXAMPLE.read_text())
    for name in ("silu_mul.hip", "silu_mul.toml"):
        (tmp_path / name).write_text(EXAMPLE.with_name(name).read_text())


def kept(cktune, command, *words):
    ran = cktune(command, *words, "--format", "json")
    assert ran.status == 0, ran.err
    found = json.loads(ran.out)
    return sorted(row["problem"]["m"] for row in (found if command == "report" else found["entries"]))


@pytest.mark.parametrize("command", ["report", "export"])
@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["fused-moe"], [2]),
        ([" Fused_MoE "], [2]),
        (["renamed.py"], [3]),
        (["elsewhere/silu_mul.py"], [3]),
        (["--dtype", "bfloat16"], [1, 4, 5, 6]),
        (["--dtype", "torch.float16"], [2]),
        (["--dtype", "Half"], [2]),
        (["--dtype", "float"], [3]),
        (["--device", "HIP:0,2"], [1, 2, 4, 5, 6]),
        (["--device", "hip:all"], [1, 2, 4, 5, 6]),
        (["--device", "cpu:gfx942"], [3]),
        (["--device", "auto"], [1, 2, 3, 4, 5, 6]),
        (["smoothquant", "--sizes", "sizes.csv", "1x4k"], [1, 4, 5]),
        (["silu_mul", "--sizes", "own.csv"], [3]),
        (["elsewhere/silu_mul.py", "--sizes", "own.csv"], [3]),
        (["renamed.py", "--sizes", "own.csv"], [3]),
    ],
    ids=str,
)
def test_operators_dtypes_devices_and_sizes(cktune, command, words, expected):
    assert kept(cktune, command, *words) == expected


@pytest.mark.parametrize(
    ("provider", "expected"),
    [
        ("CK", [4]),
        ("ck, torch", [4, 5]),
        ("all", [1, 2, 3, 4]),
        ("installed", [1, 2, 3, 4, 5, 6]),
        ("kernels/MyKernel.py", [6]),
    ],
)
def test_providers(cktune, provider, expected):
    assert kept(cktune, "export", "--provider", provider) == expected


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["fused-mo"], "Did you mean 'fused_moe'?"),
        (["nowhere.py"], "Cannot read nowhere.py"),
        (["--dtype", "float64"], "untuned dtype 'float64'"),
        (["--device", "cuda:0"], "Choose from: hip"),
        (["--sizes", "sizes.csv"], "Name it before --sizes"),
        (["smoothquant", "--sizes", "untuned.csv"], "No result has a size of untuned.csv"),
        (["--provider", "ck,vlm"], "untuned provider 'vlm'"),
    ],
    ids=str,
)
def test_what_names_nothing_is_refused(cktune, words, message):
    ran = cktune("export", *words)
    assert (ran.status, ran.out) == (2, "") and message in ran.err


@pytest.mark.parametrize("name", ["best.csv", "BEST.CSV"])
def test_an_export_named_csv_is_csv(cktune, tmp_path, name):
    cktune("export", "fused-moe", "--dtype", "float16", "-o", name)
    (row,) = csv.DictReader(io.StringIO((tmp_path / name).read_text()))
    assert (row["operator"], row["m"], row["tile"]) == ("fused_moe", "2", "1")


@pytest.mark.parametrize(
    ("words", "warning"),
    [
        (["compare", "results", "results", "-o", "c.csv"], "no .csv files, so c.csv has the table format"),
        (["report", "-o", "r.XLSX"], "no .xlsx files, so r.XLSX has the table format"),
        (["export", "-o", "best.md"], "no .md files, so best.md has the json format"),
        (["report", "--dtype", "fp16", "--dtype=bf16"], "--dtype is given 2 times, and only the last counts"),
        (["export", "--provider", "ck", "--provider", "torch"], "--provider is given 2 times"),
    ],
)
def test_what_is_not_done_as_it_was_typed_gets_a_warning(cktune, words, warning):
    ran = cktune(*words)
    assert ran.status == 0 and warning in ran.err


@pytest.mark.parametrize(
    "words",
    [["-o", "r.txt"], ["-o", "r.xlsx", "--format", "csv"], ["--sizes", "1x4k", "4x4k", "--all", "--all"]],
)
def test_what_is_done_as_it_was_typed_gets_none(cktune, words):
    assert "warning" not in cktune("report", *words).err


def test_a_folder_for_a_file_is_not_taken_for_a_full_disk(cktune):
    ran = cktune("report", "-o", "results")
    assert ran.status == 2 and "Is a directory. Choose another place." in ran.err
