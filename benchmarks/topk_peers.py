"""Tunes topk, then races each winner against torch.topk and a copy of the same size.

Usage: python benchmarks/topk_peers.py [RESULTS]
"""

import statistics
import sys
import tempfile

import torch
from rivals import Tensors, copies_for, copy_step, kernel_step, launches_for, race

import cktune
from cktune.core.params import Config, Problem

SIZES = ["128x8x2", "4096x128x8", "16384x256x8", "4096x4096x16", "64x131072x50"]


def make_tensors(rows: int, cols: int, k: int) -> Tensors:
    """Normal logits, with all the ties that rounding to bf16 gives them."""
    return {
        "x": torch.randn(rows, cols, device="cuda", dtype=torch.bfloat16),
        "values": torch.empty(rows, k, device="cuda"),
        "indices": torch.empty(rows, k, device="cuda", dtype=torch.int32),
    }


def require_stable_order(tensors: Tensors, k: int) -> None:
    values, indices = tensors["x"].float().sort(dim=1, descending=True, stable=True)
    assert torch.equal(tensors["values"], values[:, :k]), "the values differ from torch.sort's"
    assert torch.equal(tensors["indices"].long(), indices[:, :k]), "the indices differ from torch.sort's"


def compare(problem: Problem, config: Config, time_us: float) -> float:
    """Prints a row of the table, and returns the speedup."""
    rows, cols, k = problem.rows, problem.cols, problem.k
    moved = rows * (2 * cols + 8 * k)
    copies = [make_tensors(rows, cols, k) for _ in range(copies_for(moved))]
    steps = {
        "ours": kernel_step("topk", problem, config, copies),
        "torch": lambda copy: torch.topk(copies[copy]["x"], k),
        "copy": copy_step(moved, len(copies)),
    }
    steps["ours"](0)
    require_stable_order(copies[0], k)
    us = race(steps, len(copies), launches_for(time_us))
    speedup = us["torch"] / us["ours"]
    print(
        f"| {rows}x{cols}x{k} | {config.pipeline} | {us['ours']:.2f} | {us['torch']:.2f} | {speedup:.1f}x | "
        f"{moved / us['ours'] / 1e3:,.0f} | {us['copy'] / us['ours']:.0%} |"
    )
    return speedup


def main(results: str) -> None:
    table = cktune.tune("topk", sizes=SIZES, device="cuda", results=results)
    print(torch.cuda.get_device_name())
    print("| rows x cols x k | pipeline | cktune µs | torch.topk µs | speedup | GB/s | of a copy |")
    speedups = [compare(w.problem, w.config, w.time_us) for w in table[table["rank"] == 1].itertuples()]
    print(f"Geometric mean: {statistics.geometric_mean(speedups):.1f}x")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1] if sys.argv[1:] else scratch)
