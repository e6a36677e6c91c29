"""Our kernels for gemm: their parameters, and the baseline."""

from cktune.core.params import Config, Problem
from cktune.core.plan import Plan
from cktune.core.target import Target
from cktune.operators.gemm.launches import plan_of
from cktune.operators.gemm.tiling import broken_rule, waste
from cktune.spec.gemm import BLOCK_ORDER, PIPELINE_DEPTH, STREAM_WEIGHTS, WARP_TILES, warp_tiles_of
from cktune.spec.gemm_operands import unsupported_operands
from cktune.spec.operator import Implementation
from cktune.spec.setting import Setting
from cktune.store.files import SWEEPS


class Native(Implementation):
    revision = 2
    sweep = SWEEPS / "gemm.toml"
    parameters = (
        Setting("block_m", 64, "rows of a block's tile"),
        Setting("block_n", 64, "its columns"),
        Setting("block_k", 128, "its step along K"),
        Setting("warp_per_block_m", 1, "waves down the rows"),
        Setting("warp_per_block_n", 4, "waves along the columns"),
        Setting("warp_per_block_k", 1, "waves that share out K"),
        Setting("warp_tile", WARP_TILES[0], "M x N x K on the matrix cores", WARP_TILES),
        Setting(
            "split_k", 1, "blocks that share out K; a second launch adds their sums", tuple(range(1, 33))
        ),
        PIPELINE_DEPTH,
        *BLOCK_ORDER,
        STREAM_WEIGHTS,
    )

    def unsupported(self, problem: Problem, target: Target) -> str | None:
        return unsupported_operands(problem, target)

    def baseline(self, problem: Problem, target: Target) -> Config:
        """Returns one middling tile for all sizes, which fits every chip in every format."""
        return self.config(
            block_m=16 if target.matrix == "wmma11" else 32, warp_tile=warp_tiles_of(target)[0]
        )

    def invalid(self, problem: Problem, config: Config, target: Target) -> str | None:
        return broken_rule(problem, config, target)

    def wasteful(self, problem: Problem, config: Config, target: Target) -> str | None:
        return waste(problem, config, target)

    def plan(self, problem: Problem, config: Config, target: Target) -> Plan:
        return plan_of(problem, config, target)
