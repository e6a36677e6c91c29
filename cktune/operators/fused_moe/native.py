"""Our kernels for fused_moe: their parameters, and the baseline."""

import itertools

from cktune.core.params import Config, Problem
from cktune.core.plan import Plan
from cktune.core.target import Target
from cktune.operators.fused_moe.constraints import broken_rule, waste
from cktune.operators.fused_moe.inputs import BEYOND_FP16, NO_EXPERT
from cktune.operators.fused_moe.launches import Planner
from cktune.operators.fused_moe.quantized.inputs import SMALL_TOKENS
from cktune.spec.gemm import BLOCK_ORDER, PIPELINE_DEPTH, STREAM_WEIGHTS, WARP_TILES, warp_tiles_of
from cktune.spec.gemm_operands import unsupported_operands
from cktune.spec.operator import Implementation
from cktune.spec.setting import Setting
from cktune.store.files import SWEEPS


def _gemm_parameters(g: int, name: str, block_n: int, block_k: int) -> tuple[Setting, ...]:
    return (
        Setting(f"block_n{g}", block_n, f"{name}: columns of a block's tile"),
        Setting(f"block_k{g}", block_k, f"{name}: the K step"),
        Setting(f"warp_per_block_m{g}", 1, f"{name}: waves down the rows"),
        Setting(f"warp_per_block_n{g}", 4, f"{name}: waves along the columns"),
        Setting(f"warp_per_block_k{g}", 1, f"{name}: waves that share out K"),
        Setting(f"warp_tile{g}", WARP_TILES[0], f"{name}: M x N x K on the matrix cores", WARP_TILES),
    )


class Native(Implementation):
    revision = 4
    optional_edges = (NO_EXPERT, BEYOND_FP16, SMALL_TOKENS)
    # The operator's have too many tokens for the direct pipeline.
    check_sizes = ("3x272x144x16x4",)
    sweep = SWEEPS / "fused_moe.toml"
    parameters = (
        Setting(
            "pipeline",
            "fused",
            "one GEMM kernel with atomics, two without, or two with no sorting",
            ("fused", "split", "direct"),
        ),
        Setting("block_m", 32, "sorted rows in a tile, for both GEMMs"),
        *_gemm_parameters(0, "gate and up", 512, 128),
        *_gemm_parameters(1, "down", 128, 512),
        PIPELINE_DEPTH,
        *BLOCK_ORDER,
        STREAM_WEIGHTS,
    )

    def unsupported(self, problem: Problem, target: Target) -> str | None:
        return unsupported_operands(problem, target)

    def baseline(self, problem: Problem, target: Target) -> Config:
        """Returns CK's only config, with its tiles halved, the K step first, until it fits.

        CK's pipeline has no quantised form, so those formats get small tiles that fit every chip.
        """
        tile = warp_tiles_of(target)[0]
        if problem.quant != "none":
            tiles = {
                "block_m": 16 if target.matrix == "wmma11" else 32,
                "block_n0": 64,
                "block_k0": 128,
                "block_n1": 64,
                "block_k1": 128,
            }
            return self.config(pipeline="split", warp_tile0=tile, warp_tile1=tile, **tiles)
        nearest = [
            self.config(block_n0=n0, block_k1=n0, block_n1=n1, block_k0=k0, warp_tile0=tile, warp_tile1=tile)
            for n0, n1, k0 in itertools.product((512, 256, 128, 64), (128, 64), (128, 64, 32))
        ]
        return next((c for c in nearest if not self.invalid(problem, c, target)), nearest[-1])

    def invalid(self, problem: Problem, config: Config, target: Target) -> str | None:
        return broken_rule(problem, config, target)

    def wasteful(self, problem: Problem, config: Config, target: Target) -> str | None:
        return waste(problem, config)

    def plan(self, problem: Problem, config: Config, target: Target) -> Plan:
        return Planner(problem, config, target).plan()
