"""The facts about a chip that kernels, validity rules and timing depend on."""

from dataclasses import dataclass
from typing import Literal

MAX_THREADS = 1024


@dataclass(frozen=True, kw_only=True)
class Target:
    arch: str
    vendor: Literal["amd", "nvidia"]
    generation: int
    """9, 11 or 12 on AMD; the SM number on NVIDIA."""
    wave_size: int
    compute_units: int
    matrix: Literal["mfma", "wmma11", "wmma12", "mma"] | None
    """The family of matrix instructions, which fixes the lane layouts."""
    fp8: Literal["fnuz", "ocp"]
    fp8_in_hardware: bool

    lds_bytes: int
    """The most that one block may have."""
    lds_pool_bytes: int
    """What the blocks on four SIMDs share: a gfx9 CU, an RDNA WGP or an SM."""
    register_file: int
    """Registers for each lane of one SIMD."""
    register_granule: int
    max_registers: int
    max_waves: int
    """For each SIMD."""
    max_blocks: int
    """Blocks of several waves that four SIMDs can hold."""

    cache_bytes: int
    """The last-level cache, which runtimes do not always report."""
    bandwidth_gbps: float
    peak_tflops: float | None
    """Dense fp16 on the matrix cores, where it is known."""
