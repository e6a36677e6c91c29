"""Users' Triton kernels, with the real compiler and in the interpreter."""

import json
from importlib.util import find_spec
from pathlib import Path

import pytest

HERE = Path(__file__).resolve().parent
EXAMPLE = HERE.parents[1] / "examples" / "triton_rmsnorm.py"

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not find_spec("triton"), reason="needs torch and triton")]


def rows_by_fault(cli):
    rows = json.loads(cli("report", "--all", "--format", "json").stdout)
    return {row["config"]["fault"]: row for row in rows}


def test_each_fault_of_a_triton_config_costs_one_row(cli, tmp_path):
    env = {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path / "triton")}
    words = ("run", HERE / "compiled_triton.py", "--device", "cpu", "--budget", "1h", "--timeout", "25s")
    cli(*words, "--sizes", "40", env=env)

    rows = rows_by_fault(cli)
    assert {fault: row["status"] for fault, row in rows.items()} == {
        "none": "ok",
        "also none": "ok",
        "does not compile": "compile_error",
        "crashes the compiler": "compile_error",
        "hangs the compiler": "compile_error",
        "raises": "launch_error",
        "hangs": "timeout",
        "one element": "wrong",
    }
    assert "Aborted" in rows["crashes the compiler"]["reason"]
    assert "within 25 s" in rows["hangs the compiler"]["reason"]
    assert "static_assert" in rows["does not compile"]["reason"]
    assert (rows["none"]["registers"], rows["none"]["spill_bytes"], rows["none"]["lds_bytes"]) == (37, 8, 0)

    # Another size finds its kernels compiled.
    cli(*words, "--sizes", "50", "-P", "fault=none", env=env)
    compiles = [line.split() for line in (tmp_path / "compiles").read_text().splitlines()]
    compilers = [pid for pid, hit in compiles if hit == "False"]
    assert len(compilers) == 5
    # Workers only read the cache. The second run's compiler found its kernel there too.
    assert {pid for pid, hit in compiles if hit == "True"}.isdisjoint(compilers)


def test_the_example_is_short_and_passes(cli, device):
    assert len(EXAMPLE.read_text().splitlines()) < 40
    words = ("--sizes", "3x1500", "--max-configs", "3", "--device", device)
    assert "triton_rmsnorm (python): 3 ok" in cli("check", EXAMPLE, *words).stdout


@pytest.mark.parametrize("timer", ["graph", "stream"])
def test_each_fault_on_a_gpu_costs_one_row(cli, device, timer):
    if device == "cpu":
        pytest.skip("needs --device hip or cuda")
    words = ("--sizes", "100000", "--device", device, "--timer", timer, "--timeout", "30s")
    cli("run", HERE / "gpu_triton.py", *words, "--strategy", "exhaustive")
    rows = rows_by_fault(cli)
    assert {fault: row["status"] for fault, row in rows.items()} == {
        **dict.fromkeys(("none", "many launches", "also none"), "ok"),
        "unwritten": "wrong",
        "far write": "crashed",
        "spins": "timeout",
        "too much LDS": "compile_error",
        "waits": "launch_error",
    }, [row["reason"] for row in rows.values()]
    assert "cannot be queued" in rows["waits"]["reason"] and rows["none"]["registers"] > 0
