"""Validity rules that several implementations share."""

from cktune.core.plan import ceil_div
from cktune.core.target import MAX_THREADS, Target


def is_power_of_two(number: int) -> bool:
    return number > 0 and number & (number - 1) == 0


def invalid_block(threads: int, target: Target) -> str | None:
    """Returns why `target` cannot run a block of `threads` threads, or None."""
    if threads > MAX_THREADS:
        return f"a block has at most {MAX_THREADS} threads"
    if threads % target.wave_size:
        return f"a block must be whole waves of {target.wave_size}"
    return None


def register_budget(threads: int, target: Target, blocks: int = 1) -> int:
    """Returns how many registers a thread may use if `blocks` blocks are to share four SIMDs."""
    waves_per_simd = ceil_div(threads * blocks, 4 * target.wave_size)
    return min(target.max_registers, target.register_file // waves_per_simd)
