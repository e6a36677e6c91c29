"""What the servers' providers make of quantised formats and their files, with no server installed."""

import json
from dataclasses import replace

import pytest

from cktune.api.select import Request, select_for_run
from cktune.core.errors import InputError
from cktune.core.params import Params, Problem
from cktune.core.server_choices import ServerChoices
from cktune.devices.targets import find_target
from cktune.operators.registry import find_operator, implementation_of
from cktune.spec.problem import chosen_options, make_problem
from cktune.workloads.selection import Selection
from tests.servers.test_config_files import export, tuned

MOE = find_operator("fused_moe")
ENTRY = {"BLOCK_SIZE_M": 32, "BLOCK_SIZE_N": 64, "BLOCK_SIZE_K": 256, "GROUP_SIZE_M": 4}
FP8, INT4 = "N=256,dtype=fp8_w8a8", "N=256,dtype=int4_w4a16"
BLOCK = f"{FP8},block_shape=[128,128]"


def problem_of(dtype="bf16", **options):
    return make_problem(MOE, dict(zip(MOE.dimensions, (64, 2048, 384, 128, 8), strict=True)), dtype, options)


@pytest.fixture
def audit(tmp_path):
    """Returns the options of the audited layer, and the entry that the server would be given."""

    def run(provider, name, entry=ENTRY, **request):
        path, target = tmp_path / f"E=8,{name}.json", find_target("sm_90")
        path.write_text(json.dumps({"1": entry}))
        request = {"sizes": ["7x128x256x8x2"], **request}
        (selection,) = select_for_run(Request("fused_moe", provider=provider, export=path, **request), print)
        ((problem, chosen),) = selection.choices(selection.problems(), target).items()
        ((space, valid),) = chosen.items()
        plan = space.implementation.plan(problem, valid.configs[-1], target)
        return dict(chosen_options(MOE, problem)), dict(plan.details)

    return run


@pytest.mark.parametrize(
    ("provider", "name", "options"),
    [
        ("vllm", BLOCK, {"quant": "fp8_block"}),
        ("vllm", FP8, {"quant": "fp8_channel"}),
        ("vllm", "N=256,dtype=bf16", {}),
        ("sglang", f"{FP8},block_shape=[128, 128]", {"quant": "fp8_block"}),
        ("sglang", f"{FP8},per_channel_quant=True", {"quant": "fp8_channel"}),
        ("sglang", FP8, {"quant": "fp8_channel", "scale_per": "tensor"}),
        ("sglang", "N=128,dtype=int4_w4a16", {"quant": "int4"}),
    ],
)
def test_a_files_name_gives_the_format_and_its_entry_runs_as_it_is(audit, provider, name, options):
    assert audit(provider, name) == (options, {**ENTRY, "num_warps": 4, "num_stages": 3})


def test_an_int4_entry_may_leave_tiles_to_vllms_launcher(audit):
    entry = {"BLOCK_SIZE_M": 2, "GROUP_SIZE_M": 1, "SPLIT_K": 1}
    options, given = audit("vllm", INT4, entry, options={"group_size": 32})
    assert (options, given) == (
        {"quant": "int4", "group_size": 32},
        {**entry, "num_warps": 4, "num_stages": 3},
    )


@pytest.mark.parametrize(
    ("provider", "name", "changes", "message"),
    [
        (
            "vllm",
            BLOCK,
            {"options": {"quant": "int4"}},
            "is for quant=fp8_block, and the layer is .*quant=int4",
        ),
        ("vllm", "N=256,device_name=X", {"options": {"quant": "int4"}}, "is for quant=none"),
        ("sglang", FP8, {"options": {"scale_per": "channel"}}, "is for quant=fp8_channel scale_per=tensor"),
        ("sglang", INT4, {}, "another layer than E=8, N=128"),
        ("vllm", f"{FP8},block_shape=[64,64]", {}, "blocks of 64x64"),
        ("vllm", "N=256,device_name=X,block_shape=[128,128]", {}, "no dtype, as vLLM names int8 W8A8"),
        ("vllm", f"{INT4},backend=flydsl", {}, "the flydsl back end"),
        ("vllm", INT4, {}, "It has no SPLIT_K"),
        ("vllm", INT4, {"entry": {**ENTRY, "SPLIT_K": 1, "USE_TMA": False}}, "Unknown key 'USE_TMA'"),
        ("vllm", BLOCK, {"entry": {**ENTRY, "USE_TMA": False}}, "USE_TMA can only be true"),
        ("sglang", BLOCK, {"entry": {**ENTRY, "USE_TMA": True}}, "USE_TMA can only be false"),
        ("sglang", BLOCK, {"entry": {**ENTRY, "SPLIT_K": 1}}, "Unknown key 'SPLIT_K'"),
        ("vllm", BLOCK, {"entry": {**ENTRY, "BLOCK_SIZE_N": 0, "BLOCK_SIZE_K": 0}}, "powers of two"),
    ],
)
def test_a_file_that_does_not_fit_gets_the_cause(audit, provider, name, changes, message):
    with pytest.raises(InputError, match=message):
        audit(provider, name, **changes)


