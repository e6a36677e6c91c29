"""Runs rotary with CK's BlockRotaryEmbedding, in our own kernel with the tile of CK's append-KV step."""

from cktune.core.cpp_recipe import CppRecipe, Default
from cktune.core.params import Config, Params, Problem
from cktune.core.plan import Launch, Plan, ceil_div
from cktune.core.target import MAX_GRID_Y, Target
from cktune.operators import ck_base
from cktune.operators.rotary.layout import angle_bytes, position_bytes, stride_arguments
from cktune.operators.rotary.native import CK_WIDTHS, ck_width
from cktune.spec.rules import invalid_block
from cktune.spec.setting import Setting

_MAX_ROWS_PER_THREAD = 16


class CkRotary(ck_base.CkImplementation):
    revision = 2
    sweep = ck_base.CK_SWEEPS / "rotary.toml"
    parameters = (
        Setting("block_m", 64, "tokens of one head that a block takes: CK's kM0 and kN0"),
        Setting("block_size", 256, "threads in a block"),
        Setting("vector", 8, "columns that a thread holds of a row", choices=(1, 2, 4, 8)),
    )

    def limit(self, problem: Problem, target: Target) -> str | None:
        if problem.head_dim > CK_WIDTHS[-1]:
            return f"CK's widest tile has {CK_WIDTHS[-1]} columns, and head_dim is larger"
        if problem.rotary_dim % 16:
            return "CK needs a rotary_dim that is a multiple of 16"
        if problem.heads + problem.kv_heads > MAX_GRID_Y:
            return f"CK's grid has a row for each head, and at most {MAX_GRID_Y}"
        if angle_bytes(problem) * problem.tokens * problem.table_stride > ck_base.MAX_BYTES:
            return ck_base.TOO_LARGE.format("cos and sin")
        return self.invalid(problem, self.baseline(problem, target), target)

    def baseline(self, problem: Problem, target: Target) -> Config:
        return self.config()

    def invalid(self, problem: Problem, config: Config, target: Target) -> str | None:
        lanes = ck_width(problem) // config.vector
        if problem.style == "interleaved" and config.vector == 1:
            return "interleaved, a vector holds whole pairs"
        if lanes > target.wave_size:
            return "a row must fit in one wave"
        if reason := invalid_block(config.block_size, target):
            return reason
        steps, left_over = divmod(config.block_m, config.block_size // lanes)
        if left_over:
            return "block_m must be a multiple of the rows that a block takes at once"
        if steps > _MAX_ROWS_PER_THREAD:
            return f"a thread holds at most {_MAX_ROWS_PER_THREAD} rows"
        if 2 * config.block_m * max(problem.q_stride, problem.k_stride) > ck_base.MAX_BYTES:
            return ck_base.TOO_LARGE.format("block_m tokens")
        return None

    def wasteful(self, problem: Problem, config: Config, target: Target) -> str | None:
        steps = config.block_m * ck_width(problem) // (config.vector * config.block_size)
        if steps > 1 and config.block_m >= 2 * problem.tokens:
            return "half of the tile has no tokens"
        return None

    def plan(self, problem: Problem, config: Config, target: Target) -> Plan:
        template_arguments = Params(
            DataType=ck_base.element_type(problem.dtype),
            kInterleaved=problem.style == "interleaved",
            **_tile(config, ck_width(problem)),
        )
        launch = Launch(
            ck_base.CK_KERNELS / "rotary.hip",
            "ck_rotary",
            constants={
                **template_arguments,
                "angle_bytes": angle_bytes(problem),
                "position_bytes": position_bytes(problem),
            },
            threads=config.block_size,
            grid=(ceil_div(problem.tokens, config.block_m), problem.heads + problem.kv_heads),
            arguments={
                **{name: name for name in ("q", "cos", "sin", "positions")},
                # With kv_heads=0 the kernel never reads k, so any address will do.
                "k": "k" if problem.kv_heads else "q",
                **{name: problem[name] for name in ("tokens", "heads", "rotary_dim")},
                **stride_arguments(problem),
                "table_rows": ck_base.MAX_BYTES // (angle_bytes(problem) * problem.table_stride),
            },
            toolchain=ck_base.TOOLCHAIN,
        )
        return Plan((launch,), details=template_arguments)

    def cpp_recipe(self, problem: Problem, target: Target) -> CppRecipe:
        whole_head = problem.rotary_dim == problem.head_dim
        return CppRecipe(
            includes=("ck_tile/ops/fmha/block/block_rotary_embedding.hpp",),
            aliases=Params(
                Rotary="ck_tile::BlockRotaryEmbedding<kInterleaved "
                "? ck_tile::RotaryEmbeddingEnum::INTERLEAVED : ck_tile::RotaryEmbeddingEnum::HALF_ROTATED>",
                BlockTile="ck_tile::sequence<kM0, kK0>",
                ThreadPerBlock="ck_tile::sequence<kBlockSize * KPerThread / kK0, kK0 / KPerThread>",
                Vector="ck_tile::sequence<1, KPerThread>",
            ),
            runs_when="head_dim % 16 == 0" if whole_head else f"head_dim >= {problem.rotary_dim}",
            defaults=tuple(
                Default(f"head_dim <= {width}", _tile(self.config(), width)) for width in CK_WIDTHS
            ),
            notes=(
                "CK has no rotary kernel of its own: these tiles were timed in cktune's, around CK's helper.",
                "Before ROCm 7, build with -DCK_TILE_FLOAT_TO_BFLOAT16_DEFAULT=0, or CK truncates to bf16.",
            ),
        )


def _tile(config: Config, width: int) -> Params:
    return Params(kM0=config.block_m, kK0=width, kBlockSize=config.block_size, KPerThread=config.vector)


IMPLEMENTATION = CkRotary()
