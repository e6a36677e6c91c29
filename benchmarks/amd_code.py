"""Prints static figures of the shipped gfx942 and gfx950 code objects. They are counts, and predict no time.

Usage, with llvm-objdump and llvm-mca of LLVM 22 or later on PATH: python benchmarks/amd_code.py
The llvm-mca of LLVM 20 and 21 can crash on these loops.
"""

import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass

import amd_listing as listing

from cktune.api.build import shipped_kernels
from cktune.build.builder import Builder
from cktune.core.params import Config
from cktune.core.plan import Kernel, Launch, Usage
from cktune.core.target import Target
from cktune.devices.targets import find_target
from cktune.operators.registry import find_operator
from cktune.workloads.selection import Selection

ARCHES = ("gfx942", "gfx950")


@dataclass(frozen=True)
class Shipped:
    config: Config
    launch: Launch
    usage: Usage
    code: listing.Code

    @property
    def loop(self) -> listing.Code:
        return listing.longest_loop(self.code)


def default_configs(
    name: str, size: str, target: Target, **options: str
) -> Iterator[tuple[Config, tuple[Launch, ...]]]:
    """Yields the default sweep's configs at a size, the baseline first, each with its launches."""
    selection = Selection(find_operator(name), [size], options=options)
    (problem,), space = selection.problems(), selection.spaces[0]
    for config in space.choose(problem, target).configs:
        yield config, space.implementation.plan(problem, config, target).launches


def shipped(name: str, size: str, target: Target, wanted: Callable[[Config], object]) -> list[Shipped]:
    """Returns the precompiled kernels of the wanted configs."""
    precompiled = set(shipped_kernels(find_operator(name), target))
    launches = {
        launch.kernel: (config, launch)
        for config, launches in default_configs(name, size, target)
        for launch in launches
        if wanted(config) and launch.kernel in precompiled
    }
    return disassembled(launches, target)


def disassembled(launches: Mapping[Kernel, tuple[Config, Launch]], target: Target) -> list[Shipped]:
    found = []
    with Builder(target) as builder:
        for kernel, (config, launch) in launches.items():
            code = builder.get(kernel)
            instructions = listing.disassemble(code.image, kernel.symbol)
            found.append(Shipped(config, launch, code.usage[kernel.symbol], instructions))
    return found


def span(values: Iterable[float], style: str = ",") -> str:
    ordered = sorted(values)
    return " to ".join(dict.fromkeys(format(value, style) for value in (ordered[0], ordered[-1])))


def moe_figures(target: Target) -> Iterator[tuple[str, str]]:
    size = "4096x2048x768x128x8"
    configs = [config for config, _ in default_configs("fused_moe", size, target)]
    yield "Default MoE configs with `chiplets=8`", str(sum(config.chiplets == 8 for config in configs))
    split = shipped("fused_moe", size, target, lambda config: config.pipeline == "split")
    gemms = [kernel for kernel in split if kernel.launch.function in ("moe_gate_up", "moe_down")]
    widest = [
        kernel
        for kernel in gemms
        if kernel.config.block_m == 128
        and (kernel.launch.constants.get("slice") == 128 or kernel.launch.constants.get("block_n1") == 256)
    ]
    yield (
        "GEMMs of 128 x 256 sums: bytes of LDS",
        span(k.launch.dynamic_lds + k.usage.lds_bytes for k in widest),
    )
    yield "Their VGPRs", span(k.usage.registers for k in widest)
    yield "Their loops' MFMA busy", span((listing.mfma_busy(k.loop, target.arch) for k in widest), ".2f")
    yield "Their exposed LDS waits in a pass", span(listing.exposed_lds_waits(k.loop) for k in widest)
    yield "All `split` GEMMs: 16-bit LDS writes", span(listing.count(k.code, "ds_write_b16") for k in gemms)
    yield "Their spilled bytes", span(k.usage.spill_bytes for k in gemms)


def fp8_figures(target: Target) -> Iterator[tuple[str, str]]:
    for quant in ("fp8_block", "fp8_channel"):
        launches = {
            launch.kernel: (config, launch)
            for config, launches in default_configs("fused_moe", "4096x2048x768x128x8", target, quant=quant)
            for launch in launches
            if launch.constants.get("slice") == 128 or launch.constants.get("block_n1") == 256
        }
        gemms = disassembled(launches, target)
        for rows in (64, 128):
            busy = (listing.mfma_busy(k.loop, target.arch) for k in gemms if k.config.block_m == rows)
            yield f"`{quant}`, GEMMs of {rows} x 256 sums: MFMA busy", span(busy, ".2f")
        yield f"`{quant}`: their spilled bytes", span(k.usage.spill_bytes for k in gemms)


def gemm_figures(target: Target) -> Iterator[tuple[str, str]]:
    for quant in ("none", "int8", "fp8_channel", "fp8_block"):
        launches = {
            launches[0].kernel: (config, launches[0])
            for config, launches in default_configs("gemm", "4096x7168x2048", target, quant=quant)
            if (config.block_m, config.block_n) == (128, 256)
        }
        gemms, label = disassembled(launches, target), f"`gemm` in `{quant}`, 128 x 256"
        yield f"{label}: MFMA busy", span((listing.mfma_busy(k.loop, target.arch) for k in gemms), ".2f")
        yield f"{label}: spilled bytes", span(k.usage.spill_bytes for k in gemms)


def smoothquant_figures(target: Target) -> Iterator[tuple[str, str]]:
    baseline, _ = next(default_configs("smoothquant", "64x4096", target))
    (kernel,) = shipped("smoothquant", "64x4096", target, lambda config: config == baseline)
    each = listing.count(kernel.code, "v_") / (baseline.repeat_n * baseline.vector_n)
    yield "smoothquant's baseline at 4096 columns: vector instructions an element", f"{each:.1f}"
    recomputing = shipped("smoothquant", "4096x8192", target, lambda c: c.recompute and not c.persistent)
    yield "`recompute`: serial trips to memory", span(listing.serial_trips(k.code) for k in recomputing)
    persistent = shipped("smoothquant", "4096x8192", target, lambda c: c.persistent and not c.recompute)
    yield (
        "`persistent`: a lane's least bytes in flight",
        span(listing.least_bytes_in_flight(k.loop) for k in persistent),
    )


def topk_figures(target: Target) -> Iterator[tuple[str, str]]:
    kernels = shipped("topk", "4096x128x8", target, lambda config: 1 < config.lanes_per_row <= 16)
    shuffles = (listing.count(kernel.code, "ds_swizzle", "ds_bpermute") for kernel in kernels)
    yield "topk, with up to 16 lanes a row: shuffles through LDS", span(shuffles)


def main() -> None:
    if not all(map(shutil.which, ("llvm-objdump", "llvm-mca"))):
        sys.exit("Put llvm-objdump and llvm-mca, of LLVM 22 or later, on PATH.")
    sections = (moe_figures, fp8_figures, gemm_figures, smoothquant_figures, topk_figures)
    columns = [dict(row for figures in sections for row in figures(find_target(arch))) for arch in ARCHES]
    print("| |", " | ".join(ARCHES), "|")
    print("|---" * (1 + len(ARCHES)) + "|")
    for figure in columns[0]:
        print(f"| {figure} |", " | ".join(column[figure] for column in columns), "|")


if __name__ == "__main__":
    main()
