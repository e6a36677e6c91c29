"""The tiling of the two GEMMs, after CK's FusedMoeGemmShape, and what each pipeline's kernels need."""

from dataclasses import replace
from functools import lru_cache

from cktune.core.params import Config, Problem
from cktune.core.target import Target
from cktune.operators.fused_moe.inputs import w1_parts
from cktune.operators.fused_moe.sort_and_shuffle import weights_of
from cktune.spec.gemm import Extents, Footprint, Gemm
from cktune.spec.gemm_operands import Operands
from cktune.spec.quantization import format_of

# A chunk takes four registers, and addresses and sums about this many more.
_DIRECT_OTHER_REGISTERS = 16


@lru_cache
def _operands(problem: Problem, target: Target) -> list[Operands]:
    return [weights.operands(target) for weights in weights_of(problem)]


def gemms_of(problem: Problem, config: Config, target: Target) -> tuple[Gemm, Gemm]:
    """Returns the gate (and up) GEMM, then the down GEMM."""

    def gemm(g: int, block_n: int, parts: int) -> Gemm:
        waves = Extents(*(config[f"warp_per_block_{axis}{g}"] for axis in "mnk"))
        block = Extents(config.block_m, block_n, config[f"block_k{g}"])
        operands = _operands(problem, target)[g]
        if config.pipeline == "direct":
            # It scales each chunk by itself, so a wave need not have whole groups.
            operands = replace(operands, row_group=0)
        return Gemm(
            block, waves, config[f"warp_tile{g}"], parts, config.pipeline_depth, operands, target.cdna > 0
        )

    # In CK's second form block_n0 counts the gate and up together, and block_k1 is half of it.
    y_columns = config.block_k1 if config.pipeline == "fused" else config.block_n0
    return gemm(0, y_columns, w1_parts(problem)), gemm(1, config.block_n1, 1)


def footprints(problem: Problem, config: Config, target: Target) -> list[Footprint]:
    """Returns the footprint of the fused kernel, or of the kernel for each GEMM."""
    first, second = gemms_of(problem, config, target)
    if config.pipeline == "split":
        epilogue_bytes = first.result_bytes if quantizes_y_in_gemm(problem, first) else None
        return [first.footprint(target, epilogue_bytes), second.footprint(target)]
    if config.pipeline == "direct":
        staged = staged_bytes(problem)
        return [_direct_footprint(first, staged[0], target), _direct_footprint(second, staged[1], target)]
    lds = max(first.pipeline_bytes(target), first.result_bytes + second.weight_slot_bytes(target))
    registers = max(first.registers(target), second.registers(target, rows_in_lds=True))
    return [Footprint(first.warps * target.wave_size, lds, registers)]


def quantizes_y_in_gemm(problem: Problem, first: Gemm) -> bool:
    """Returns whether a block of the first GEMM has whole groups of y, and so quantises them itself."""
    rule = format_of(problem).activations
    if rule is None:
        return False
    return bool(first.block.n % rule.group == 0 if rule.group else first.block.n >= problem.intermediate)


def staged_bytes(problem: Problem) -> tuple[int, int]:
    """Returns the LDS in which each direct kernel keeps its vectors. With 16-bit weights it needs none."""
    return (
        (0, 0) if problem.quant == "none" else (4 * problem.hidden, 4 * problem.topk * problem.intermediate)
    )


def _direct_footprint(gemm: Gemm, staged: int, target: Target) -> Footprint:
    threads, weights = gemm.warps * target.wave_size, gemm.block.n * gemm.block.k * gemm.parts
    chunks = weights * gemm.operands.weight_bits // 128 // threads
    # Two segments of quantised chunks are held, each chunk with a scale, and meet a chunk's worth of fp32
    # values. Other chunks meet a chunk of x each.
    registers = 10 * chunks + 128 // gemm.operands.weight_bits if staged else 4 * (chunks + gemm.repeat.k)
    partial_sums = 4 * gemm.waves.k * gemm.parts * gemm.block.n
    return Footprint(threads, partial_sums + staged, registers + _DIRECT_OTHER_REGISTERS)
