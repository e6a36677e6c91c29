"""The dense GEMM's tiling: which configs can run, and which of those are worth trying."""

from functools import lru_cache

from cktune.core.params import Config, Problem
from cktune.core.plan import ceil_div
from cktune.core.target import MAX_GRID_THREADS, Target
from cktune.operators.gemm.operands import k_step
from cktune.spec.gemm import Extents, Footprint, Gemm
from cktune.spec.gemm_operands import Operands
from cktune.spec.quantization import format_of
from cktune.spec.weight_layout import Weights

# A prepared layer keeps room for the parts' sums. A product that needs more has enough tiles for any chip.
_MOST_SUMS_MIB = 16
# A part of 16-bit weights is an even number of chunks.
_LEAST_PART_STEP = 16


def weights_of(problem: Problem) -> Weights:
    bias = "bias" if problem.bias else None
    return Weights("w", 1, problem.n, problem.k, format_of(problem), problem.dtype, bias)


@lru_cache
def operands_on(problem: Problem, target: Target) -> Operands:
    return weights_of(problem).operands(target)


def gemm_of(problem: Problem, config: Config, target: Target) -> Gemm:
    block, waves = (
        Extents(*(config[f"{name}_{axis}"] for axis in "mnk")) for name in ("block", "warp_per_block")
    )
    operands = operands_on(problem, target)
    is_cdna = target.cdna > 0
    return Gemm(block, waves, config.warp_tile, 1, config.pipeline_depth, operands, is_cdna, scale_blocks=2)


def footprint_of(gemm: Gemm, config: Config, target: Target) -> Footprint:
    return gemm.footprint(target, gemm.epilogue_bytes(32 if config.split_k > 1 else 16))


def tile_counts(problem: Problem, config: Config) -> tuple[int, int]:
    """Returns the tiles of rows and the slices of columns."""
    return ceil_div(problem.m, config.block_m), ceil_div(problem.n, config.block_n)


def broken_rule(problem: Problem, config: Config, target: Target) -> str | None:
    gemm = gemm_of(problem, config, target)
    footprint = footprint_of(gemm, config, target)
    if reason := gemm.untileable(target) or footprint.too_large(target):
        return reason
    if config.split_k > 1:
        step = max(k_step(problem), _LEAST_PART_STEP)
        if problem.k % (config.split_k * step):
            return f"split_k must divide k into multiples of {step}"
        # Lookup ignores `waste`, and must not serve a large batch with the winner of a few rows.
        if 4 * config.split_k * problem.m * problem.n > _MOST_SUMS_MIB << 20:
            return f"the sums of the parts of K must take at most {_MOST_SUMS_MIB} MiB"
    tiles, slices = tile_counts(problem, config)
    if (tiles * slices + config.chiplets) * footprint.threads > MAX_GRID_THREADS:
        return "the grid has 2^32 threads or more"
    return None


def waste(problem: Problem, config: Config, target: Target) -> str | None:
    tiles, slices = tile_counts(problem, config)
    if config.block_m >= max(2 * problem.m, 32) and config.block_m > 16 * config.warp_per_block_m:
        return "half of a tile's rows would be padding"
    if config.block_m > 4 * max(problem.m, 8):
        return "three quarters of a tile's rows would be padding"
    if config.block_m < 64 and tiles > 4 and tiles * slices > target.compute_units:
        return "the weights would be read more than four times"
    if config.split_k > 1 and tiles * slices * config.split_k > 4 * target.compute_units:
        return "there are enough blocks with fewer parts of K"
    if config.split_k > 1 and problem.k < config.split_k * config.block_k * config.pipeline_depth:
        return "a part of K would not fill the pipeline"
    if config.stream_weights and tiles > 2:
        return "weights that several tiles share should stay in the cache"
    if config.group_m > 1 and tiles == 1:
        return "with one tile of rows, a group of tiles shares nothing"
    return None
