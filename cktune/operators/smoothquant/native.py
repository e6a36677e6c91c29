"""Runs smoothquant with the native kernel: its parameters, validity rules and launch."""

from cktune.core.params import Config, Problem
from cktune.core.plan import Launch, Plan, ceil_div
from cktune.core.target import MAX_GRID_Y, Target
from cktune.operators.cache_hint import CACHE_HINT, cache_constants
from cktune.operators.smoothquant.formats import out_max, out_of_range
from cktune.operators.smoothquant.tiling import (
    MAX_ELEMENTS_PER_THREAD,
    TILE_PARAMETERS,
    block_m,
    block_n,
    block_threads,
    ck_dispatch,
    elements_per_thread,
    widest_vector,
)
from cktune.spec.operator import Implementation
from cktune.spec.rules import invalid_block, is_power_of_two, register_budget
from cktune.spec.setting import Setting
from cktune.store.files import KERNELS, SWEEPS

_WIDEST_PEELED_VECTOR = 8
_NARROWEST_GROUP_VECTOR = 4
# Addresses, the divisor and the conversions' temporaries.
_OTHER_REGISTERS = 24


def _peels(problem: Problem, config: Config) -> bool:
    """Returns whether the ends of each row are taken singly, because vectors do not divide it."""
    return bool(widest_vector(problem) % config.vector_n)


