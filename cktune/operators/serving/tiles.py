"""The keys that the servers' config files share, and which of their values can run and be fast."""

from cktune.core.params import Config, Problem
from cktune.core.target import Target
from cktune.spec.quantization import FP8_BLOCK, format_of
from cktune.spec.setting import Setting

SIZES = ("BLOCK_SIZE_M", "BLOCK_SIZE_N", "BLOCK_SIZE_K")
LEFT_TO_LAUNCHER = {"BLOCK_SIZE_N": 0, "BLOCK_SIZE_K": 0}
"""The values that stand for an entry without these keys, whose tiles the server's launcher picks."""
AMD_KEYS = {"waves_per_eu": 0, "matrix_instr_nonkdim": 0, "kpack": 1}
"""The keys for AMD, with Triton's defaults. Its NVIDIA back end refuses these keys."""

LAUNCH_PARAMETERS = (
    Setting("GROUP_SIZE_M", 1, "tiles of rows that go across the columns together"),
    Setting("num_warps", 4, "waves in a block"),
    Setting("num_stages", 2, "K steps in flight", minimum=0),
    Setting("waves_per_eu", 0, "AMD: waves that the registers must leave room for; 0 for any"),
    Setting("matrix_instr_nonkdim", 0, "AMD: the MFMA's M and N; 0 leaves it to Triton", (0, 16, 32)),
    Setting("kpack", 1, "AMD: MFMAs fed by one read of LDS"),
)
"""The keys besides `SIZES`."""

_MOST_SUMS_A_THREAD = 256
_LEAST_FP8_STEP = 32


def computes_in_fnuz(target: Target) -> bool:
    return target.fp8 == "fnuz" and target.fp8_in_hardware


def broken_rule(config: Config, target: Target, *, may_leave_tiles: bool) -> str | None:
    is_left = may_leave_tiles and not any(config[name] for name in LEFT_TO_LAUNCHER)
    # vLLM's own choices have as few as one row.
    too_small = not is_left and any(config[name] < 16 for name in LEFT_TO_LAUNCHER)
    if too_small or any(config[name].bit_count() > 1 for name in SIZES):
        return "block sizes must be powers of two, from 16 for N and K"
    if config.num_warps.bit_count() > 1:
        return "num_warps must be a power of two"
    if target.vendor != "amd" and any(config[name] != value for name, value in AMD_KEYS.items()):
        return f"{', '.join(AMD_KEYS)} are for AMD"
    return None


def waste(problem: Problem, tokens: int, config: Config, target: Target) -> str | None:
    m, n, k = (config[name] for name in SIZES)
    if m > max(64, 2 * tokens):
        return "the tile has over twice as many rows as there are tokens"
    if m * n > _MOST_SUMS_A_THREAD * config.num_warps * target.wave_size:
        return "the sums do not fit in registers"
    bits = format_of(problem).bits
    if bits == 8 and k < _LEAST_FP8_STEP:
        return "the K step is too short for the fp8 matrix instructions"
    # The kernels read one scale a step. vLLM's MoE shortens a longer step, and the others get wrong results.
    if problem.quant == "fp8_block" and k > FP8_BLOCK:
        return "the K step is longer than a block of scales"
    # Triton holds one stage in registers, except for Hopper's wgmma, which it uses from 64 rows.
    stages = config.num_stages - (target.arch != "sm_90" or m < 64)
    # The int4 kernels load a whole byte for each weight.
    x_bytes, weight_bytes = (1 if bits == 8 else 2), (2 if bits == 16 else 1)
    if stages * (m * x_bytes + n * weight_bytes) * k > target.lds_bytes:
        return "the stages do not fit in LDS"
    if config.matrix_instr_nonkdim > min(m, n):
        return "the MFMA is larger than the tile"
    return None
