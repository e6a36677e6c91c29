"""What the servers' providers make of the dense GEMM and its files, with no server installed."""

import json

import pytest

from cktune.api.select import Request, select_for_run
from cktune.core.errors import InputError
from cktune.core.params import Problem
from cktune.core.server_choices import Choice, ServerChoices
from cktune.devices.targets import find_target
from cktune.operators.registry import find_operator, implementation_of
from cktune.spec.problem import make_problem
from cktune.workloads.selection import Selection
from tests.reporting import synthetic
from tests.servers import test_config_files as moe

GEMM = find_operator("gemm")
FILE = "N=576,K=7168,device_name=X,dtype=fp8_w8a8,block_shape=[128,128].json"
ENTRY = {"BLOCK_SIZE_M": 32, "BLOCK_SIZE_N": 64, "BLOCK_SIZE_K": 128, "GROUP_SIZE_M": 4}
LAUNCH = {"num_warps": 4, "num_stages": 3}


def problem_of(m=16, **options):
    return make_problem(GEMM, {"m": m, "n": 576, "k": 7168}, None, {"quant": "fp8_block", **options})


def tuned(m, folder, provider="vllm"):
    choices = {count: Choice({"tile": 1}, None, {"tile": 1}) for count in (1, m, 4096)}
    details = ServerChoices(FILE, choices, {"tile": 1}, {}, folder=str(folder)).to_details()
    fields = {"operator": "gemm", "provider": provider, "dimensions": GEMM.dimensions, "details": details}
    return synthetic.timed({1: 20, 5: 10}, problem=Problem(problem_of(m)), **fields)


@pytest.mark.parametrize("server", ["vllm", "sglang"])
def test_the_export_says_where_the_files_go_and_does_not_write_there(server, cli, tmp_path):
    package = tmp_path / "site packages" / "configs"
    package.mkdir(parents=True)
    synthetic.save(tmp_path / "results", tuned(16, package, server))
    said = cli("export", "--format", server, "-o", "out").stderr
    assert f"\ncp {tmp_path}/out/N=*.json '{package}/'\n" in said
    assert "only from inside its package" in said and "MoE" not in said and "Start the server" not in said
    assert list(package.iterdir()) == []
    (file,) = (tmp_path / "out").iterdir()
    assert file.name == FILE
    assert json.loads(file.read_text()) == {"1": {"tile": 1}, "16": {"tile": 5}, "4096": {"tile": 1}}


def test_one_export_holds_the_moe_and_the_gemm():
    files, warnings = moe.export(tuned(16, "/configs"), moe.tuned(16, {1: 20, 5: 10}))
    assert set(files) == {FILE, moe.FILE}
    assert "the MoE's files" in warnings and "the GEMM's files" in warnings


@pytest.fixture
def audit(tmp_path):
    """Returns the audited problem, and the entry that the server would be given."""

    def run(provider="vllm", name=FILE, entry=ENTRY, arch="sm_90", **request):
        (tmp_path / name).write_text(json.dumps({"16": entry}))
        (selection,) = select_for_run(Request(provider=provider, export=tmp_path / name, **request), print)
        ((problem, chosen),) = selection.choices(selection.problems(), find_target(arch)).items()
        ((space, valid),) = chosen.items()
        return problem, dict(space.implementation.plan(problem, valid.configs[-1], find_target(arch)).details)

    return run


def test_a_files_name_gives_the_whole_layer(audit):
    assert audit() == (problem_of(), ENTRY | LAUNCH)
    assert audit(operator="gemm", sizes=["1x576x7168", "1x128x128"]) == audit()
    assert audit(name="renamed.json", operator="gemm", sizes=["1x576x7168"]) == audit()


@pytest.mark.parametrize(
    ("provider", "arch", "step", "runs_as"),
    [
        ("vllm", "gfx942", 64, 64),
        ("sglang", "gfx942", 64, 128),
        ("sglang", "sm_90", 64, 64),
        ("vllm", "sm_90", 256, 256),
        ("sglang", "gfx942", 256, 256),
    ],
)
def test_a_k_step_is_audited_as_the_server_runs_it(audit, provider, arch, step, runs_as):
    assert audit(provider, entry=ENTRY | {"BLOCK_SIZE_K": step}, arch=arch)[1]["BLOCK_SIZE_K"] == runs_as


def test_sglang_splits_k_on_hopper(audit):
    entry = ENTRY | {"SPLIT_K": 8}
    assert audit("sglang", entry=entry)[1] == entry | LAUNCH | {"SWAP_AB": False}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"name": FILE.replace("fp8", "int8")}, "only the servers' block-fp8 GEMM"),
        (
            {"name": "N=576,K=7168,device_name=X,dtype=fp8_w8a8_channelwise.json"},
            "only the servers' block-fp8",
        ),
        ({"name": FILE.replace("128,128", "32, 32")}, "blocks of 32x32"),
        ({"name": FILE.replace("7168", "7000")}, "k of 128"),
        ({"name": "renamed.json", "operator": "gemm"}, "`gemm --sizes`"),
        ({"operator": "fused_moe"}, "is named as a file for gemm"),
        ({"operator": "gemm", "sizes": ["1x512x7168"]}, "another layer than N=512, K=7168"),
        ({"options": {"quant": "int8"}}, "is for quant=fp8_block, and the layer is"),
        ({"provider": "torch"}, "--provider vllm or --provider sglang"),
        ({"entry": ENTRY | {"SPLIT_K": 2}}, "for SGLang on sm_90"),
        ({"provider": "sglang", "entry": ENTRY | {"SPLIT_K": 3}}, "power of two"),
        ({"provider": "sglang", "entry": ENTRY | {"SPLIT_K": 1}}, "takes no SPLIT_K"),
        ({"entry": ENTRY | {"kpack": 1}}, "takes no kpack"),
    ],
)
def test_a_file_that_does_not_fit_gets_the_cause(audit, changes, message):
    with pytest.raises(InputError, match=message):
        audit(**changes)


@pytest.mark.parametrize(
    ("arch", "options", "reason"),
    [
        ("gfx942", {"quant": "fp8_channel"}, "only with -O quant=fp8_block"),
        ("sm_80", {}, "no e4m3 on sm_80"),
        ("gfx942", {"x_fp8": "ocp"}, "Use x_fp8=chip"),
        ("gfx90a", {}, "Use x_fp8=ocp"),
        ("gfx950", {"weight_fp8": "fnuz"}, "Use weight_fp8=ocp"),
    ],
)
def test_what_a_server_would_compute_otherwise_is_refused(arch, options, reason):
    assert reason in implementation_of(GEMM, "vllm").unsupported(problem_of(**options), find_target(arch))


@pytest.mark.parametrize(
    ("provider", "arch", "steps", "splits"),
    [
        ("vllm", "sm_90", {64, 128}, {1}),
        ("sglang", "sm_90", {64, 128}, {1, 2, 4, 8, 16}),
        ("vllm", "gfx1201", {64, 128}, {1}),
        ("sglang", "gfx1201", {128}, {1}),
    ],
)
def test_the_sweep_has_only_what_the_server_runs_as_written(provider, arch, steps, splits):
    (space,) = Selection(GEMM, provider=provider).spaces
    configs = space.choose(problem_of(), find_target(arch)).configs
    assert ({c.BLOCK_SIZE_K for c in configs}, {c.SPLIT_K for c in configs}) == (steps, splits)