def _widest_body(problem: Problem, config: Config) -> int:
    """Returns the most columns that whole vectors cover."""
    return int(problem.n // config.vector_n * config.vector_n)


def _unpeelable(problem: Problem, config: Config) -> str | None:
    if config.vector_n > _WIDEST_PEELED_VECTOR or problem.n < 2 * config.vector_n:
        return f"vector_n must divide n and both strides, or be at most {_WIDEST_PEELED_VECTOR} and half of n"
    if config.repeat_m > 1 or config.persistent or not config.pad_n:
        return "with repeat_m or persistent, or without pad_n, vector_n must divide n and both strides"
    return None


def _ungroupable(problem: Problem, config: Config, target: Target) -> str | None:
    if config.two_pass or config.recompute or config.persistent:
        return "two_pass, recompute and persistent are for whole rows"
    if _peels(problem, config) or problem.group > config.vector_n * target.wave_size:
        return "with groups, vector_n must divide both strides, and a wave's vectors must cover a group"
    if ceil_div(problem.n, block_n(config)) > MAX_GRID_Y:
        return f"with groups, a row has at most {MAX_GRID_Y} tiles"
    return None


def _smscale_batch(config: Config, target: Target) -> int:
    """Returns how many vectors of smscale `recompute` loads at once: as many as fit, up to half the row."""
    if target.vendor == "nvidia":
        # Its first cache is so near that larger batches only cost registers.
        return min(2, config.repeat_n)
    threads = block_threads(config)
    x_registers = elements_per_thread(config) // (1 if config.persistent else 2)
    spare = register_budget(threads, target, config.min_blocks) - x_registers - _OTHER_REGISTERS
    return int(max(1, min(spare // (config.repeat_m * config.vector_n), ceil_div(config.repeat_n, 2))))


class Native(Implementation):
    revision = 3
    sweep = SWEEPS / "smoothquant.toml"
    parameters = (
        *TILE_PARAMETERS,
        Setting("max3", True, "take the maximum of three values in one step"),
        Setting("recompute", False, "hold x rather than y: half the registers, twice the multiplications"),
        CACHE_HINT,
        Setting(
            "persistent", 0, "blocks for each compute unit that loop over the rows; 0 for none", minimum=0
        ),
        Setting("min_blocks", 1, "limit registers so that this many blocks fit on a compute unit"),
    )

    def unsupported(self, problem: Problem, target: Target) -> str | None:
        if problem.group and widest_vector(problem) < _NARROWEST_GROUP_VECTOR:
            return f"with groups, both strides must be multiples of {_NARROWEST_GROUP_VECTOR}"
        return out_of_range(problem, target)

    def baseline(self, problem: Problem, target: Target) -> Config:
        if problem.group:
            # CK has no groups.
            vector_n = min(widest_vector(problem), 8)
            return self.config(thread_per_block_m=4, thread_per_block_n=64, vector_n=vector_n)
        # CK enables max3, but its condition for using it is never true.
        return self.config(**ck_dispatch(problem), max3=False)

    def invalid(self, problem: Problem, config: Config, target: Target) -> str | None:
        threads = block_threads(config)
        if not is_power_of_two(config.thread_per_block_n) or config.thread_per_block_n < target.wave_size:
            return f"thread_per_block_n must be {target.wave_size} times a power of two"
        if problem.group and (reason := _ungroupable(problem, config, target)):
            return reason
        if _peels(problem, config) and (reason := _unpeelable(problem, config)):
            return reason
        if not (config.two_pass or problem.group) and block_n(config) < _widest_body(problem, config):
            return "one pass needs a tile as wide as the row"
        if not config.pad_n and problem.n % block_n(config):
            return "without pad_n the tile's width must divide n"
        if config.two_pass and config.recompute:
            return "recompute is for one pass"
        if elements_per_thread(config) > MAX_ELEMENTS_PER_THREAD:
            return f"a thread holds at most {MAX_ELEMENTS_PER_THREAD} elements"
        if threads * config.min_blocks > 4 * target.max_waves * target.wave_size:
            return "min_blocks blocks have more threads than a compute unit"
        return invalid_block(threads, target)

    def wasteful(self, problem: Problem, config: Config, target: Target) -> str | None:
        threads = block_threads(config)
        held = elements_per_thread(config)
        if config.vector_n < 4 and problem.n > 256:
            return "a much wider vector fits"
        if _peels(problem, config) and widest_vector(problem) >= 4:
            return "a wide vector divides the row"
        if problem.group and (held > 32 or threads > 256):
            return "groups gain nothing from a tile this large"
        if config.two_pass:
            return "the row fits in one tile" if block_n(config) >= _widest_body(problem, config) else None
        if block_n(config) > max(problem.n * 1.5, target.wave_size * config.vector_n):
            return "a third of the tile is padding"
        # Registers for each element: y or half an x, then smscale and the next x for a persistent block.
        each = (0.5 if config.recompute else 1) + bool(config.persistent) * (0.5 if config.recompute else 1.5)
        if held * each + 12 > register_budget(threads, target, max(config.min_blocks, config.persistent)):
            return "the tile would spill"
        if config.persistent * threads > 4 * target.max_waves * target.wave_size:
            return "the persistent blocks cannot all be resident"
        return None

    def plan(self, problem: Problem, config: Config, target: Target) -> Plan:
        blocks = ceil_div(problem.m, block_m(config))
        if config.persistent:
            blocks = min(blocks, config.persistent * target.compute_units)
        shape = {name: config[name] for name in config if name not in ("cache_hint", "min_blocks")}
        inputs = ("x", "smscale") if problem.smooth else ("x",)
        launch = Launch(
            KERNELS / "smoothquant" / "smoothquant.hip",
            "smoothquant",
            constants={
                **shape,
                "X": problem.dtype,
                "Q": "i8" if problem.out == "int8" else "fp8",
                "ocp": problem.out == "fp8_ocp",
                **{name: problem[name] for name in ("group", "smooth")},
                "nearest": problem.rounding == "nearest",
                "persistent": bool(config.persistent),
                "peel": _peels(problem, config),
                "batch": _smscale_batch(config, target) if config.recompute else 0,
                **cache_constants(config),
            },
            threads=block_threads(config),
            grid=(blocks, ceil_div(problem.n, block_n(config))) if problem.group else (blocks,),
            arguments={
                **{name: name for name in (*inputs, "qy", "yscale")},
                "out_max": out_max(problem, target),
                **{name: problem[name] for name in ("m", "n", "x_stride", "y_stride")},
                "grid_rows": blocks * block_m(config),
            },
            min_blocks=config.min_blocks,
        )
        return Plan((launch,))
