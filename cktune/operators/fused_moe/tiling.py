"""The tiling of the two GEMMs, after CK's FusedMoeGemmShape, and what each pipeline's kernels need."""

from cktune.core.params import Config, Problem
from cktune.core.target import Target
from cktune.operators.fused_moe.inputs import w1_parts
from cktune.spec.gemm import Extents, Footprint, Gemm

# A chunk takes four registers, and addresses and sums about this many more.
_DIRECT_OTHER_REGISTERS = 16


def gemms_of(problem: Problem, config: Config) -> tuple[Gemm, Gemm]:
    """Returns the gate (and up) GEMM, then the down GEMM."""

    def gemm(g: int, block_n: int, parts: int) -> Gemm:
        waves = Extents(*(config[f"warp_per_block_{axis}{g}"] for axis in "mnk"))
        block = Extents(config.block_m, block_n, config[f"block_k{g}"])
        return Gemm(block, waves, config[f"warp_tile{g}"], parts, config.pipeline_depth)

    # In CK's second form block_n0 counts the gate and up together, and block_k1 is half of it.
    y_columns = config.block_k1 if config.pipeline == "fused" else config.block_n0
    return gemm(0, y_columns, w1_parts(problem)), gemm(1, config.block_n1, 1)


def footprints(problem: Problem, config: Config, target: Target) -> list[Footprint]:
    """Returns the footprint of the fused kernel, or of the kernel for each GEMM."""
    first, second = gemms_of(problem, config)
    if config.pipeline == "split":
        return [first.footprint(target), second.footprint(target)]
    if config.pipeline == "direct":
        return [_direct_footprint(first, target), _direct_footprint(second, target)]
    lds = max(first.pipeline_bytes(target), first.result_bytes + second.weight_slot_bytes(target))
    registers = max(first.registers(target), second.registers(target, rows_in_lds=True))
    return [Footprint(first.warps * target.wave_size, lds, registers)]


def _direct_footprint(gemm: Gemm, target: Target) -> Footprint:
    chunks = gemm.repeat.k * (gemm.parts * gemm.repeat.n + 1)
    partial_sums = 4 * gemm.waves.k * gemm.parts * gemm.block.n
    return Footprint(gemm.warps * target.wave_size, partial_sums, 4 * chunks + _DIRECT_OTHER_REGISTERS)
