"""The kernels, against the reference."""

import shutil
from dataclasses import replace
from functools import partial

import pytest

from cktune.devices.targets import find_target
from cktune.operators.fused_moe.definition import OPERATOR, FusedMoe
from cktune.operators.fused_moe.native import Native
from cktune.operators.fused_moe.reference import reference, reference_for_ck
from cktune.store.files import KERNELS, SWEEPS
from cktune.workloads.selection import Selection
from tests.search.spaces import every_config

# No tile divides it, and with every token on one expert that has two tiles of 32 rows.
RAGGED = "37x272x144x3x2"
SMALL = "19x144x80x3x2"


def both(**values):
    """The same values for the two GEMMs."""
    return {f"{name}{g}": value for name, value in values.items() for g in (0, 1)}


def sweep_of(folder, *spaces):
    path = folder / "sweep.toml"
    lines = [line for space in spaces for line in ("[[space]]", *(f"{k} = {v!r}" for k, v in space.items()))]
    path.write_text("\n".join(lines))
    return path


PIPELINES = {"pipeline": ["fused", "split"], "block_n0": 128, "block_k0": 64, "block_k1": 128}
WIDE_MFMA = PIPELINES | both(warp_tile="32x32x16")
NARROW = PIPELINES | {"block_n0": 64, "block_k0": 32, "block_n1": 64, "block_k1": 64, "pipeline_depth": 3}
WMMA = NARROW | both(warp_tile="16x16x16")
WGMMA = WMMA | {"block_m": 64} | both(warp_tile="64xNx16", warp_per_block_m=4, warp_per_block_n=1)


@pytest.mark.slow
def test_every_config_agrees_with_numpy(passes, device):
    # By its path, the shipped sweep also gives the configs that this size would make wasteful.
    results = passes("fused_moe", device, sizes=[RAGGED], sweep=SWEEPS / "fused_moe.toml")
    results += passes("fused_moe", device, sizes=Native.check_sizes, params={"pipeline": ["direct"]})
    assert len(results) > 20
    assert {result.config.pipeline for result in results} == {"fused", "split", "direct"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arch", "spaces", "dtype", "options"),
    [
        ("gfx950", [WIDE_MFMA], "fp16", {"gating": "gate_only", "activation": "gelu"}),
        ("gfx1100", [WMMA], "bf16", {"gating": "gate_only"}),
        ("gfx1201", [WMMA], "fp16", {"routing": "skewed"}),
        ("sm_90", [WMMA, WGMMA], "bf16", {"activation": "gelu"}),
    ],
)
def test_each_matrix_layout_in_both_pipelines(passes, tmp_path, arch, spaces, dtype, options):
    sweep = sweep_of(tmp_path, *spaces)
    results = passes("fused_moe", f"cpu:{arch}", sizes=[SMALL], sweep=sweep, dtype=dtype, options=options)
    assert len(results) == 1 + 2 * len(spaces)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arch", "dtype", "options"),
    [
        ("gfx942", "fp16", {"gating": "gate_only", "activation": "gelu"}),
        ("gfx1100", "bf16", {"routing": "skewed"}),
        ("sm_90", "fp16", {}),
    ],
)
def test_the_direct_pipeline_with_waves_along_both_axes(passes, tmp_path, arch, dtype, options):
    tile = "16x16x32" if arch == "gfx942" else "16x16x16"
    shape = both(block_n=64, block_k=192, warp_per_block_n=2, warp_per_block_k=3, warp_tile=tile)
    sweep = sweep_of(tmp_path, {"pipeline": "direct", "block_m": 16} | shape)
    sizes = ["1x16x16x1x1", "3x400x208x8x5"]
    assert (
        len(passes("fused_moe", f"cpu:{arch}", sizes=sizes, sweep=sweep, dtype=dtype, options=options)) == 4
    )


@pytest.mark.slow
def test_waves_whose_rows_are_all_padding_may_skip_their_products(passes, tmp_path):
    # The experts get from under 64 rows to over 128, so either group of four waves may be idle.
    tall = WGMMA | {"pipeline": "split", "block_m": 128} | both(warp_per_block_m=8)
    sweep, options = sweep_of(tmp_path, tall), {"routing": "skewed"}
    assert len(passes("fused_moe", "cpu:sm_90", sizes=["280x48x32x3x1"], sweep=sweep, options=options)) == 2