def test_a_model_keeps_its_own_format(audit, tmp_path):
    widths = {"hidden_size": 128, "moe_intermediate_size": 256, "intermediate_size": 512}
    counts = {"num_experts": 8, "num_experts_per_tok": 2, "num_attention_heads": 2}
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "qwen3_moe", **widths, **counts}))
    with pytest.raises(InputError, match="is for quant=fp8_block, and the layer is"):
        audit("vllm", BLOCK, sizes=(), model=tmp_path / "config.json")
    chosen = audit("sglang", FP8, sizes=(), model=tmp_path / "config.json", options={"quant": "fp8_channel"})
    assert chosen[0]["scale_per"] == "tensor"


def test_naming_the_files_own_format_changes_nothing(audit):
    assert audit("sglang", FP8, options={"quant": "fp8_channel"}) == audit("sglang", FP8)


@pytest.mark.parametrize(
    ("provider", "arch", "options", "reason"),
    [
        ("vllm", "gfx950", {"quant": "mxfp4"}, "has no mxfp4"),
        ("sglang", "gfx950", {"quant": "mxfp4_a4"}, "has no mxfp4_a4"),
        ("vllm", "sm_80", {"quant": "fp8_block"}, "no e4m3 on sm_80"),
        ("vllm", "sm_90", {"quant": "fp8_block", "dtype": "fp16"}, "Use --dtype bf16"),
        ("vllm", "gfx90a", {"quant": "fp8_block", "weight_fp8": "fnuz"}, "Use weight_fp8=ocp"),
        ("sglang", "sm_90", {"quant": "fp8_block", "activation": "gelu"}, "GELU"),
    ],
)
def test_what_a_server_would_compute_otherwise_is_refused(provider, arch, options, reason):
    assert reason in implementation_of(MOE, provider).unsupported(problem_of(**options), find_target(arch))


@pytest.mark.parametrize(
    ("provider", "arch", "quant", "steps"),
    [
        ("sglang", "sm_90", "fp8_block", {64, 128}),
        ("vllm", "gfx1201", "fp8_block", {32, 64, 128}),
        ("vllm", "gfx1201", "fp8_channel", {32, 64, 128, 256}),
        ("vllm", "sm_90", "int4", {32, 64, 128}),
        ("sglang", "sm_90", "int4", {32, 64, 128, 256}),
    ],
)
def test_the_sweep_has_the_k_steps_that_suit_the_format(provider, arch, quant, steps):
    (space,) = Selection(MOE, provider=provider).spaces
    _, *configs = space.choose(problem_of(quant=quant), find_target(arch)).configs
    assert {config.BLOCK_SIZE_K for config in configs} == steps


@pytest.mark.parametrize(
    ("options", "caveat"),
    [({"quant": "int4"}, "--moe-backend triton"), ({"scale_per": "tensor"}, "a scale for each token")],
)
def test_the_export_says_where_the_server_may_run_something_else(options, caveat):
    problem = Problem(tokens=16, hidden=128, dtype="bf16", **options)
    assert caveat in export(tuned(16, {1: 20, 5: 10}, problem=problem))[1]
    assert caveat not in export(tuned(16, {1: 20, 5: 10}))[1]


def test_a_log_that_does_not_name_the_servers_fp8_is_read():
    choices = ServerChoices("file.json", {}, {}, {"w1": 256}, uses_fnuz=True)
    assert ServerChoices.from_details(choices.to_details()) == choices
    older = Params({name: value for name, value in choices.to_details().items() if name != "uses_fnuz"})
    assert ServerChoices.from_details(older) == replace(choices, uses_fnuz=False)
