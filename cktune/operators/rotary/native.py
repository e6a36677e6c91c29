"""Runs rotary with the native kernel: its parameters, validity rules and launch."""

import math

from cktune.core.params import Config, Params, Problem
from cktune.core.plan import Launch, Plan, ceil_div
from cktune.core.target import Target
from cktune.operators.cache_hint import CACHE_HINT, cache_constants
from cktune.operators.rotary.layout import angle_dtype, stride_arguments
from cktune.spec.operator import Implementation
from cktune.spec.rules import invalid_block, register_budget
from cktune.spec.setting import Setting
from cktune.store.files import KERNELS, SWEEPS

_MAX_HEADS_PER_THREAD = 16
_CK_TOKENS_PER_BLOCK, _CK_THREADS = 64, 256
CK_WIDTHS = (32, 64, 128, 256)
"""The widths of CK's tiles."""


def ck_width(problem: Problem) -> int:
    """Returns the width of CK's narrowest tile that holds a head, or else of its widest."""
    return next((width for width in CK_WIDTHS if problem.head_dim <= width), CK_WIDTHS[-1])


def pairs_per_thread(problem: Problem, vector: int) -> int:
    """Returns how many column pairs of a head one thread rotates.

    An interleaved vector holds both elements of its pairs. Otherwise the two halves take a vector each.
    """
    return max(vector // 2, 1) if problem.style == "interleaved" else vector


def widest_vector(problem: Problem) -> int:
    """Returns the most elements in one access that the heads, the tables and their strides allow."""
    heads = math.gcd(
        problem.head_dim, problem.q_head_stride, problem.k_head_stride, problem.q_stride, problem.k_stride
    )
    tables = math.gcd(problem.rotary_dim // 2, problem.table_stride)
    return next(v for v in (8, 4, 2, 1) if heads % v == 0 and tables % pairs_per_thread(problem, v) == 0)


def block_shape(config: Config) -> Params:
    """Returns the tokens, heads and threads of one block."""
    return Params(
        tokens_per_block=config.thread_per_block_token * config.repeat_token,
        heads_per_block=config.thread_per_block_head * config.repeat_head,
        block_size=config.thread_per_block_token * config.thread_per_block_head * config.thread_per_block_dim,
    )


class Native(Implementation):
    revision = 2
    sweep = SWEEPS / "rotary.toml"
    parameters = (
        Setting("thread_per_block_token", 1, "threads across tokens"),
        Setting("thread_per_block_head", 32, "threads across the heads of a token"),
        Setting("thread_per_block_dim", 8, "threads along a head; a wider one takes several blocks"),
        Setting("repeat_token", 1, "tokens that a thread holds"),
        Setting("repeat_head", 1, "heads that a thread holds of each token, which share cos and sin"),
        Setting("vector", 8, "elements in one access", choices=(1, 2, 4, 8)),
        CACHE_HINT,
    )

    def baseline(self, problem: Problem, target: Target) -> Config:
        """Returns CK's tile: 64 tokens of one head, over 256 threads with 8 columns of a row each."""
        lanes = ck_width(problem) // 8
        return self.config(
            thread_per_block_token=_CK_THREADS // lanes,
            thread_per_block_head=1,
            thread_per_block_dim=lanes,
            repeat_token=_CK_TOKENS_PER_BLOCK * lanes // _CK_THREADS,
            # With style=half, a thread's 8 columns are two vectors of 4, one from each half.
            vector=min(widest_vector(problem), 8 if problem.style == "interleaved" else 4),
        )

    def invalid(self, problem: Problem, config: Config, target: Target) -> str | None:
        if config.vector > widest_vector(problem):
            return "vector must divide head_dim, the strides and the rotated columns"
        if config.repeat_token * config.repeat_head > _MAX_HEADS_PER_THREAD:
            return f"repeat_token times repeat_head is at most {_MAX_HEADS_PER_THREAD}"
        return invalid_block(block_shape(config).block_size, target)

    def wasteful(self, problem: Problem, config: Config, target: Target) -> str | None:
        shape, heads = block_shape(config), problem.heads + problem.kv_heads
        pairs = pairs_per_thread(problem, config.vector)
        lanes_needed = problem.rotary_dim // 2 // pairs
        if config.vector * 2 < widest_vector(problem):
            return "a much wider vector fits"
        if config.thread_per_block_dim >= 2 * max(lanes_needed, 2):
            return "half of the threads along a head have nothing to do"
        if config.thread_per_block_dim < min(lanes_needed, 32):
            return "a head takes several blocks"
        if ceil_div(heads, shape.heads_per_block) * shape.heads_per_block > 1.5 * heads:
            return "a third of the heads are padding"
        if config.repeat_token > problem.tokens:
            return "there are too few tokens to repeat"
        if not 64 <= shape.block_size <= 512:
            return "the block is very small or very large"
        # A pair takes one register, and so do its cos and sin together, or each of them in fp32.
        angles = 2 if problem.table_dtype == "fp32" else 1
        held = config.repeat_token * (config.repeat_head + angles) * pairs
        return "the tile would spill" if held + 32 > register_budget(shape.block_size, target) else None

    def plan(self, problem: Problem, config: Config, target: Target) -> Plan:
        shape = block_shape(config)
        head_blocks = ceil_div(problem.heads + problem.kv_heads, shape.heads_per_block)
        pairs_per_block = config.thread_per_block_dim * pairs_per_thread(problem, config.vector)
        dim_blocks = ceil_div(problem.rotary_dim // 2, pairs_per_block)
        sizes = ("tokens", "heads", "kv_heads", "rotary_dim")
        launch = Launch(
            KERNELS / "rotary" / "rotary.hip",
            "rotary",
            constants={
                **{name: config[name] for name in config if name != "cache_hint"},
                "X": problem.dtype,
                "Angle": angle_dtype(problem),
                "Position": "i32" if problem.position_dtype == "int32" else "i64",
                "interleaved": problem.style == "interleaved",
                **cache_constants(config),
            },
            threads=shape.block_size,
            grid=(ceil_div(problem.tokens, shape.tokens_per_block) * head_blocks, dim_blocks),
            arguments={
                **{name: name for name in ("q", "cos", "sin", "positions")},
                # With kv_heads=0 the kernel never reads k, so any address will do.
                "k": "k" if problem.kv_heads else "q",
                **{name: problem[name] for name in sizes},
                **stride_arguments(problem),
                "head_blocks": head_blocks,
            },
        )
        return Plan((launch,), details=shape)
