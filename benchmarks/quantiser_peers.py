"""Tunes smoothquant as a block-fp8 model's quantiser, then races each winner against a copy and PyTorch.

Usage: python benchmarks/quantiser_peers.py [RESULTS]
"""

import sys
import tempfile

import torch
from rivals import Tensors, copies_for, copy_step, kernel_step, launches_for, race

import cktune
from cktune.core.params import Config, Problem

SIZES = ["128x4096", "3328x4096", "4096x8192", "16384x7168"]
GROUP = 128


@torch.compile(dynamic=False)
def quantise(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    groups = x.float().unflatten(1, (-1, GROUP))
    scales = groups.abs().amax(dim=2, keepdim=True) / 448
    return (groups / scales).to(torch.float8_e4m3fn).flatten(1), scales.squeeze(2)


def make_tensors(m: int, n: int) -> Tensors:
    return {
        "x": torch.randn(m, n, device="cuda", dtype=torch.bfloat16),
        "qy": torch.empty(m, n, device="cuda", dtype=torch.float8_e4m3fn),
        "yscale": torch.empty(m, n // GROUP, device="cuda"),
    }


def compare(problem: Problem, config: Config, time_us: float) -> None:
    m, n = problem.m, problem.n
    moved = 3 * m * n + 4 * m * n // GROUP
    copies = [make_tensors(m, n) for _ in range(copies_for(moved))]
    # PyTorch's results are kept, so that each copy is written to memory of its own, as ours is.
    kept = {}
    steps = {
        "ours": kernel_step("smoothquant", problem, config, copies),
        "torch": lambda copy: kept.update({copy: quantise(copies[copy]["x"])}),
        "copy": copy_step(moved, len(copies)),
    }
    steps["ours"](0)
    torch.testing.assert_close(copies[0]["yscale"], quantise(copies[0]["x"])[1])
    us = race(steps, len(copies), launches_for(time_us))
    speedup, share = us["torch"] / us["ours"], us["copy"] / us["ours"]
    print(f"| {m}x{n} | {us['ours']:.2f} | {us['torch']:.2f} | {speedup:.2f}x | {share:.0%} |")


def main(results: str) -> None:
    options = {"out": "fp8", "group": GROUP, "smooth": False}
    table = cktune.tune("smoothquant", sizes=SIZES, device="cuda", results=results, **options)
    print(torch.cuda.get_device_name())
    print("| m x n | cktune µs | torch.compile µs | speedup | of a copy |")
    for winner in table[table["rank"] == 1].itertuples():
        compare(winner.problem, winner.config, winner.time_us)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1] if sys.argv[1:] else scratch)
