"""The facts about a chip that kernels, validity rules and timing depend on."""

from dataclasses import dataclass
from typing import Literal

MAX_THREADS = 1024
MAX_GRID_THREADS = 2**32 - 1
MAX_GRID_Y = 65535


@dataclass(frozen=True, kw_only=True)
class Target:
    """The features and limits of one GPU architecture."""

    arch: str
    vendor: Literal["amd", "nvidia"]
    generation: int
    """9, 11 or 12 on AMD; the SM number on NVIDIA."""
    wave_size: int
    compute_units: int
    matrix: Literal["mfma", "wmma11", "wmma12", "mma"] | None
    """The family of matrix instructions, which fixes the lane layouts."""
    cdna: int = 0
    """The CDNA generation, which says which MFMA instructions there are; 0 on other chips."""
    fp8: Literal["fnuz", "ocp"]
    fp8_in_hardware: bool

    lds_bytes: int
    """The most LDS that one block may use."""
    lds_pool_bytes: int
    """The LDS shared by the blocks on four SIMDs: a gfx9 CU, an RDNA WGP or an SM."""
    lds_granule: int = 512
    """A block's LDS is allocated in multiples of this many bytes."""
    register_file: int
    """Registers for each lane of one SIMD."""
    register_granule: int
    max_registers: int
    max_waves: int
    """The most resident waves on one SIMD."""
    max_blocks: int
    """The most multi-wave blocks that four SIMDs can hold."""

    cache_bytes: int
    """The size of the last-level cache, which runtimes do not always report."""
    bandwidth_gbps: float
    peak_tflops: float | None
    """The dense fp16 rate of the matrix cores, or None if it is unknown."""

    @property
    def reserved_lds_bytes(self) -> int:
        """Returns the LDS that the driver keeps for each block."""
        return 1024 if self.vendor == "nvidia" else 0

    def peak_tflops_in(self, operands: str) -> float | None:
        """Returns the rate for products of `int8`, `fp8` or `fp4`. Without them a chip widens to 16 bits."""
        int8 = 1 if self.cdna == 2 or self.matrix == "wmma11" else 2
        faster = {"int8": int8, "fp8": 2 if self.fp8_in_hardware else 1, "fp4": 4 if self.cdna >= 4 else 1}
        return self.peak_tflops and self.peak_tflops * faster.get(operands, 1)
