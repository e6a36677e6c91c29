"""Which tilings are valid, and what they compile to."""

import io

import numpy as np
import pytest
from elftools.elf.elffile import ELFFile

from cktune.build.builder import Builder
from cktune.devices.targets import PRECOMPILED, find_target
from cktune.operators.fused_moe.definition import OPERATOR
from cktune.workloads.selection import Selection

NATIVE = OPERATOR.implementations[0]
MODELS = ("4096x14336x8x2", "2048x768x128x8", "2880x2880x32x4", "7168x2048x256x8")
FITS = {"block_n0": 128, "block_k0": 64, "block_k1": 128}


def problem_of(size="64x2048x768x128x8", **options):
    return Selection(OPERATOR, [size], None, options).problems()[0]


def test_the_baseline_is_ck_s_config_where_that_fits():
    problem, target = problem_of(gating="gate_only"), find_target("gfx942")
    config = NATIVE.baseline(problem, target)
    blocks = [config[f"block_{name}"] for name in ("m", "n0", "k0", "n1", "k1")]
    assert (config.pipeline, blocks, config.warp_tile0) == ("fused", [32, 512, 128, 128, 512], "16x16x32")
    assert list(NATIVE.plan(problem, config, target).details.values()) == [2, 8, 4, 2, 2, 16]


@pytest.mark.parametrize("arch", [*PRECOMPILED, "sm_80", "sm_86", "sm_90"])
def test_every_model_has_valid_configs_of_each_pipeline_and_one_layout(arch):
    target = find_target(arch)
    selection = Selection(OPERATOR, [f"{tokens}x{model}" for model in MODELS for tokens in (1, 4096)])
    plans, pipelines = [], set()
    for problem in selection.problems():
        choice = selection.spaces[0].choose(problem, target)
        assert len(choice.configs) > 2
        assert NATIVE.invalid(problem, choice.configs[0], target) is None
        plans += [NATIVE.plan(problem, config, target) for config in choice.configs]
        pipelines |= {config.pipeline for config in choice.configs}
    assert pipelines == {"fused", "split", "direct"}
    assert len({plan.layout.name for plan in plans}) == 1


@pytest.mark.slow
@pytest.mark.parametrize("arch", ["gfx942", "gfx950"])
def test_eight_chiplets_get_tiles_of_128_rows_with_two_blocks_a_compute_unit(arch):
    target, problem = find_target(arch), problem_of("4096x2048x768x128x8")
    configs = [c for c in Selection(OPERATOR).spaces[0].choose(problem, target).configs if c.chiplets == 8]
    assert len(configs) >= 4
    launches = [launch for c in configs for launch in NATIVE.plan(problem, c, target).launches[1:3]]
    assert {(launch.dynamic_lds, launch.min_blocks) for launch in launches} == {(32768, 2)}
    with Builder(target) as builder:
        usages = [builder.get(launch.kernel).usage[launch.kernel.symbol] for launch in launches]
    assert all(usage.registers <= 256 and not usage.lds_bytes and not usage.spill_bytes for usage in usages)


@pytest.mark.parametrize(
    ("arch", "gating", "change", "reason"),
    [
        ("gfx942", "gate_up", {}, None),
        ("gfx942", "gate_up", {"block_k1": 64}, None),
        ("gfx942", "gate_only", {"block_k1": 64}, "block_k1 must be block_n0"),
        ("gfx942", "gate_up", {"block_k1": 32}, "block_k1 must be block_n0"),
        ("gfx942", "gate_up", {"block_k1": 32, "pipeline": "split"}, None),
        ("gfx942", "gate_up", {"warp_per_block_n1": 2}, "same number of warps"),
        ("gfx942", "gate_up", {"block_m": 24}, "warp_per_block_m0 must divide"),
        ("gfx942", "gate_up", {"block_n1": 96}, "warp_per_block_n1 must divide"),
        ("gfx942", "gate_up", {"block_k0": 48}, "warp_per_block_k0 must divide"),
        ("gfx942", "gate_up", {"block_m": 256, "block_k0": 128}, "64 KiB of LDS"),
        ("gfx950", "gate_up", {"block_m": 256}, None),
        ("gfx942", "gate_up", {"block_k0": 256, "pipeline_depth": 4}, "more registers"),
        ("gfx942", "gate_up", {"pipeline": "direct", "block_m": 16}, None),
        ("gfx942", "gate_up", {"pipeline": "direct"}, "block_m must be 16"),
        ("gfx942", "gate_up", {"pipeline": "direct", "block_m": 16, "group_m": 8}, "keep their defaults"),
        ("gfx1100", "gate_up", {}, "has the warp tiles 16x16x16"),
        ("sm_80", "gate_up", {"warp_tile0": "64xNx16"}, "has the warp tiles 16x16x16"),
        ("sm_90", "gate_up", {"warp_tile0": "64xNx16"}, "multiple of 4"),
    ],
)
def test_rules(arch, gating, change, reason):
    found = NATIVE.invalid(
        problem_of("32x2048x768x128x8", gating=gating), NATIVE.config(**FITS | change), find_target(arch)
    )
    assert reason in found if reason else found is None


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "reason"),
    [
        (["--sizes", "8x100x64x4x2"], "multiples of 16"),
        (["--sizes", "8x64x64x4x5"], "at most the number of experts"),
        (["--target", "gfx906"], "lacks the matrix instructions"),
    ],
)
def test_what_cannot_run_exits_2(cli, words, reason):
    assert reason in " ".join(cli("list", "fused_moe", *words, status=2).stderr.split())


# The upper half of each bf16 instruction's first word: its encoding family and opcode.
@pytest.mark.slow
@pytest.mark.parametrize(
    ("arch", "warp_tile", "opcode"),
    [
        ("gfx90a", "16x16x32", 0xD3E7),
        ("gfx942", "16x16x32", 0xD3E1),
        ("gfx942", "32x32x16", 0xD3E0),
        ("gfx950", "16x16x32", 0xD3B5),
        ("gfx950", "32x32x16", 0xD3B7),
        ("gfx1100", "16x16x16", 0xCC41),
        ("gfx1201", "16x16x16", 0xCC41),
    ],
)
def test_the_code_object_multiplies_on_matrix_cores_without_spilling(arch, warp_tile, opcode):
    target, problem = find_target(arch), problem_of()
    columns = 128 if target.matrix == "mfma" else 64
    tiles = {"warp_tile0": warp_tile, "warp_tile1": warp_tile, "block_n1": columns}
    config = NATIVE.config(block_n0=columns, block_k0=32, block_k1=columns, **tiles)
    plan = NATIVE.plan(problem, config, target)
    kernel, repeats = plan.launches[1].kernel, plan.details
    with Builder(target) as builder:
        code = builder.get(kernel)
    elf = ELFFile(io.BytesIO(code.image))
    text = elf.get_section_by_name(".text")
    (symbol,) = elf.get_section_by_name(".dynsym").get_symbol_by_name(kernel.symbol)
    words = np.frombuffer(text.data(), "<u4", symbol["st_size"] // 4, symbol["st_value"] - text["sh_addr"])
    gate, down = (np.prod([repeats[f"repeat_{axis}{g}"] for axis in "mnk"]) for g in (0, 1))
    assert np.count_nonzero(words >> 16 == opcode) >= config.pipeline_depth * (2 * gate + down)
    assert code.usage[kernel.symbol].spill_bytes == 0