@pytest.mark.slow
def test_shapes_that_no_shipped_config_has(passes, tmp_path):
    halved = {"block_m": 48, "block_n0": 192, "block_k0": 192, "block_n1": 32, "block_k1": 96}
    mixed_waves = {
        "warp_per_block_n0": 3,
        "warp_per_block_k0": 2,
        "warp_per_block_n1": 2,
        "warp_per_block_k1": 3,
    }
    mixed_tiles = PIPELINES | {"pipeline": "fused", "warp_tile0": "32x32x16"}
    sweep = sweep_of(tmp_path, halved | mixed_waves, mixed_tiles)
    assert len(passes("fused_moe", "cpu:gfx942", sizes=[RAGGED], sweep=sweep)) == 3


@pytest.mark.slow
@pytest.mark.parametrize("size", ["1x16x16x1x1", "2x16x32x70x3", "45x144x144x5x2"])
def test_the_least_sizes_and_every_block_order(passes, tmp_path, size):
    space = {"pipeline": "split", "block_m": 16, "block_n0": 64, "block_n1": 64, "block_k1": 128}
    orders = {"stream_weights": "true", "group_m": [1, 4], "chiplets": [1, 6]}
    assert len(passes("fused_moe", "cpu:gfx942", sizes=[size], sweep=sweep_of(tmp_path, space | orders))) == 5


@pytest.mark.slow
def test_a_provider_s_own_reference_replaces_the_operator_s(check):
    operator, lenient = FusedMoe(), Native()
    operator.implementations = (lenient,)
    selection = {"sizes": ["2x16x16x2x1"], "options": {"gating": "gate_only"}, "max_configs": 1}
    operator.reference = partial(reference_with, "gelu")
    assert [result.status for result in check(operator, "cpu:gfx942", **selection)] == ["wrong"]
    lenient.coarser_reference = reference_for_ck
    assert [result.status for result in check(operator, "cpu:gfx942", **selection)] == ["ok"]


def reference_with(activation, problem, inputs, target):
    return reference(problem.replace(activation=activation), inputs, target)


class Planted(Native):
    def __init__(self, source, config):
        self.source, self.only = source, config

    def baseline(self, problem, target):
        return self.only

    def plan(self, problem, config, target):
        plan = super().plan(problem, config, target)
        sorting, gemm, cast = plan.launches
        return replace(plan, launches=(sorting, replace(gemm, source=self.source), cast))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arch", "space", "file", "right", "wrong"),
    [
        ("gfx942", WIDE_MFMA, "tile/mma_pipeline.hpp", "(row_chunks + G::chunks - 1) /", "row_chunks /"),
        (
            "gfx942",
            WIDE_MFMA,
            "gate_up.hpp",
            "warp_tile % parts * gate_chunks",
            "(warp_tile + 1) % parts * gate_chunks",
        ),
        (
            "gfx942",
            WIDE_MFMA,
            "tile/platform/matrix_amd.hpp",
            "e / 4 * 8 + group * 4",
            "e / 4 * 4 + group * 16",
        ),
        ("gfx942", WIDE_MFMA, "down.hpp", "G::share_operands();", ""),
        ("gfx942", WIDE_MFMA, "tile/mma_pipeline_interleaved.hpp", "operand_sync();", "{}"),
        ("sm_90", WMMA, "tile/mma_pipeline_lds.hpp", "wait_copies<ahead - 1>", "wait_copies<ahead>"),
        ("sm_90", WGMMA, "tile/mma_pipeline_lds.hpp", "Depth - 1 - PendingMultiplies", "Depth - 1"),
    ],
    ids=[
        "K tail",
        "gate for up",
        "lane layout",
        "barrier",
        "loop's barrier",
        "copy not awaited",
        "operand overwritten",
    ],
)
def test_a_planted_fault_is_caught(check, tmp_path, arch, space, file, right, wrong):
    shutil.copytree(
        KERNELS / "fused_moe", tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.hsaco")
    )
    shutil.copytree(KERNELS / "include/tile", tmp_path / "tile")
    text = (tmp_path / file).read_text()
    assert right in text
    (tmp_path / file).write_text(text.replace(right, wrong))
    sweep = sweep_of(tmp_path, space | {"pipeline": "fused"})
    (config,) = every_config(Selection(OPERATOR, sweep=sweep).spaces[0], find_target(arch))
    operator = FusedMoe()
    operator.implementations = (Planted(tmp_path / "fused_moe.hip", config),)
    (result,) = check(operator, f"cpu:{arch}", sizes=[SMALL], sweep=sweep)
    assert result.status == "wrong"
    assert result.reason.startswith("out[")
