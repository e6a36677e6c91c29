"""The table of targets."""

import re
from dataclasses import replace

from cktune.core.errors import InputError, unknown
from cktune.core.target import Target

KIB, MIB = 1 << 10, 1 << 20

DEFAULT_ARCH = "gfx942"
PRECOMPILED = ("gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201")
SUPPORTED_CHIPS = {
    "hip": "gfx9 (Instinct, Vega), gfx11 (RX 7000) and gfx12 (RX 9000)",
    "cuda": "sm_80 (Ampere) to sm_121 (Blackwell)",
}

_MI250X_DIE = Target(
    arch="gfx90a", vendor="amd", generation=9, wave_size=64, compute_units=110,
    matrix="mfma", cdna=2, fp8="fnuz", fp8_in_hardware=False,
    lds_bytes=64 * KIB, lds_pool_bytes=64 * KIB,
    register_file=512, register_granule=8, max_registers=512, max_waves=8, max_blocks=16,
    cache_bytes=8 * MIB, bandwidth_gbps=1600, peak_tflops=191.5,
)  # fmt: skip
_MI300X = replace(
    _MI250X_DIE, arch="gfx942", cdna=3, compute_units=304, fp8_in_hardware=True,
    cache_bytes=256 * MIB, bandwidth_gbps=5300, peak_tflops=1307.4,
)  # fmt: skip
_MI355X = replace(
    _MI300X, arch="gfx950", cdna=4, compute_units=256, fp8="ocp",
    lds_bytes=160 * KIB, lds_pool_bytes=160 * KIB, lds_granule=1280, bandwidth_gbps=8000, peak_tflops=2500,
)  # fmt: skip
_RX7900XTX = Target(
    arch="gfx1100", vendor="amd", generation=11, wave_size=32, compute_units=96,
    matrix="wmma11", fp8="fnuz", fp8_in_hardware=False,
    lds_bytes=64 * KIB, lds_pool_bytes=128 * KIB,
    register_file=1536, register_granule=24, max_registers=256, max_waves=16, max_blocks=32,
    cache_bytes=96 * MIB, bandwidth_gbps=960, peak_tflops=122.9,
)  # fmt: skip
_RX9070XT = replace(
    _RX7900XTX, arch="gfx1201", generation=12, compute_units=64, matrix="wmma12", fp8="ocp",
    fp8_in_hardware=True, cache_bytes=64 * MIB, bandwidth_gbps=640, peak_tflops=194.6,
)  # fmt: skip
_H100 = Target(
    arch="sm_90", vendor="nvidia", generation=90, wave_size=32, compute_units=132,
    matrix="mma", fp8="ocp", fp8_in_hardware=True,
    lds_bytes=227 * KIB, lds_pool_bytes=228 * KIB,
    register_file=512, register_granule=8, max_registers=255, max_waves=16, max_blocks=32,
    cache_bytes=50 * MIB, bandwidth_gbps=3350, peak_tflops=989.4,
)  # fmt: skip
_A100 = replace(
    _H100, arch="sm_80", generation=80, compute_units=108, fp8_in_hardware=False,
    lds_bytes=163 * KIB, lds_pool_bytes=164 * KIB, cache_bytes=40 * MIB, bandwidth_gbps=2039, peak_tflops=312,
)  # fmt: skip

_TABLE = {t.arch: t for t in (_MI250X_DIE, _MI300X, _MI355X, _RX7900XTX, _RX9070XT, _A100, _H100)}

# Chips outside the table take the limits of a similar chip, and its cache, which is at least as large.
_BEFORE_GFX90A = replace(
    _MI250X_DIE, matrix=None, cdna=0,
    register_file=256, register_granule=4, max_registers=256, max_waves=10,
)  # fmt: skip
_SMALL_SM = replace(_H100, lds_bytes=99 * KIB, lds_pool_bytes=100 * KIB, max_waves=12, max_blocks=16)
_SIMILAR_TARGETS = {
    "gfx90[024689c]": _BEFORE_GFX90A,
    "gfx11(01|51)": _RX7900XTX,
    "gfx11(0[23]|5[023])": replace(_RX7900XTX, register_file=1024, register_granule=16),
    "gfx1200": _RX9070XT,
    "sm_8[67]": replace(_SMALL_SM, fp8_in_hardware=False),
    "sm_(89|12[01])": _SMALL_SM,
    "sm_(10[03]|110)": _H100,
}


def find_target(arch: str) -> Target:
    """Returns the target for a name such as `gfx942`, `gfx942:sramecc+:xnack-` or `sm_90`."""
    name = arch.partition(":")[0].strip().lower()
    if name in _TABLE:
        return _TABLE[name]
    for pattern, similar in _SIMILAR_TARGETS.items():
        if re.fullmatch(pattern, name):
            generation = int(name[3:]) if similar.vendor == "nvidia" else similar.generation
            return replace(similar, arch=name, generation=generation, peak_tflops=None)
    raise unknown("target", arch, _TABLE)


def is_supported(arch: str) -> bool:
    try:
        find_target(arch)
    except InputError:
        return False
    return True


def fit_to_device(target: Target, compute_units: int, reported_cache_bytes: int) -> Target:
    """Returns `target` with the compute units, peak rate and cache size of one particular card."""
    peak = target.peak_tflops and round(target.peak_tflops * compute_units / target.compute_units, 1)
    # An MI300X reports 4 MB and has 256 MB behind it, so the report may only raise the table's figure.
    cache = max(target.cache_bytes, reported_cache_bytes)
    return replace(target, compute_units=compute_units, peak_tflops=peak, cache_bytes=cache)
