"""`--provider` lists, a user's own provider, and what the exports and lookups make of them."""

import csv
import json
import re
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest

import cktune
from cktune.api.select import Request, select_for_run
from cktune.devices.targets import find_target
from cktune.operators.registry import find_operator, select_implementations
from cktune.spec.python import unmet_requirement
from cktune.workloads.support import drop_unsupported
from tests.reporting import synthetic

SORTED = """
    def run(x, k, *, kind):
        order = np.argsort(-x, axis=1, kind="stable")
        order = np.where(np.isnan(x).any(1, keepdims=True), np.lexsort((-x, ~np.isnan(x))), order)[:, :k]
        values = np.take_along_axis(x, order, 1)
        return values, order[:, ::-1] if kind == "backwards" else order

    IMPLEMENTATION = implement("topk", run, space={"kind": ["right", "backwards"]})
"""


def names(operator, provider):
    return [each.provider for each in select_implementations(find_operator(operator), provider)]


def test_a_list_names_each_provider_once_and_all_keeps_its_meaning():
    assert names("fused_moe", "all") == ["native", "ck"]
    assert names("fused_moe", " vLLM, all,native,") == ["vllm", "native", "ck"]
    with pytest.raises(cktune.InputError, match="Unknown topk provider 'vllm'"):
        names("topk", "vllm")


def test_a_model_gets_the_operators_that_the_provider_has_at_its_own_token_counts():
    config = {"hidden_size": 2048, "moe_intermediate_size": 768, "num_experts": 128, "num_experts_per_tok": 8}
    Path("config.json").write_text(
        json.dumps(
            {**config, "model_type": "qwen3_moe", "num_attention_heads": 32, "intermediate_size": 6144}
        )
    )
    selections = select_for_run(Request(model=Path("config.json"), provider="vllm"), print)
    assert [selection.operator.name for selection in selections] == ["fused_moe", "gemm"]
    warned = []
    (selection,) = drop_unsupported(selections, find_target("gfx942"), warned.append)
    assert warned and all("Left out the vllm provider for gemm" in each for each in warned)
    tokens = [problem.tokens for problem in selection.problems()]
    assert (len(tokens), tokens[5], tokens[-2]) == (18, 24, 3072)


@pytest.fixture
def installed(monkeypatch):
    versions = {}

    def version(name):
        if name not in versions:
            raise metadata.PackageNotFoundError(name)
        return versions[name]

    monkeypatch.setattr("cktune.spec.python.metadata.version", version)
    return versions


def test_installed_names_the_providers_that_it_leaves_out(installed):
    installed |= {"vllm": "0.36.1.dev3+rocm7", "sglang": "0.1.2"}
    notes = []
    (selection,) = select_for_run(Request("fused_moe", provider="installed"), notes.append)
    kept = {space.implementation.provider for space in selection.spaces}
    assert kept >= {"native", "vllm"} and not kept & {"sglang", "torch"}
    assert any("sglang provider" in note and "0.1.2 is installed. Run `pip install" in note for note in notes)
    assert "vllm>=9, and 0.36.1.dev3+rocm7 is" in unmet_requirement(["vllm>=9"])


@pytest.mark.slow
def test_a_package_of_the_wrong_version_gets_one_line(cli):
    Path("site/sglang-0.1.2.dist-info").mkdir(parents=True)
    Path("site/sglang-0.1.2.dist-info/METADATA").write_text("Name: sglang\nVersion: 0.1.2\n")
    env = {"PYTHONPATH": f"{Path('site').resolve()}:{Path(cktune.__file__).parents[1]}", "COLUMNS": "300"}
    words = ("run", "fused_moe", "--sizes", "1x32x32x2x1", "--dtype", "fp16", "--device", "cpu")
    line = cli(*words, "--provider", "sglang", status=2, env=env).stderr.splitlines()[-1]
    assert line.startswith("error: Cannot run the sglang provider: it needs sglang>=") and "0.1.2 is" in line
    assert not Path("results").exists()


