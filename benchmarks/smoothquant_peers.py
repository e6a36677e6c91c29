"""Tunes smoothquant, then races each winner against a tuned Triton kernel and a copy of the same size.

Usage: python benchmarks/smoothquant_peers.py [RESULTS]
"""

import sys
import tempfile

import torch
import triton
import triton.language as tl
from rivals import Step, Tensors, copies_for, copy_step, kernel_step, launches_for, race

import cktune

SIZES = ["128x4096", "3328x4096", "4096x8192", "16384x7168", "4096x28672", "1000x4099"]


@triton.jit
def triton_smoothquant(x, smscale, qy, yscale, n, BLOCK: tl.constexpr, ONE_PASS: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    cols = tl.arange(0, BLOCK)
    x += row * n
    qy += row * n
    if ONE_PASS:
        y = tl.load(x + cols, cols < n, 0.0).to(tl.float32) * tl.load(smscale + cols, cols < n, 0.0)
        scale = tl.max(tl.abs(y)) / 127
        tl.store(qy + cols, (y / scale).to(tl.int8), cols < n)
    else:
        amax = tl.zeros([BLOCK], tl.float32)
        for start in range(0, n, BLOCK):
            at = start + cols
            y = tl.load(x + at, at < n, 0.0).to(tl.float32) * tl.load(smscale + at, at < n, 0.0)
            amax = tl.maximum(amax, tl.abs(y))
        scale = tl.max(amax) / 127
        for start in range(0, n, BLOCK):
            at = start + cols
            y = tl.load(x + at, at < n, 0.0).to(tl.float32) * tl.load(smscale + at, at < n, 0.0)
            tl.store(qy + at, (y / scale).to(tl.int8), at < n)
    tl.store(yscale + row, scale)


def make_tensors(m: int, n: int) -> Tensors:
    return {
        "x": torch.rand(m, n, device="cuda", dtype=torch.bfloat16) - 0.5,
        "smscale": torch.rand(n, device="cuda") / 2 + 0.001,
        "qy": torch.empty(m, n, device="cuda", dtype=torch.int8),
        "yscale": torch.empty(m, device="cuda"),
    }


def triton_step(copies: list[Tensors], block: int, warps: int) -> Step:
    m, n = copies[0]["x"].shape
    return lambda copy: triton_smoothquant[(m,)](
        *copies[copy].values(), n, block, block >= n, num_warps=warps
    )


def main(results: str) -> None:
    table = cktune.tune("smoothquant", sizes=SIZES, device="cuda", results=results)
    print(torch.cuda.get_device_name())
    print("| m x n | cktune µs | Triton µs | (a row a program) | speedup | GB/s | of a copy |")
    for winner in table[table["rank"] == 1].itertuples():
        m, n = winner.problem.m, winner.problem.n
        moved = 3 * m * n + 4 * (m + n)
        copies = [make_tensors(m, n) for _ in range(copies_for(moved))]
        timing = (len(copies), launches_for(winner.time_us))
        whole_row = triton.next_power_of_2(n)
        shapes = [(block, warps) for block in {whole_row, 4096} for warps in (4, 8, 16, 32)]
        tried = race({shape: triton_step(copies, *shape) for shape in shapes}, *timing, rounds=5)
        steps = {
            "ours": kernel_step("smoothquant", winner.problem, winner.config, copies),
            "triton": triton_step(copies, *min(tried, key=tried.get)),
            "row": triton_step(copies, *min((s for s in tried if s[0] == whole_row), key=tried.get)),
            "copy": copy_step(moved, len(copies)),
        }
        steps["triton"](0)
        theirs = copies[0]["qy"].clone()
        steps["ours"](0)
        assert (copies[0]["qy"].int() - theirs.int()).abs().max() <= 1, "the two kernels disagree"
        us = race(steps, *timing)
        print(
            f"| {m}x{n} | {us['ours']:.2f} | {us['triton']:.2f} | {us['row']:.2f} | "
            f"{us['triton'] / us['ours']:.2f}x | {moved / us['ours'] / 1e3:,.0f} | "
            f"{us['copy'] / us['ours']:.0%} |"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1] if sys.argv[1:] else scratch)
