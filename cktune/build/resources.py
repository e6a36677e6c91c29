"""Registers, LDS, spills and occupancy of a plan, from the objects that hold its kernels."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from cktune.core.plan import CodeObject, Kernel, Plan, Usage, ceil_div
from cktune.core.records import Resources
from cktune.core.target import Target

_SIMDS = 4


def plan_resources(plan: Plan, target: Target, code_of: Callable[[Kernel], CodeObject]) -> Resources | None:
    """Returns the worst value of each resource over the plan's launches, or None for a host build."""
    used = [(launch, code_of(launch.kernel).usage[launch.kernel.symbol]) for launch in plan.launches]
    blocks = [
        (launch.threads, replace(usage, lds_bytes=usage.lds_bytes + launch.dynamic_lds))
        for launch, usage in used
        if usage
    ]
    return worst_resources(blocks, target)


def worst_resources(blocks: Sequence[tuple[int, Usage]], target: Target) -> Resources | None:
    """Returns the worst value of each resource over kernels, each given with its threads a block."""
    if not blocks:
        return None
    return Resources(
        registers=max(usage.registers for _, usage in blocks),
        lds_bytes=max(usage.lds_bytes for _, usage in blocks),
        spill_bytes=max(usage.spill_bytes for _, usage in blocks),
        occupancy=min(occupancy(threads, usage, target) for threads, usage in blocks),
    )


def occupancy(threads: int, usage: Usage, target: Target) -> float:
    """Returns a kernel's resident waves as a fraction of the most that the target holds."""
    registers = ceil_div(max(usage.registers, 1), target.register_granule) * target.register_granule
    waves = min(target.max_waves, max(1, target.register_file // registers))
    if target.vendor == "amd" and target.generation == 9 and usage.scalar_registers > 100:
        waves = min(waves, 7)
    block_waves = ceil_div(threads, target.wave_size)
    blocks = _SIMDS * waves // block_waves
    if lds := usage.lds_bytes + target.reserved_lds_bytes:
        blocks = min(
            blocks, target.lds_pool_bytes // (ceil_div(lds, target.lds_granule) * target.lds_granule)
        )
    # AMD's limit is on barriers, of which a block of one wave needs none.
    if block_waves > 1 or target.vendor == "nvidia":
        blocks = min(blocks, target.max_blocks)
    return round(blocks * block_waves / (_SIMDS * target.max_waves), 3)
