"""The real servers run each quantised format in Triton's interpreter, within our reference's bounds."""

import json
import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from cktune.api.report import read_ranking

HERE = Path(__file__).resolve().parent
ENV = {
    "PYTHONPATH": os.pathsep.join(map(str, (HERE.parents[1], HERE / "stand_ins"))),
    "TRITON_INTERPRET": "1",
}
LAYER = "E=3,N=256,device_name=Stand-in_GPU"
NAMES = {
    "vllm": {
        "block": f"{LAYER},dtype=fp8_w8a8,block_shape=[128,128]",
        "channel": f"{LAYER},dtype=fp8_w8a8",
        "tensor": f"{LAYER},dtype=fp8_w8a8",
        "int4": f"{LAYER},dtype=int4_w4a16",
    },
    "sglang": {
        "block": f"{LAYER},dtype=fp8_w8a8,block_shape=[128, 128]",
        "channel": f"{LAYER},dtype=fp8_w8a8,per_channel_quant=True",
        "tensor": f"{LAYER},dtype=fp8_w8a8",
        "int4": "E=3,N=128,device_name=Stand-in_GPU,dtype=int4_w4a16",
    },
}
TILES = {"BLOCK_SIZE_M": 16, "BLOCK_SIZE_N": 128, "BLOCK_SIZE_K": 128, "GROUP_SIZE_M": 2}

pytestmark = pytest.mark.slow


def require(server):
    if not find_spec(server):
        pytest.skip(f"needs {server}; see .ci/install-servers")


def printed_by(script, *words, env=None):
    command = [sys.executable, HERE / script, *words]
    done = subprocess.run(command, env={**os.environ, **ENV, **(env or {})}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


@pytest.mark.parametrize(("server", "fnuz"), [("vllm", ""), ("vllm", "fnuz"), ("sglang", "fnuz")])
def test_a_server_runs_each_format_and_reads_its_export(server, fnuz, tmp_path):
    require(server)
    found = printed_by("format_calls.py", server, tmp_path, env={"STAND_IN_FNUZ": fnuz})

    assert len(found["outside"]) == 15 + bool(fnuz)
    for shares in (found["outside"], found["baselines"]):
        assert shares == dict.fromkeys(shares, 0)
    assert min(found["spoiled"].values()) > 0.9
    assert found["layouts"] == {**dict.fromkeys(("block", "channel", "tensor"), fnuz or None), "int4": None}
    if server == "sglang":
        assert found["padded"] == ["fnuz_" * bool(fnuz) + "padded_w1_128_w2_128", 0]
    else:
        assert "a kernel that is not Triton's" in found["refusal"]
    assert [name for name in found["late imports"] if name.partition(".")[0] in (server, "torch")] == []

    for form, name in NAMES[server].items():
        in_sglang = [f"configs/triton_3_6_0/{name}{end}.json" for end in ("", "_down")]
        assert found["files"][form] == (in_sglang if server == "sglang" else [f"{name}.json"])
        tuned, untuned = found["read back"][form]
        assert TILES.items() <= tuned.items()
        assert tuned.get("SPLIT_K") == (1 if (server, form) == ("vllm", "int4") else None)
        assert untuned == found["defaults"][form]

    assert_gemm_findings(found["gemm"], server, fnuz)


def assert_gemm_findings(found, server, fnuz):
    assert found["outside"] == dict.fromkeys(found["outside"], 0)
    assert len(found["outside"]) == 5 + bool(fnuz) + 3 * (server == "sglang")
    assert found["two blocks a step"] > 0.9
    assert found["layout"] == ("_".join([fnuz, "padded_w_256"]).strip("_") if server == "vllm" else fnuz)
    assert found["late imports"] == []

    block = "[128,128]" if server == "vllm" else "[128, 128]"
    assert found["files"] == [f"N=136,K=512,device_name=Stand-in_GPU,dtype=fp8_w8a8,block_shape={block}.json"]
    folder = Path(found["folder"])
    assert folder.is_relative_to(Path(find_spec(server).origin).resolve().parent)
    assert any(folder.glob("N=*,K=*,block_shape=*.json"))
    default = {"BLOCK_SIZE_M": 64, "BLOCK_SIZE_N": 128, "BLOCK_SIZE_K": 128, "GROUP_SIZE_M": 32}
    default |= {"num_warps": 4, "num_stages": 2 if server == "vllm" else 3}
    before, tuned, untuned = found["launched"]
    assert before == untuned == default
    assert (tuned["BLOCK_SIZE_M"], tuned["BLOCK_SIZE_N"], tuned["GROUP_SIZE_M"]) == (16, 32, 2)
    assert found["next baseline"] == tuned
    assert ("VLLM_BATCH_INVARIANT" in found["refusal"]) == (server == "vllm")


@pytest.mark.parametrize(("server", "status"), [("vllm", "ok"), ("sglang", "wrong")])
def test_a_k_step_of_two_blocks_of_scales_is_reported_as_the_server_runs_it(server, status, cli, tmp_path):
    """vLLM's launcher shortens the step. SGLang's kernel gives both blocks the scales of the first."""
    require(server)
    name = f"{NAMES[server]['block']}.json"
    (tmp_path / name).write_text(json.dumps({"2": {**TILES, "BLOCK_SIZE_K": 256}}))
    words = ("fused_moe", "--sizes", "1x256x256x3x1", "--device", "cpu:gfx942", "--provider", server)
    limits = ("--budget", "1h", "--timeout", "10m")
    env = {**ENV, "STAND_IN_FNUZ": "1"}
    said = cli("run", *words, "--from", name, *limits, status=int(status != "ok"), env=env).stderr
    assert bool(re.search(r"BLOCK_SIZE_K=256 .* failed \(wrong\)", said)) == (status == "wrong")
    (group,) = read_ranking(tmp_path / "results").groups
    assert group.study.problem.quant == "fp8_block"
    found = {row.trial.config.BLOCK_SIZE_K: (row.trial.status, row.trial.layout) for row in group.rows}
    assert found == {128: ("ok", "fnuz"), 256: (status, "fnuz")}


def test_our_arithmetic_is_that_of_vllm_and_transformers():
    require("vllm")
    found = printed_by("peer_values.py")
    assert len(found) == 16
    for case, (compared, differing) in found.items():
        assert compared > 2000, case
        # Dividing by a scale, or multiplying by its reciprocal, decides a few fp8 ties differently.
        assert differing <= (compared // 500 if "fp8" in case else 0), case
