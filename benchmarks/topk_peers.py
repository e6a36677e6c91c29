"""Tunes topk, then races each winner against torch.topk and a copy of the same size.

Then does the same for DeepSeek-V3's router, against our plain sigmoid top-k.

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
ROUTER_SIZE = "4096x256x8"
DEEPSEEK = {
    "activation": "sigmoid",
    "bias": True,
    "groups": 8,
    "top_groups": 4,
    "renormalize": True,
    "scale": 2.5,
}
# The router's logits are fp32, so the first is its peer. The last reads half as much and has shorter keys.
ROUTERS = {
    "sigmoid, fp32": ("fp32", {"activation": "sigmoid"}),
    "DeepSeek-V3, fp32": ("fp32", DEEPSEEK),
    "sigmoid, bf16": ("bf16", {"activation": "sigmoid"}),
}


def make_tensors(rows: int, cols: int, k: int, dtype: str = "bf16") -> Tensors:
    """Normal logits, with all the ties that rounding to bf16 gives them."""
    return {
        "x": torch.randn(
            rows, cols, device="cuda", dtype=torch.bfloat16 if dtype == "bf16" else torch.float32
        ),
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


def compare_routers(results: str) -> None:
    """Tunes each of ROUTERS, which checks it too, and times the winners in turns."""
    winners = {}
    for name, (dtype, options) in ROUTERS.items():
        table = cktune.tune(
            "topk", sizes=[ROUTER_SIZE], dtype=dtype, device="cuda", results=results, **options
        )
        winners[name] = next(table[table["rank"] == 1].itertuples())
    rows, cols, k = map(int, ROUTER_SIZE.split("x"))
    count, bias, steps = copies_for(2 * rows * cols), torch.randn(cols, device="cuda") / 10, {}
    for name, winner in winners.items():
        copies = [{**make_tensors(rows, cols, k, winner.problem.dtype), "bias": bias} for _ in range(count)]
        steps[name] = kernel_step("topk", winner.problem, winner.config, copies)
    us = race(steps, count, launches_for(max(winner.time_us for winner in winners.values())))
    print(f"| {ROUTER_SIZE} | pipeline | µs | of sigmoid, fp32 |")
    for name, winner in winners.items():
        print(
            f"| {name} | {winner.config.pipeline} | {us[name]:.2f} | {us[name] / us['sigmoid, fp32']:.2f}x |"
        )


def main(results: str) -> None:
    table = cktune.tune("topk", sizes=SIZES, device="cuda", results=results)
    print(torch.cuda.get_device_name())
    print("| rows x cols x k | pipeline | cktune µs | torch.topk µs | speedup | GB/s | of a copy |")
    speedups = [compare(w.problem, w.config, w.time_us) for w in table[table["rank"] == 1].itertuples()]
    print(f"Geometric mean: {statistics.geometric_mean(speedups):.1f}x")
    compare_routers(results)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1] if sys.argv[1:] else scratch)
