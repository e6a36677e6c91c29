"""Which of topk's configs can run, and which of those are worth trying."""

from cktune.core.params import Config, Problem
from cktune.core.target import Target
from cktune.operators.topk.reference import is_grouped, ranks_scores
from cktune.operators.topk.tiling import (
    IN_A_WAVE,
    has_long_keys,
    list_size,
    ranked_dtype,
    step_cols,
    vector_of,
    wave_shape,
    widest_issue,
)
from cktune.spec.rules import invalid_block, is_power_of_two, register_budget
from cktune.spec.tensor import DTYPES

_MAX_KEYS_PER_THREAD = 128
_MAX_GROUPS_PER_THREAD = 32
_MAX_GROUPS = 16384
_MAX_NETWORK_K = 16
_MAX_PREFILTER_BYTES = 48 << 10


def broken_rule(problem: Problem, config: Config, target: Target) -> str | None:
    if not vector_of(problem, config) or config.bytes_per_issue > widest_issue(problem):
        divided = "a group's columns" if is_grouped(problem) else "cols"
        return f"bytes_per_issue must be whole elements that divide {divided} and x_stride"
    if config.pipeline not in IN_A_WAVE and ranks_scores(problem):
        return "a bias or groups need the wave or network pipeline"
    if config.pipeline in IN_A_WAVE and (reason := _not_in_a_wave(problem, config, target)):
        return reason
    if config.pipeline == "filter":
        held = config.groups_per_thread * config.blocks_per_row
        if config.block_size < problem.k:
            return "the filter pipeline needs at least k threads"
        if config.issues_per_step % config.groups_per_thread:
            return "groups_per_thread must divide issues_per_step"
        if held > _MAX_GROUPS_PER_THREAD or held * config.block_size > _MAX_GROUPS:
            return f"a row has at most {_MAX_GROUPS} groups, and {_MAX_GROUPS_PER_THREAD} times block_size"
    return invalid_block(config.block_size, target)


def _not_in_a_wave(problem: Problem, config: Config, target: Target) -> str | None:
    """Returns the rule that a config of the wave or network pipeline breaks, or None."""
    lanes, issues = wave_shape(problem, config, target)
    if not is_power_of_two(lanes) or lanes > target.wave_size:
        return f"lanes_per_row must divide the wave's {target.wave_size}"
    if config.issues_per_col * issues * vector_of(problem, config) > _MAX_KEYS_PER_THREAD:
        return f"in the {config.pipeline} pipeline a thread holds at most {_MAX_KEYS_PER_THREAD} elements"
    if config.pipeline == "network" and problem.k > _MAX_NETWORK_K:
        return f"the network pipeline takes a k of at most {_MAX_NETWORK_K}"
    if config.prefilter and not lanes <= list_size(problem) < lanes * issues:
        return f"at this k, prefilter needs at most {list_size(problem)} lanes a row, and more vectors"
    vector_bytes = vector_of(problem, config) * DTYPES[ranked_dtype(problem)].itemsize
    if config.prefilter and config.block_size * issues * vector_bytes > _MAX_PREFILTER_BYTES:
        return f"with prefilter, a block's rows must fit {_MAX_PREFILTER_BYTES >> 10} KiB of LDS"
    return None


def waste(problem: Problem, config: Config, target: Target) -> str | None:
    in_wave = config.pipeline in IN_A_WAVE
    # A narrow access pays only where it spreads a row over more lanes.
    one_issue = in_wave and wave_shape(problem, config, target)[1] == 1
    if config.bytes_per_issue < widest_issue(problem) and not one_issue:
        return "a wider access fits"
    if in_wave:
        return _waste_in_a_wave(problem, config, target)
    if problem.cols < 256:
        return "a few lanes can hold the row"
    if step_cols(problem, config) > max(1.5 * problem.cols, 64 * vector_of(problem, config)):
        return "a third of a step is padding"
    if config.blocks_per_row > 1 and problem.rows >= 4 * target.compute_units:
        return "the rows fill the chip without being split"
    if problem.cols > 64 * step_cols(problem, config):
        return "a row takes over 64 steps"
    return None


def _waste_in_a_wave(problem: Problem, config: Config, target: Target) -> str | None:
    lanes, issues = wave_shape(problem, config, target)
    cols = issues * vector_of(problem, config)
    registers = (
        config.issues_per_col * cols * (1 + has_long_keys(problem, config) + bool(config.launch_type) / 2)
    )
    if lanes * cols >= 2 * problem.cols and lanes > 1:
        return "half of the tile is padding"
    if registers + 24 > min(register_budget(config.block_size, target, max(config.launch_type, 1)), 168):
        return "the tile takes too many registers"
    rows_per_block = config.issues_per_col * config.block_size // lanes
    if config.launch_type * target.compute_units * rows_per_block >= problem.rows:
        return "persistent blocks would not loop"
    return None
