"""Tunes fused_moe, then races each winner against a pipeline around torch._grouped_mm.

Our time includes sorting and the peer's does not: its permutation and offsets are made beforehand.

Usage: python benchmarks/fused_moe_peers.py [RESULTS]
"""

import sys
import tempfile
from functools import lru_cache

import numpy as np
import torch
from rivals import Step, Tensors, kernel_step, launches_for, race

import cktune
from cktune.core.params import Problem
from cktune.operators.fused_moe.inputs import draw_routing, experts_used
from cktune.operators.registry import find_operator

MODELS = {"Mixtral": "4096x14336x8x2", "Qwen3-30B-A3B": "2048x768x128x8"}
SIZES = [f"{tokens}x{model}" for model in MODELS.values() for tokens in (32, 512, 4096)]
ROUTINGS = 2


@lru_cache(1)
def make_weights(experts: int, hidden: int, intermediate: int) -> Tensors:
    def normal(rows: int, k: int) -> torch.Tensor:
        return torch.empty(experts, rows, k, device="cuda", dtype=torch.bfloat16).normal_(std=k**-0.5)

    return {"w1": normal(2 * intermediate, hidden), "w2": normal(hidden, intermediate)}


def make_copies(problem: Problem) -> list[Tensors]:
    """Tokens and routings of their own. The weights, which are many times the cache, are shared."""
    rng = np.random.default_rng(0)
    return [
        {
            **make_weights(problem.experts, problem.hidden, problem.intermediate),
            "x": torch.randn(problem.tokens, problem.hidden, device="cuda", dtype=torch.bfloat16),
            "topk_ids": torch.tensor(draw_routing(problem, experts_used(problem), rng)).int().cuda(),
            "topk_weights": torch.rand(problem.tokens, problem.topk, device="cuda").softmax(1),
            "out": torch.empty(problem.tokens, problem.hidden, device="cuda", dtype=torch.bfloat16),
        }
        for _ in range(ROUTINGS)
    ]


def grouped_mm_step(problem: Problem, copies: list[Tensors]) -> Step:
    def prepare(tensors: Tensors) -> tuple[torch.Tensor, ...]:
        ids = tensors["topk_ids"].flatten()
        order = ids.argsort(stable=True)
        ends = torch.bincount(ids, minlength=problem.experts).cumsum(0).int()
        return order // problem.topk, order.argsort(), ends, tensors["topk_weights"].bfloat16()[:, None]

    prepared = [prepare(tensors) for tensors in copies]

    def step(copy: int) -> None:
        tensors, (tokens, rows_of_pairs, ends, weights) = copies[copy], prepared[copy]
        z = torch._grouped_mm(tensors["x"].index_select(0, tokens), tensors["w1"].mT, offs=ends)
        gate, up = z.chunk(2, dim=1)
        shares = torch._grouped_mm(torch.nn.functional.silu(gate) * up, tensors["w2"].mT, offs=ends)
        by_token = shares.index_select(0, rows_of_pairs).view(problem.tokens, problem.topk, -1)
        torch.bmm(weights, by_token, out=tensors["out"][:, None])

    return step


def output_of(step: Step, tensors: Tensors) -> torch.Tensor:
    tensors["out"].fill_(torch.nan)
    step(0)
    return tensors["out"].float()


def main(results: str) -> None:
    table = cktune.tune("fused_moe", sizes=SIZES, device="cuda", results=results)
    print(torch.cuda.get_device_name())
    print("| size | cktune µs | torch._grouped_mm µs | speedup | TFLOP/s | GB/s | config |")
    for winner in table[table["rank"] == 1].itertuples():
        problem, operator = winner.problem, find_operator("fused_moe")
        copies = make_copies(problem)
        steps = {
            "ours": kernel_step("fused_moe", problem, winner.config, copies),
            "torch": grouped_mm_step(problem, copies),
        }
        ours, theirs = (output_of(step, copies[0]) for step in steps.values())
        # The peer rounds to bf16 six times on the way, each by a few tenths of a percent.
        assert ((ours - theirs).norm(dim=1) < 0.02 * theirs.norm(dim=1)).all(), "the two pipelines disagree"
        us, work = race(steps, ROUTINGS, launches_for(winner.time_us)), operator.work(problem)
        print(
            f"| {'x'.join(str(problem[name]) for name in operator.dimensions)} | {us['ours']:.0f} | "
            f"{us['torch']:.0f} | {us['torch'] / us['ours']:.2f}x | {work.flops / us['ours'] / 1e6:.0f} | "
            f"{work.bytes / us['ours'] / 1e3:,.0f} | {winner.config} |"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1] if sys.argv[1:] else scratch)
