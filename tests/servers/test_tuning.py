"""Tunes the real vLLM and SGLang in Triton's interpreter, and has each one's lookup read the export."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import pytest

from cktune.api.report import read_ranking
from tests.reporting import synthetic

HERE = Path(__file__).resolve().parent
ENV = {
    "PYTHONPATH": os.pathsep.join(map(str, (HERE.parents[1], HERE / "stand_ins"))),
    "TRITON_INTERPRET": "1",
}
VARIABLES = {"vllm": "VLLM_TUNED_CONFIG_FOLDER", "sglang": "SGLANG_MOE_CONFIG_DIR"}
LOOKUP = """
import importlib, json, sys
from cktune.operators.registry import find_operator
from cktune.spec.problem import make_problem
server = importlib.import_module(f"cktune.operators.fused_moe.{sys.argv[1]}_server")
size = {"tokens": 1, "hidden": 64, "intermediate": 32, "experts": 4, "topk": 2}
layer = make_problem(find_operator("fused_moe"), size, "fp16")
found = {n: server.present_choice(layer.replace(tokens=n))[0] for n in (5, 64, 5000)}
print(json.dumps([found, {n: server.default_choice(layer.replace(tokens=n)) for n in (64, 4096)}]))
"""

pytestmark = pytest.mark.slow


@pytest.fixture(params=list(VARIABLES))
def server(request):
    if not find_spec(request.param):
        pytest.skip(f"needs {request.param}; see .ci/install-servers")
    return request.param


def test_an_audited_entry_is_exported_and_the_server_then_picks_it(server, cli, tmp_path):
    mine = {"BLOCK_SIZE_M": 32, "BLOCK_SIZE_N": 32, "BLOCK_SIZE_K": 16, "GROUP_SIZE_M": 4, "kpack": 2}
    (tmp_path / "mine.json").write_text(json.dumps({"5": mine}))
    words = (
        "fused_moe",
        "--sizes",
        "1x64x32x4x2",
        "--dtype",
        "fp16",
        "--device",
        "cpu",
        "--provider",
        server,
    )
    cli("run", *words, "--from", "mine.json", "--budget", "1h", "--timeout", "10m", env=ENV)
    (group,) = read_ranking(tmp_path / "results").groups
    assert [row.trial.status for row in group.rows] == ["ok", "ok"]
    assert f"{server} " in group.study.build.packages and "triton 3." in group.study.build.packages

    # The interpreter's times mean nothing, so the entry is given an invented one that wins.
    times = {row.trial.config: 20 if row.is_baseline else 10 for row in group.rows}
    trials = [
        replace(row.trial, measurement=synthetic.measured(times[row.trial.config])) for row in group.rows
    ]
    synthetic.write_log(tmp_path / "invented", [group.study, *trials], device=group.device)
    cli("export", "--results", "invented", "--format", server, "-o", "folder")

    env = {**os.environ, **ENV, VARIABLES[server]: str(tmp_path / "folder")}
    done = subprocess.run([sys.executable, "-c", LOOKUP, server], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "config file not found" not in (done.stdout + done.stderr).lower()
    found, default = json.loads(done.stdout.splitlines()[-1])
    assert mine.items() <= found["5"].items()
    assert (found["64"], found["5000"]) == (default["64"], default["4096"])


def test_vllm_is_searched_with_its_weights_padded_as_on_rocm(cli, tmp_path):
    if not find_spec("vllm"):
        pytest.skip("needs vllm; see .ci/install-servers")
    words = (
        "fused_moe",
        "--sizes",
        "1x256x32x4x1",
        "--dtype",
        "fp16",
        "--device",
        "cpu",
        "--provider",
        "vllm",
    )
    tiles = ("-PBLOCK_SIZE_N=64", "-PBLOCK_SIZE_K=128", "--max-configs", "3", "--timeout", "10m")
    cli("run", *words, *tiles, "--budget", "1h", env={**ENV, "STAND_IN_ROCM_PADDING": "1"})
    (group,) = read_ranking(tmp_path / "results").groups
    assert [(row.trial.status, row.trial.layout) for row in group.rows] == [("ok", "padded_w1_256")] * 3
