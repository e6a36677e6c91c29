"""The tiling of the tile library's block GEMM: which ones a chip can run, and their LDS and registers."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from cktune.core.params import Value
from cktune.core.plan import ceil_div
from cktune.core.target import Target
from cktune.spec.gemm_operands import Operands
from cktune.spec.rules import invalid_block, register_budget
from cktune.spec.setting import Setting

WGMMA = "64xNx16"
WARP_TILES = ("16x16x32", "32x32x16", "16x16x16", WGMMA)

PIPELINE_DEPTH = Setting(
    "pipeline_depth", 2, "K steps whose operands are held or in flight", tuple(range(2, 9))
)
BLOCK_ORDER = (
    Setting("group_m", 1, "block order: tiles of rows that go across the columns together"),
    Setting("chiplets", 1, "block order: caches that get blocks in turn (8 on an MI300X)", (1, 2, 4, 6, 8)),
)
STREAM_WEIGHTS = Setting("stream_weights", False, "mark the weights as read once")

_MOST_WGMMA_COLUMNS = 256
# The groups whose scales are copied to LDS together.
_LEAST_SCALE_BATCH = 4
# Addresses, counters and the epilogue's temporaries, as the compilers were seen to need them.
_OTHER_REGISTERS = 32


class Extents(NamedTuple):
    m: int
    n: int
    k: int


class Footprint(NamedTuple):
    """What one block needs."""

    threads: int
    lds_bytes: int
    registers: int
    """The fewest for each thread."""

    def too_large(self, target: Target) -> str | None:
        if self.lds_bytes > target.lds_bytes:
            return f"the tiles need more than {target.lds_bytes // 1024} KiB of LDS"
        if self.registers > register_budget(self.threads, target):
            return "the sums and the operands in flight need more registers than a thread has"
        return None

    def two_fit(self, target: Target) -> bool:
        """Returns whether two blocks fit a compute unit. The second hides the first's start and end."""
        lds_bytes = ceil_div(self.lds_bytes, target.lds_granule) * target.lds_granule
        return (
            2 * (lds_bytes + target.reserved_lds_bytes) <= target.lds_pool_bytes
            and 2 * self.threads <= 4 * target.max_waves * target.wave_size
            and self.registers <= register_budget(self.threads, target, 2)
        )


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
    operands: Operands
    is_cdna: bool
    scale_blocks: int = 1
    """How many blocks of the weights' scales a wave's share of `block.n` may reach into."""

    @property
    def warp(self) -> Extents:
        """Returns what one wave covers. Of a wgmma that is a quarter of the rows, by 16 columns.

        The name gives the depth in 16 bits. Other types have as many bytes, and CDNA's fp8 twice as many.
        """
        m, n, k = (16, 16, 16) if self.warp_tile == WGMMA else map(int, self.warp_tile.split("x"))
        return Extents(m, n, k * 16 // self.operands.bits * self._pieces)

    @property
    def _pieces(self) -> int:
        return 2 if self.is_cdna and self.operands.type == "fp8" else 1

    @property
    def k_span(self) -> int:
        """Returns the warp tiles along K that a wave takes together, as they share weights or a scale."""
        return max(self.operands.ratio, self.operands.row_group // self.warp.k)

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
    def _widens_in_lds(self) -> bool:
        return self.warp_tile == WGMMA and self.operands.ratio > 1

    @property
    def result_bytes(self) -> int:
        return _tile_bytes(self.block.m, self.block.n)

    def weight_slot_bytes(self, target: Target) -> int:
        if not _copies_to_lds(target):
            return 0
        columns, operands = self.parts * self.block.n, self.operands
        codes = _tile_bytes(columns, self.block.k, operands.weight_bits)
        widened = 2 * _tile_bytes(columns, self.block.k) if self._widens_in_lds else 0
        return self.depth * (codes + columns * operands.row_scale_bytes(self.block.k)) + widened

    def _scale_slot_bytes(self, target: Target) -> int:
        if not (_copies_to_lds(target) and self.operands.row_group):
            return 0
        groups = self.block.k // self.operands.row_group
        steps = ceil_div(_LEAST_SCALE_BATCH, groups)
        words = (ceil_div(self.depth - 1, steps) + 1) * steps * groups * (self.block.m + 2 * self.warps)
        return ceil_div(words, 4) * 16

    def pipeline_bytes(self, target: Target) -> int:
        """Returns the LDS of the main loop, which holds the operands and then the split-K sums."""
        slots = self.depth if _copies_to_lds(target) else 2
        rows = slots * _tile_bytes(self.block.m, self.block.k, self.operands.bits)
        joined = 4 * (self.waves.k - 1) * self.block.m * self.parts * self.block.n
        return max(rows + self.weight_slot_bytes(target) + self._scale_slot_bytes(target), joined)

    def epilogue_bytes(self, bits: int) -> int:
        """Returns the LDS of the tile library's epilogue, for results of that many bits."""
        return self.waves.m * self.waves.n * _tile_bytes(self.warp.m, self.block.n // self.waves.n, bits)

    def constants(self, suffix: str = "") -> dict[str, Value]:
        """Returns the K step, the warp tile and the waves as constants, whose names end in `suffix`."""
        return {
            f"block_k{suffix}": self.block.k,
            f"warp_m{suffix}": 64 if self.warp_tile == WGMMA else self.warp.m,
            f"warp_k{suffix}": self.warp.k,
            **{f"warp_per_block_{axis}{suffix}": waves for axis, waves in self.waves._asdict().items()},
        }

    def footprint(self, target: Target, epilogue_bytes: int | None = None) -> Footprint:
        """Returns the footprint of the main loop followed by the tile library's epilogue, or by another."""
        lds_bytes = max(self.pipeline_bytes(target), epilogue_bytes or self.epilogue_bytes(16))
        return Footprint(self.warps * target.wave_size, lds_bytes, self.registers(target))

    def registers(self, target: Target, *, rows_in_lds: bool = False) -> int:
        """Returns the fewest registers that a thread needs."""
        sums = self.block.m // self.waves.m * self.wave_columns // target.wave_size
        operand = 8 if target.matrix == "wmma11" else 4 * self._pieces
        columns, ratio = self.parts * self.repeat.n, self.operands.ratio
        if _copies_to_lds(target):
            operands = 0 if self.warp_tile == WGMMA else operand * (self.repeat.m + 1)
        else:
            threads = self.warps * target.wave_size
            rows = (
                0
                if rows_in_lds
                else 4 * ceil_div(self.block.m * self.block.k * self.operands.bits // 128, threads)
            )
            weights = (operand + bool(self.operands.scale_bytes)) * columns * self.repeat.k // ratio
            # The rows' registers are refilled as soon as they are stored, so two slots share one set.
            row_slots = 1 if self.depth == 2 else self.depth
            from_lds = self.repeat.m if rows_in_lds else min(self.repeat.m, 4)
            operands = row_slots * rows + self.depth * weights + operand * from_lds
        # Widened weights take registers of their own. So do the 64-bit operands of gfx942's int8 instruction.
        if ratio > 1 or (self.operands.type == "i8" and target.cdna == 3):
            operands += operand * (2 if self._widens_in_lds else columns)
        if self.operands.is_block_scaled:
            # A group's products are added up apart. If one warp tile spans it, only two are held at a time.
            sums += 8 if self.k_span == 1 else sums // self.repeat.m if self.warp_tile == WGMMA else sums
        return sums + operands + _OTHER_REGISTERS

    def untileable(self, target: Target, suffix: str = "") -> str | None:
        """Returns the rule that the tiling breaks, or None. `suffix` ends the names of its parameters."""
        if self.warp_tile not in warp_tiles_of(target):
            return f"{target.arch} has the warp tiles {' and '.join(warp_tiles_of(target))}"
        for axis, block, once in zip("mnk", self.block, self.thread_per_block, strict=True):
            if block % once:
                return f"the warp tile times warp_per_block_{axis}{suffix} must divide the block tile"
        if self.operands.weight_bits < 16 and (reason := self._unfit_for_format(suffix)):
            return reason
        if self.warp_tile == WGMMA and self.waves.m % 4:
            return f"{WGMMA} needs warp_per_block_m{suffix} to be a multiple of 4"
        if self.warp_tile == WGMMA and self.wave_columns > _MOST_WGMMA_COLUMNS:
            return f"{WGMMA} takes at most {_MOST_WGMMA_COLUMNS} columns a wave, gate and up together"
        return invalid_block(self.warps * target.wave_size, target)

    def _unfit_for_format(self, suffix: str) -> str | None:
        operands = self.operands
        if self.warp.m != 16:
            return "quantised weights need a warp tile of 16 x 16"
        if self.repeat.k % self.k_span:
            return f"a wave's share of block_k{suffix} must be a multiple of {self.k_span * self.warp.k}"
        if self.block.k % operands.scale_group:
            return f"block_k{suffix} must be whole groups"
        return self._too_many_scales(suffix) if operands.is_block_scaled else None

    def _too_many_scales(self, suffix: str) -> str | None:
        share, rows = self.block.n // self.waves.n, self.operands.scale_rows
        latest_start = rows - math.gcd(share, rows)
        if latest_start + share <= self.scale_blocks * rows:
            return None
        if self.scale_blocks == 1:
            return f"a wave's share of block_n{suffix} must divide {rows}, to have one scale"
        return (
            f"a wave's share of block_n{suffix} must lie within {self.scale_blocks} blocks of {rows} columns"
        )


def _copies_to_lds(target: Target) -> bool:
    return target.matrix == "mma"


def _tile_bytes(rows: int, columns: int, bits: int = 16) -> int:
    return ceil_div(rows * columns * bits // 8, 1024) * 1024