@pytest.mark.slow
def test_a_users_provider_is_ranked_beside_ours_and_never_launched(write, cli):
    path = write(SORTED, "by_sorting.py")
    words = ("topk", "--sizes", "4x16x2", "--dtype", "fp32", "--device", "cpu", "--max-configs", "2")
    cli("run", *words, "--provider", f"native,{path}", "--budget", "1h")
    table = cktune.tune(
        "topk", sizes="4x16x2", dtype="fp32", device="cpu", max_configs=1, provider=["native", path]
    )
    assert set(table["provider"]) == {"native", "by_sorting"}
    rows = json.loads(cli("report", "--all", "--format", "json").stdout)
    assert {r["config"]["kind"]: r["status"] for r in rows if r["provider"] == "by_sorting"} == {
        "right": "ok",
        "backwards": "wrong",
    }

    cli("export", "-o", "best.json")
    cli("export", "--bundle", "bundle")
    assert [e["provider"] for e in json.loads(Path("bundle/best.json").read_text())["entries"]] == ["native"]
    problem = {"rows": 4, "cols": 16, "k": 2, "dtype": "fp32"}
    assert "pipeline" in cktune.load("best.json").config("topk", **problem)
    assert cktune.load("best.json", provider="by_sorting").config("topk", **problem) == {"kind": "right"}
    x, indices = np.arange(64, dtype=np.float32).reshape(4, 16), np.zeros((4, 2), np.int32)
    cktune.load("best.json").call("topk", x=x, values=np.zeros((4, 2), np.float32), indices=indices)
    assert (indices == [15, 14]).all()

    assert "by_sorting entries of topk are left out" in cli("run", "--from", "best.json", "--dry-run").stderr
    again = cli("run", "topk", "--from", "best.json", "--provider", path, "--device", "cpu", "--json")
    assert json.loads(again.stdout)["measured"] == 1


def test_a_file_for_another_operator_or_with_a_taken_name_is_refused(write):
    with pytest.raises(cktune.InputError, match="implements topk, not rotary"):
        names("rotary", write(SORTED))
    with pytest.raises(cktune.InputError, match="'ck' is a built-in provider"):
        names("topk", write(SORTED, "ck.py"))
    with pytest.raises(cktune.InputError, match="give the file to --provider"):
        find_operator(write(SORTED))


def test_tables_and_exports_say_which_provider_is_fastest(cli):
    ours = synthetic.timed({tile: 10 + tile for tile in range(1, 8)})
    synthetic.save(Path("results"), ours, synthetic.timed({1: 40, "=2+2": 30, 3: 35}, provider="torch"))
    shown = json.loads(cli("report", "--top", "2", "--format", "json").stdout)
    assert [(row["provider"], row["time_us"]) for row in shown][1:3] == [("native", 12), ("torch", 30)]

    done = cli("export", "-o", "best.csv")
    assert "native ranked first and beat torch at 1 size, by up to 2.73x" in done.stderr
    rows = list(csv.DictReader(Path("best.csv").read_text().splitlines()))
    assert [(r["provider"], r["m"], r["tile"], float(r["time_us"])) for r in rows] == [
        ("native", "64", "1", 11),
        ("torch", "64", "'=2+2", 30),
    ]


@pytest.mark.slow
def test_a_run_counts_and_compares_with_a_provider_that_an_earlier_run_tuned(write, cli):
    slow = SORTED.replace("order = np.argsort", '__import__("time").sleep(0.02); order = np.argsort')
    words = ("topk", "--sizes", "4x16x2", "--dtype", "fp32", "--device", "cpu", "--max-configs", "2")
    cli("run", *words, "--provider", write(slow, "by_sorting.py"), "--budget", "1h")
    said = " ".join(cli("run", *words, "--budget", "1h").stdout.split())
    assert "2 of 2 by_sorting configs" in said and "1 failed (1 wrong)" in said
    assert re.search(r"native is (.* as fast as|too noisy to tell from) by_sorting", said)
