"""The tiling of the two GEMMs, after CK's FusedMoeGemmShape, and what it takes of LDS and registers."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from cktune.core.params import Config, Problem
from cktune.core.plan import ceil_div
from cktune.core.target import Target
from cktune.operators.fused_moe.inputs import w1_parts

WGMMA = "64xNx16"
WARP_TILES = ("16x16x32", "32x32x16", "16x16x16", WGMMA)

_TILE_ROW_BYTES = 12
# Addresses, counters and the epilogue's temporaries, as the compilers were seen to need them.
_OTHER_REGISTERS = 32


class Extents(NamedTuple):
    m: int
    n: int
    k: int


def warp_tiles_of(target: Target) -> tuple[str, ...]:
    if target.matrix == "mfma":
        return WARP_TILES[:2]
    return WARP_TILES[2:] if target.arch == "sm_90" else WARP_TILES[2:3]


@dataclass(frozen=True)
class Gemm:
    block: Extents
    """The block's tile. Along N it counts the gate's columns or up's, not both."""
    waves: Extents
    warp_tile: str
    parts: int
    """2 where there is an accumulator for the gate and one for up."""
    depth: int

    @property
    def warp(self) -> Extents:
        """Returns what one wave covers. Of a wgmma that is a quarter of the rows, by 16 columns."""
        return (
            Extents(16, 16, 16) if self.warp_tile == WGMMA else Extents(*map(int, self.warp_tile.split("x")))
        )

    @property
    def thread_per_block(self) -> Extents:
        """Returns the elements that all the waves cover at once. The name is CK's."""
        return Extents(*(warp * waves for warp, waves in zip(self.warp, self.waves, strict=True)))

    @property
    def repeat(self) -> Extents:
        return Extents(
            *(block // once for block, once in zip(self.block, self.thread_per_block, strict=True))
        )

    @property
    def warps(self) -> int:
        return math.prod(self.waves)

    @property
    def wave_columns(self) -> int:
        return self.parts * self.block.n // self.waves.n

    @property
    def result_bytes(self) -> int:
        return _tile_bytes(self.block.m, self.block.n)

    def weight_slot_bytes(self, target: Target) -> int:
        in_lds = _copies_to_lds(target)
        return self.depth * _tile_bytes(self.parts * self.block.n, self.block.k) if in_lds else 0

    def projection_bytes(self, target: Target) -> int:
        """Returns the LDS of a pass over K, which holds the operands, split-K sums and result in turn."""
        rows = (self.depth if _copies_to_lds(target) else 2) * _tile_bytes(self.block.m, self.block.k)
        joined = 4 * (self.waves.k - 1) * self.block.m * self.parts * self.block.n
        return max(rows + self.weight_slot_bytes(target), joined, self.result_bytes)

    def registers(self, target: Target, *, rows_in_lds: bool = False) -> int:
        """Returns the fewest registers that a thread needs."""
        sums = self.block.m // self.waves.m * self.wave_columns // target.wave_size
        operand = 8 if target.matrix == "wmma11" else 4
        if _copies_to_lds(target):
            operands = 0 if self.warp_tile == WGMMA else operand * (self.repeat.m + 1)
        else:
            threads = self.warps * target.wave_size
            rows = 0 if rows_in_lds else 4 * ceil_div(self.block.m * self.block.k // 8, threads)
            weights = operand * self.parts * self.repeat.n * self.repeat.k
            operands = self.depth * (rows + weights) + operand * self.repeat.m
        return sums + operands + _OTHER_REGISTERS


class Footprint(NamedTuple):
    lds_bytes: int
    registers: int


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
    """Returns the footprint of the fused kernel, or of each of the two split ones."""
    first, second = gemms_of(problem, config)
    tile_rows = _TILE_ROW_BYTES * config.block_m
    if config.pipeline == "split":
        return [
            Footprint(g.projection_bytes(target) + tile_rows, g.registers(target)) for g in (first, second)
        ]
    lds = max(first.projection_bytes(target), first.result_bytes + second.weight_slot_bytes(target))
    return [
        Footprint(lds + tile_rows, max(first.registers(target), second.registers(target, rows_in_lds=True)))
    ]


def _copies_to_lds(target: Target) -> bool:
    return target.matrix == "mma"


def _tile_bytes(rows: int, columns: int) -> int:
    return ceil_div(2 * rows * columns, 1024) * 1024
