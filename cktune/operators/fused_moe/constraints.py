"""Which tilings can run, and which of those are worth trying."""

from cktune.core.params import Config, Problem
from cktune.core.target import Target
from cktune.operators.fused_moe.inputs import experts_used
from cktune.operators.fused_moe.sort_and_shuffle import most_tiles
from cktune.operators.fused_moe.tiling import WGMMA, Gemm, footprints, gemms_of, warp_tiles_of
from cktune.spec.rules import invalid_block, register_budget

_WGMMA_WIDTHS = (64, 128, 192, 256)
_MAX_GRID_THREADS = 2**32 - 1


def broken_rule(problem: Problem, config: Config, target: Target) -> str | None:
    gemms = gemms_of(problem, config)
    if config.pipeline == "fused" and (reason := _unfusable(problem, config, *gemms)):
        return reason
    for g, gemm in enumerate(gemms):
        if reason := _untileable(gemm, g, target):
            return reason
    threads = [gemm.warps * target.wave_size for gemm in gemms]
    for footprint, block in zip(footprints(problem, config, target), threads, strict=False):
        if footprint.lds_bytes > target.lds_bytes:
            return f"the tiles need more than {target.lds_bytes // 1024} KiB of LDS"
        if footprint.registers > register_budget(block, target):
            return "the sums and the operands in flight need more registers than a thread has"
    slices = max(problem.intermediate // gemms[0].block.n, problem.hidden // config.block_n1) + 1
    if (most_tiles(problem, config.block_m) * slices + config.chiplets) * max(threads) > _MAX_GRID_THREADS:
        return "the grid has 2^32 threads or more"
    return None


def _unfusable(problem: Problem, config: Config, first: Gemm, second: Gemm) -> str | None:
    halved = problem.gating == "gate_up" and 2 * config.block_k1 == config.block_n0
    if config.block_k1 != config.block_n0 and not halved:
        return "fused: block_k1 must be block_n0, or half of it for gate_up"
    if first.warps != second.warps:
        return "fused: both GEMMs must have the same number of warps"
    return None


def _untileable(gemm: Gemm, g: int, target: Target) -> str | None:
    # A target's warp tiles all have the same N times K, so CK's rule on Block_W holds for any two.
    if gemm.warp_tile not in warp_tiles_of(target):
        return f"{target.arch} has the warp tiles {' and '.join(warp_tiles_of(target))}"
    for axis, block, once in zip("mnk", gemm.block, gemm.thread_per_block, strict=True):
        if block % once:
            return f"the warp tile times warp_per_block_{axis}{g} must divide the block tile"
    if gemm.warp_tile == WGMMA and gemm.waves.m % 4:
        return f"{WGMMA} needs warp_per_block_m{g} to be a multiple of 4"
    if gemm.warp_tile == WGMMA and gemm.wave_columns not in _WGMMA_WIDTHS:
        return f"{WGMMA} needs 64, 128, 192 or 256 columns a wave, gate and up together"
    return invalid_block(gemm.warps * target.wave_size, target)


def waste(problem: Problem, config: Config) -> str | None:
    rows = problem.tokens * problem.topk / experts_used(problem)
    # Under skewed routing the mean hides a few experts with many times as many rows.
    busy = rows * (4 if problem.routing == "skewed" else 1)
    if config.pipeline == "fused" and config.block_k1 != config.block_n0:
        return "the same kernel as with block_n0 = block_k1"
    if config.block_m > max(32, 4 * busy):
        return "three quarters of a tile's rows would be padding"
    if config.block_m < min(64, rows / 4):
        return "each expert's weights would be read more than four times"
    if config.stream_weights and rows > 2 * config.block_m:
        return "weights that several tiles share should stay in the cache"
    if config.group_m > 1 and busy <= config.block_m / 2:
        return "with one tile an expert, a group of tiles shares nothing"
    return None
