"""Which tilings can run, and which of those are worth trying."""

from cktune.core.params import Config, Problem
from cktune.core.target import MAX_GRID_THREADS, MAX_GRID_Y, Target
from cktune.operators.fused_moe.routing import experts_used, local_pairs, routed_experts
from cktune.operators.fused_moe.sort_and_shuffle import most_tiles
from cktune.operators.fused_moe.tiling import footprints, gemms_of
from cktune.spec.gemm import Gemm, warp_tiles_of
from cktune.spec.rules import is_power_of_two

# CUDA allows this much static LDS. Vectors that need more belong to experts that are so large that the
# launches which the direct pipeline saves count for little.
_MAX_DIRECT_LDS_BYTES = 48 << 10


def broken_rule(problem: Problem, config: Config, target: Target) -> str | None:
    gemms = gemms_of(problem, config, target)
    if config.pipeline == "fused" and (reason := _unfusable(problem, config, *gemms)):
        return reason
    # A target's warp tiles all have the same N times K, so CK's rule on Block_W holds for any two.
    for g, gemm in enumerate(gemms):
        if reason := gemm.untileable(target, str(g)):
            return reason
    needs = footprints(problem, config, target)
    for footprint in needs:
        if reason := footprint.too_large(target):
            return reason
    slices = max(problem.intermediate // gemms[0].block.n, problem.hidden // config.block_n1) + 1
    if config.pipeline == "direct":
        return _not_direct(problem, config, target, slices, max(need.lds_bytes for need in needs))
    blocks = most_tiles(problem, config.block_m) * slices + config.chiplets
    if blocks * max(need.threads for need in needs) > MAX_GRID_THREADS:
        return "the grid has 2^32 threads or more"
    return None


def _not_direct(problem: Problem, config: Config, target: Target, slices: int, lds_bytes: int) -> str | None:
    # A wave's load covers one warp tile of the weights.
    tile = warp_tiles_of(target)[0]
    if (config.block_m, config.warp_tile0, config.warp_tile1) != (16, tile, tile):
        return f"direct: block_m must be 16, and the warp tiles {tile}"
    if (config.pipeline_depth, config.group_m, config.chiplets) != (2, 1, 1):
        return "direct: pipeline_depth, group_m and chiplets must keep their defaults"
    # Lookup ignores `waste`, and must not serve a large batch with the winner of a few tokens.
    if problem.tokens * problem.topk > 2 * routed_experts(problem):
        return "direct: tokens times topk must be at most twice the experts"
    if problem.quant != "none" and not is_power_of_two(config.warp_per_block_n0 * config.warp_per_block_k0):
        return "direct: quantising needs the first GEMM's waves to be a power of two"
    if slices > MAX_GRID_Y:
        return f"direct: there are at most {MAX_GRID_Y} slices of the columns"
    if lds_bytes > _MAX_DIRECT_LDS_BYTES:
        return f"direct: the sums and the vectors need more than {_MAX_DIRECT_LDS_BYTES >> 10} KiB of LDS"
    return None


def _unfusable(problem: Problem, config: Config, first: Gemm, second: Gemm) -> str | None:
    if problem.quant != "none":
        return "fused: the weights must not be quantised"
    halved = problem.gating != "gate_only" and 2 * config.block_k1 == config.block_n0
    if config.block_k1 != config.block_n0 and not halved:
        return "fused: block_k1 must be block_n0, or half of it for gate_up"
    if first.warps != second.warps:
        return "fused: both GEMMs must have the same number of warps"
    return None


def waste(problem: Problem, config: Config) -> str | None:
    rows = local_pairs(problem) / experts_used(problem)
    if config.pipeline == "direct":
        return "half of the weights would be read twice" if rows > 1.5 else None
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
