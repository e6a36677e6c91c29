"""rotary: turn pairs of each head's columns by an angle that depends on the token's position."""

import math
from collections.abc import Mapping

import ml_dtypes
import numpy as np
from numpy.random import Generator

from cktune.model.params import Config, Params, Problem
from cktune.model.plan import Launch, Plan, ceil_div
from cktune.model.target import Target
from cktune.operators.interface import Arrays, Implementation, Operator, Work
from cktune.operators.rules import invalid_block, register_budget
from cktune.operators.settings import Setting
from cktune.operators.tensors import Array, Bounds, Tensor
from cktune.store.files import KERNELS, SWEEPS

# q, k and the tables all repeat after this many rows: a prime, for the reason in `distinct_rows`.
_PERIOD = 61
_MAX_HEADS_A_THREAD = 16
_CK_TOKENS_A_BLOCK, _CK_THREADS, _CK_WIDTHS = 64, 256, (32, 64, 128, 256)


def pairs_a_thread(problem: Problem, vector: int) -> int:
    """An interleaved vector holds both elements of its pairs; otherwise they take a vector each."""
    return max(vector // 2, 1) if problem.style == "interleaved" else vector


def widest_vector(problem: Problem) -> int:
    heads = math.gcd(problem.head_dim, problem.q_stride, problem.k_stride if problem.kv_heads else 0)
    tables = math.gcd(problem.rotary_dim // 2, problem.table_stride)
    return next(v for v in (8, 4, 2, 1) if heads % v == 0 and tables % pairs_a_thread(problem, v) == 0)


def block_shape(config: Config) -> Params:
    return Params(
        tokens_per_block=config.thread_per_block_token * config.repeat_token,
        heads_per_block=config.thread_per_block_head * config.repeat_head,
        block_size=config.thread_per_block_token * config.thread_per_block_head * config.thread_per_block_dim,
    )


class Native(Implementation):
    sweep = SWEEPS / "rotary.toml"
    parameters = (
        Setting("thread_per_block_token", 1, "threads across tokens"),
        Setting("thread_per_block_head", 32, "threads across the heads of a token"),
        Setting("thread_per_block_dim", 8, "threads along a head; a wider one takes several blocks"),
        Setting("repeat_token", 1, "tokens that a thread holds"),
        Setting("repeat_head", 1, "heads that a thread holds of each token, which share cos and sin"),
        Setting("vector", 8, "elements in one access", choices=(1, 2, 4, 8)),
        Setting("cache_hint", "none", "what bypasses the cache", choices=("none", "load", "store", "both")),
    )

    def baseline(self, problem: Problem, target: Target) -> Config:
        """CK's tile: 64 tokens of one head, over 256 threads that have 8 columns of a row each."""
        width = next((width for width in _CK_WIDTHS if problem.head_dim <= width), _CK_WIDTHS[-1])
        lanes = width // 8
        return self.config(
            thread_per_block_token=_CK_THREADS // lanes,
            thread_per_block_head=1,
            thread_per_block_dim=lanes,
            repeat_token=_CK_TOKENS_A_BLOCK * lanes // _CK_THREADS,
            # Half-rotated, a thread's 8 columns are 4 and their partners.
            vector=min(widest_vector(problem), 8 if problem.style == "interleaved" else 4),
        )

    def invalid(self, problem: Problem, config: Config, target: Target) -> str | None:
        if config.vector > widest_vector(problem):
            return "vector must divide head_dim, the strides and the rotated columns"
        if config.repeat_token * config.repeat_head > _MAX_HEADS_A_THREAD:
            return f"repeat_token times repeat_head is at most {_MAX_HEADS_A_THREAD}"
        return invalid_block(block_shape(config).block_size, target)

    def wasteful(self, problem: Problem, config: Config, target: Target) -> str | None:
        shape, heads = block_shape(config), problem.heads + problem.kv_heads
        pairs = pairs_a_thread(problem, config.vector)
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
        # A pair takes one register, and so do its cos and sin.
        held = config.repeat_token * (config.repeat_head + 1) * pairs
        return "the tile would spill" if held + 32 > register_budget(shape.block_size, target) else None

    def plan(self, problem: Problem, config: Config, target: Target) -> Plan:
        shape = block_shape(config)
        head_blocks = ceil_div(problem.heads + problem.kv_heads, shape.heads_per_block)
        pairs_per_block = config.thread_per_block_dim * pairs_a_thread(problem, config.vector)
        dim_blocks = ceil_div(problem.rotary_dim // 2, pairs_per_block)
        sizes = ("tokens", "heads", "kv_heads", "head_dim", "rotary_dim")
        launch = Launch(
            KERNELS / "rotary" / "rotary.hip",
            "rotary",
            constants={
                **{name: config[name] for name in config if name != "cache_hint"},
                "X": problem.dtype,
                "interleaved": problem.style == "interleaved",
                "stream_loads": config.cache_hint in ("load", "both"),
                "stream_stores": config.cache_hint in ("store", "both"),
            },
            threads=shape.block_size,
            grid=(ceil_div(problem.tokens, shape.tokens_per_block) * head_blocks, dim_blocks),
            arguments={
                **{name: name for name in ("q", "cos", "sin", "positions")},
                # With no heads of k its address is never used.
                "k": "k" if problem.kv_heads else "q",
                **{name: problem[name] for name in (*sizes, "q_stride", "k_stride", "table_stride")},
                "head_blocks": head_blocks,
            },
        )
        return Plan((launch,), details=shape)


class Rotary(Operator):
    """Rotary position embedding, in place on q and k."""

    name = "rotary"
    dimensions = ("tokens", "heads", "head_dim")
    options = (
        Setting(
            "style", "half", "pair column i with i + rotary_dim/2, or 2i with 2i + 1", ("half", "interleaved")
        ),
        Setting("rotary_dim", lambda size: size.head_dim, "leading columns that turn (default head_dim)"),
        Setting("kv_heads", 0, "heads of k; 0 for no k", minimum=0),
        Setting(
            "q_stride",
            lambda size: size.heads * size.head_dim,
            "elements between tokens of q (default dense)",
        ),
        Setting(
            "k_stride",
            lambda size: size.kv_heads * size.head_dim,
            "elements between tokens of k (default dense)",
            minimum=0,
        ),
        Setting(
            "table_stride",
            lambda size: size.rotary_dim // 2,
            "elements between rows of cos, and of sin (default rotary_dim/2)",
        ),
    )
    implementations = (Native(),)
    check_sizes = ("5x3x6", "13x7x36", "67x7x80", "9x29x128", "3x13x256")

    def unsupported(self, problem: Problem) -> str | None:
        if problem.rotary_dim % 2 or problem.rotary_dim > problem.head_dim:
            return f"rotary_dim must be even and at most head_dim, not {problem.rotary_dim}"
        if problem.q_stride < problem.heads * problem.head_dim:
            return "q_stride must be at least heads times head_dim"
        if problem.k_stride < problem.kv_heads * problem.head_dim:
            return "k_stride must be at least kv_heads times head_dim"
        if problem.k_stride and not problem.kv_heads:
            return "k_stride needs kv_heads"
        if problem.table_stride < problem.rotary_dim // 2:
            return "table_stride must be at least rotary_dim/2"
        if max(problem.heads + problem.kv_heads, problem.head_dim) > 1 << 15:
            return "head_dim, and heads plus kv_heads, must be at most 32768"
        return None

    def tensors(self, problem: Problem, target: Target) -> Mapping[str, Tensor]:
        table = Tensor(
            (_table_rows(problem), problem.rotary_dim // 2),
            problem.dtype,
            stride=problem.table_stride,
            any_length=True,
        )
        turned = {
            name: Tensor(
                (problem.tokens, heads, problem.head_dim), problem.dtype, "inout", problem[f"{name}_stride"]
            )
            for name, heads in _heads(problem).items()
        }
        return {
            **turned,
            "cos": table,
            "sin": table,
            "positions": Tensor((problem.tokens,), "int64", any_alignment=True),
        }

    def work(self, problem: Problem) -> Work:
        turned = (problem.heads + problem.kv_heads) * problem.rotary_dim
        return Work(bytes=problem.tokens * (4 * turned + 2 * problem.rotary_dim + 8))

    def inputs(self, problem: Problem, rng: Generator) -> Arrays:
        """Every token reads a table row of its own, as in a prefill, yet the answer repeats with q."""
        angles = rng.uniform(0, 2 * np.pi, (_PERIOD, problem.rotary_dim // 2))
        lap, phase = np.divmod(np.arange(problem.tokens), _PERIOD)
        positions = rng.permutation(_PERIOD)[phase] + _PERIOD * (lap + phase % 2)
        turned = {
            name: rng.standard_normal((min(problem.tokens, _PERIOD), heads, problem.head_dim), np.float32)
            for name, heads in _heads(problem).items()
        }
        return {**turned, "cos": np.cos(angles), "sin": np.sin(angles), "positions": positions}

    def edge_inputs(self, problem: Problem, inputs: Arrays, rng: Generator) -> Mapping[str, Arrays]:
        limits = ml_dtypes.finfo(inputs["q"].dtype)

        def sprinkled(*values: float) -> Arrays:
            arrays = {name: inputs[name].copy() for name in _heads(problem)}
            for flat in (array.reshape(-1) for array in arrays.values()):
                places = rng.integers(flat.size, size=flat.size // 8 + 1)
                flat[places] = np.resize(np.array(values, flat.dtype), places.size)
            return arrays

        first_and_last = np.where(np.arange(problem.tokens) % _PERIOD % 3, 0, _table_rows(problem) - 1)
        return {
            "NaN and infinities": sprinkled(np.nan, np.inf, -np.inf),
            "huge and tiny values": sprinkled(limits.max, limits.min, limits.smallest_subnormal, 0),
            "shared positions": {"positions": first_and_last},
        }

    def reference(self, problem: Problem, inputs: Arrays, target: Target) -> Mapping[str, Bounds]:
        rows = inputs["positions"][: len(inputs["q"])] % len(inputs["cos"])
        cos, sin = (inputs[name][rows, None].astype(np.float64) for name in ("cos", "sin"))
        return {name: _turn(problem, inputs[name].astype(np.float64), cos, sin) for name in _heads(problem)}


def _heads(problem: Problem) -> dict[str, int]:
    return {"q": problem.heads} | ({"k": problem.kv_heads} if problem.kv_heads else {})


def _table_rows(problem: Problem) -> int:
    """For checking and timing. The kernel is not told, and takes a table of any length."""
    return _PERIOD * (ceil_div(problem.tokens, _PERIOD) + 1)


def _turn(problem: Problem, x: Array, cos: Array, sin: Array) -> Bounds:
    end = problem.rotary_dim
    interleaved = problem.style == "interleaved"
    a, b = (slice(0, end, 2), slice(1, end, 2)) if interleaved else (slice(end // 2), slice(end // 2, end))
    turned = x.copy()
    turned[..., a] = x[..., a] * cos - x[..., b] * sin
    turned[..., b] = x[..., b] * cos + x[..., a] * sin
    # Products of 16-bit values are exact in fp32 unless they underflow, which leaves one rounded addition.
    return Bounds.around(turned, np.abs(turned) * 2.0**-23 + 2.0**-148)


OPERATOR = Rotary()
