"""Tunes rotary, then races each winner against torch.compile and a copy of the same size.

Usage: python benchmarks/rotary_peers.py [RESULTS]
"""

import sys
import tempfile

import torch
from rivals import Tensors, copies_for, copy_step, kernel_step, launches_for, race

import cktune
from cktune.core.params import Config, Problem
from cktune.operators.registry import find_operator

SIZES = ["128x32x128", "4096x32x128", "16384x64x128"]


def rotated(q: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
    a, b = q.float().chunk(2, dim=-1)
    c, s = cos[positions, None].float(), sin[positions, None].float()
    return torch.cat((a * c - b * s, b * c + a * s), dim=-1).to(q.dtype)


def rotate(q: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor, positions: torch.Tensor) -> None:
    q.copy_(rotated(q, cos, sin, positions))


# In place is the same function, but the compiler does better when it may write elsewhere, so both are timed.
IN_PLACE, OUT_OF_PLACE = (torch.compile(function, dynamic=False) for function in (rotate, rotated))


def make_tensors(tokens: int, heads: int, head_dim: int) -> Tensors:
    """A prefill: every token has a position of its own."""
    positions = torch.arange(tokens, device="cuda")
    angles = positions[:, None] * 10000 ** (-torch.arange(0, head_dim, 2, device="cuda") / head_dim)
    return {
        "q": torch.randn(tokens, heads, head_dim, device="cuda", dtype=torch.bfloat16),
        "cos": angles.cos().bfloat16(),
        "sin": angles.sin().bfloat16(),
        "positions": positions,
    }


def compare(problem: Problem, config: Config, time_us: float) -> None:
    size = (problem.tokens, problem.heads, problem.head_dim)
    moved = find_operator("rotary").work(problem).bytes
    copies = [make_tensors(*size) for _ in range(copies_for(moved))]
    # Outputs that stay alive get addresses of their own, so they rotate as the inputs do.
    outputs: dict[int, torch.Tensor] = {}
    steps = {
        "ours": kernel_step("rotary", problem, config, copies),
        "in place": lambda copy: IN_PLACE(**copies[copy]),
        "out of place": lambda copy: outputs.update({copy: OUT_OF_PLACE(**copies[copy])}),
        "copy": copy_step(moved, len(copies)),
    }
    expected = rotated(**copies[0])
    steps["ours"](0)
    assert torch.equal(copies[0]["q"], expected), "the result differs from PyTorch's"
    us = race(steps, len(copies), launches_for(time_us))
    speedup = min(us["in place"], us["out of place"]) / us["ours"]
    print(
        f"| {'x'.join(map(str, size))} | {us['ours']:.2f} | {us['in place']:.2f} | {us['out of place']:.2f} "
        f"| {speedup:.2f}x | {moved / us['ours'] / 1e3:,.0f} | {us['copy'] / us['ours']:.0%} |"
    )


def main(results: str) -> None:
    table = cktune.tune("rotary", sizes=SIZES, device="cuda", results=results)
    print(torch.cuda.get_device_name())
    print(
        "| size | cktune µs | torch.compile µs | (out of place) | speedup on the better | GB/s | of a copy |"
    )
    for winner in table[table["rank"] == 1].itertuples():
        compare(winner.problem, winner.config, winner.time_us)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1] if sys.argv[1:] else scratch)
