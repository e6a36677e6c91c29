"""topk's own kernels: four pipelines, their rules and their launches."""

import math
from collections.abc import Mapping

from cktune.core.params import Config, Params, Problem, Value
from cktune.core.plan import Argument, Launch, Plan, ceil_div
from cktune.core.target import Target
from cktune.operators.topk.reference import is_grouped, ranks_scores
from cktune.spec.operator import Implementation
from cktune.spec.rules import invalid_block, is_power_of_two, register_budget
from cktune.spec.setting import Setting
from cktune.spec.tensor import DTYPES
from cktune.store.files import KERNELS, SWEEPS

# The row widths that CK ships.
_CK_WIDTHS = (8, 16, 32, 64, 128, 192)
_WIDEST_BASELINE_WAVE = 1024
_MAX_KEYS_PER_THREAD = 128
_MAX_GROUPS_PER_THREAD = 32
_MAX_GROUPS = 16384
_MAX_NETWORK_K = 16
_MAX_PREFILTER_BYTES = 48 << 10
_IN_A_WAVE = ("wave", "network")
# Rows up to this wide have room for the column beside the value in a 32-bit key.
_SHORT_KEY_COLS = {"bf16": 1 << 16, "fp16": 1 << 13, "fp32": 0}
_PIPELINES_OF = {
    "lanes_per_row": ("wave", "network"),
    "prefilter": ("network",),
    "issues_per_col": ("wave",),
    "launch_type": ("wave",),
    "issues_per_step": ("block", "filter"),
    "groups_per_thread": ("filter",),
    "blocks_per_row": ("filter",),
}


def widest_issue(problem: Problem) -> int:
    size = DTYPES[problem.dtype].itemsize
    return math.gcd(16, _group_cols(problem) * size, problem.x_stride * size)


def _group_cols(problem: Problem) -> int:
    """Returns the columns of a group, or of the row if no group is left out."""
    return int(problem.cols // problem.groups if is_grouped(problem) else problem.cols)


def _ranked_dtype(problem: Problem) -> str:
    """Returns the type of what the keys are made of."""
    return "fp32" if ranks_scores(problem) else str(problem.dtype)


def _vector(problem: Problem, config: Config) -> int:
    return int(config.bytes_per_issue // DTYPES[problem.dtype].itemsize)


def _wave_shape(problem: Problem, config: Config, target: Target) -> tuple[int, int]:
    """Returns a row's lanes and issues. Issues go 1, 2, 3, 4, 6, 8, ..., so that widths share kernels."""
    vectors = problem.cols // _vector(problem, config)
    lanes = config.lanes_per_row or min(1 << (vectors - 1).bit_length(), target.wave_size)
    needed = ceil_div(vectors, lanes)
    step = 1 << max((needed - 1).bit_length() - 2, 0)
    return lanes, ceil_div(needed, step) * step


def _list_size(problem: Problem) -> int:
    """Returns the keys that a sorting network keeps."""
    return 1 << int(problem.k - 1).bit_length()


def _step_cols(problem: Problem, config: Config) -> int:
    """Returns the columns that the blocks of a row read in one step."""
    return int(config.blocks_per_row * config.block_size * config.issues_per_step * _vector(problem, config))


def _long_keys(problem: Problem, config: Config, *, of_vectors: bool = False) -> bool:
    # Padding has keys too, and where a wave holds the row they always fit.
    step = 1 if config.pipeline in _IN_A_WAVE else _step_cols(problem, config)
    keys = ceil_div(problem.cols, step) * step // (_vector(problem, config) if of_vectors else 1)
    return keys > _SHORT_KEY_COLS[_ranked_dtype(problem)]


def _not_in_a_wave(problem: Problem, config: Config, target: Target) -> str | None:
    """Returns the rule that a config of the wave or network pipeline breaks, or None."""
    lanes, issues = _wave_shape(problem, config, target)
    if not is_power_of_two(lanes) or lanes > target.wave_size:
        return f"lanes_per_row must divide the wave's {target.wave_size}"
    if config.issues_per_col * issues * _vector(problem, config) > _MAX_KEYS_PER_THREAD:
        return f"in the {config.pipeline} pipeline a thread holds at most {_MAX_KEYS_PER_THREAD} elements"
    if config.pipeline == "network" and problem.k > _MAX_NETWORK_K:
        return f"the network pipeline takes a k of at most {_MAX_NETWORK_K}"
    if config.prefilter and not lanes <= _list_size(problem) < lanes * issues:
        return f"at this k, prefilter needs at most {_list_size(problem)} lanes a row, and more vectors"
    vector_bytes = _vector(problem, config) * DTYPES[_ranked_dtype(problem)].itemsize
    if config.prefilter and config.block_size * issues * vector_bytes > _MAX_PREFILTER_BYTES:
        return f"with prefilter, a block's rows must fit {_MAX_PREFILTER_BYTES >> 10} KiB of LDS"
    return None


class Native(Implementation):
    revision = 4
    # The filter pipeline has a number of buckets for k from 17 to 32, which none of the operator's has.
    # Nor does any of those divide into a router's groups of whole vectors.
    check_sizes = ("3x4088x24", "7x192x6")
    sweep = SWEEPS / "topk.toml"
    parameters = (
        Setting(
            "pipeline",
            "wave",
            "k rounds of arg-max in a wave or a block, one pass and a threshold, or sorting networks",
            choices=("wave", "block", "filter", "network"),
        ),
        Setting("block_size", 256, "threads in a block"),
        Setting("bytes_per_issue", 16, "bytes in one access", choices=(2, 4, 8, 16)),
        Setting(
            "lanes_per_row", 0, "wave, network: lanes that share a row; 0 for as many as it fills", minimum=0
        ),
        Setting("issues_per_col", 1, "wave: rows that a thread holds"),
        Setting("launch_type", 0, "wave: persistent blocks for each compute unit; 0 for none", minimum=0),
        Setting(
            "issues_per_step", 1, "block, filter: accesses that a thread has in flight", (1, 2, 4, 8, 16)
        ),
        Setting(
            "groups_per_thread", 1, "filter: maxima that a thread keeps; more make the second read smaller"
        ),
        Setting("blocks_per_row", 1, "filter: blocks that share a row; over 1 takes a second launch"),
        Setting("prefilter", False, "network: choose the best vectors first, and then among their elements"),
    )

    def baseline(self, problem: Problem, target: Target) -> Config:
        """Returns CK's choice, extended past its 192 columns for as long as a wave can hold the row."""
        if problem.cols > _WIDEST_BASELINE_WAVE and ranks_scores(problem):
            return self.config(bytes_per_issue=widest_issue(problem), lanes_per_row=target.wave_size)
        if problem.cols > _WIDEST_BASELINE_WAVE:
            return self.config(pipeline="block", bytes_per_issue=widest_issue(problem), issues_per_step=4)
        width = next((width for width in _CK_WIDTHS if problem.cols <= width), problem.cols)
        return self.config(
            bytes_per_issue=DTYPES[problem.dtype].itemsize,
            lanes_per_row=min(width, target.wave_size),
            issues_per_col=2,
        )

    def invalid(self, problem: Problem, config: Config, target: Target) -> str | None:
        for parameter in self.parameters:
            pipelines = _PIPELINES_OF.get(parameter.name, (config.pipeline,))
            if config.pipeline not in pipelines and config[parameter.name] != parameter.default:
                return f"{parameter.name} is for the {' and '.join(pipelines)} pipeline"
        if not _vector(problem, config) or config.bytes_per_issue > widest_issue(problem):
            divided = "a group's columns" if is_grouped(problem) else "cols"
            return f"bytes_per_issue must be whole elements that divide {divided} and x_stride"
        if config.pipeline not in _IN_A_WAVE and ranks_scores(problem):
            return "a bias or groups need the wave or network pipeline"
        if config.pipeline in _IN_A_WAVE and (reason := _not_in_a_wave(problem, config, target)):
            return reason
        if config.pipeline == "filter":
            held = config.groups_per_thread * config.blocks_per_row
            if config.block_size < problem.k:
                return "the filter pipeline needs at least k threads"
            if config.issues_per_step % config.groups_per_thread:
                return "groups_per_thread must divide issues_per_step"
            if held > _MAX_GROUPS_PER_THREAD or held * config.block_size > _MAX_GROUPS:
                return (
                    f"a row has at most {_MAX_GROUPS} groups, and {_MAX_GROUPS_PER_THREAD} times block_size"
                )
        return invalid_block(config.block_size, target)

    def wasteful(self, problem: Problem, config: Config, target: Target) -> str | None:
        in_wave = config.pipeline in _IN_A_WAVE
        # A narrow access pays only where it spreads a row over more lanes.
        one_issue = in_wave and _wave_shape(problem, config, target)[1] == 1
        if config.bytes_per_issue < widest_issue(problem) and not one_issue:
            return "a wider access fits"
        if in_wave:
            return self._wasteful_wave(problem, config, target)
        if problem.cols < 256:
            return "a few lanes can hold the row"
        if _step_cols(problem, config) > max(1.5 * problem.cols, 64 * _vector(problem, config)):
            return "a third of a step is padding"
        if config.blocks_per_row > 1 and problem.rows >= 4 * target.compute_units:
            return "the rows fill the chip without being split"
        if problem.cols > 64 * _step_cols(problem, config):
            return "a row takes over 64 steps"
        return None

    def _wasteful_wave(self, problem: Problem, config: Config, target: Target) -> str | None:
        lanes, issues = _wave_shape(problem, config, target)
        cols = issues * _vector(problem, config)
        registers = (
            config.issues_per_col * cols * (1 + _long_keys(problem, config) + bool(config.launch_type) / 2)
        )
        if lanes * cols >= 2 * problem.cols and lanes > 1:
            return "half of the tile is padding"
        if registers + 24 > min(register_budget(config.block_size, target, max(config.launch_type, 1)), 168):
            return "the tile takes too many registers"
        rows_per_block = config.issues_per_col * config.block_size // lanes
        if config.launch_type * target.compute_units * rows_per_block >= problem.rows:
            return "persistent blocks would not loop"
        return None

    def plan(self, problem: Problem, config: Config, target: Target) -> Plan:
        if config.pipeline in _IN_A_WAVE:
            return _wave_plan(problem, config, target)
        issues = {"issues": config.issues_per_step}
        if config.pipeline == "block":
            return Plan((_launch("topk_block", problem, config, problem.rows, issues),))
        groups = {"groups": config.blocks_per_row * config.groups_per_thread * config.block_size}
        if config.blocks_per_row == 1:
            return Plan((_launch("topk_filter", problem, config, problem.rows, issues | groups),))
        states = config.blocks_per_row * config.block_size // target.wave_size
        workspaces = {
            "group_keys": problem.rows
            * groups["groups"]
            * (8 if _long_keys(problem, config, of_vectors=True) else 4),
            "softmax_states": problem.rows * states * 8,
        }
        shared: dict[str, Argument] = {**{name: name for name in workspaces}, "states_per_row": states}
        split = issues | groups | {"blocks_per_row": config.blocks_per_row}
        launches = (
            _launch(
                "topk_split_scan", problem, config, problem.rows * config.blocks_per_row, split, **shared
            ),
            _launch("topk_split_select", problem, config, problem.rows, groups, **shared),
        )
        return Plan(launches, workspaces)


def _wave_plan(problem: Problem, config: Config, target: Target) -> Plan:
    lanes, issues = _wave_shape(problem, config, target)
    rows_per_block = config.issues_per_col * config.block_size // lanes
    blocks = ceil_div(problem.rows, rows_per_block)
    if config.launch_type:
        blocks = min(blocks, config.launch_type * target.compute_units)
    shape: dict[str, Value] = {"lanes_per_row": lanes, "issues_per_row": issues}
    if config.pipeline == "wave":
        shape |= {"issues_per_col": config.issues_per_col, "persistent": bool(config.launch_type)}
        if ranks_scores(problem):
            shape["winners_per_lane"] = ceil_div(problem.k, lanes)
    else:
        shape |= {"list_size": _list_size(problem), "prefilter": config.prefilter}
    shape |= _router_constants(problem, config)
    launch = _launch(
        f"topk_{config.pipeline}", problem, config, blocks, shape, grid_rows=blocks * rows_per_block
    )
    return Plan((launch,), details=Params(issues_per_row=issues, rows_per_block=rows_per_block))


def _router_constants(problem: Problem, config: Config) -> dict[str, Value]:
    if not is_grouped(problem):
        return {"biased": problem.bias, "column_groups": 1}
    return {
        "biased": problem.bias,
        "column_groups": problem.groups,
        "top_groups": problem.top_groups,
        "vectors_per_group": _group_cols(problem) // _vector(problem, config),
        "top2": problem.group_score == "top2",
    }


def _launch(
    function: str, problem: Problem, config: Config, blocks: int, shape: Mapping[str, Value], **more: Argument
) -> Launch:
    return Launch(
        KERNELS / "topk" / "topk.hip",
        function,
        constants={
            **shape,
            "X": problem.dtype,
            "vector": _vector(problem, config),
            "long_keys": _long_keys(problem, config),
            "long_vector_keys": _long_keys(problem, config, of_vectors=True),
            "Column": "i64" if problem.index_dtype == "int64" else "i32",
            **{name: problem.activation == name for name in ("softmax", "sigmoid", "sqrt_softplus")},
            "renormalize": problem.renormalize,
            "scaled": problem.scale != 1,
            "routed": ranks_scores(problem),
        },
        threads=config.block_size,
        grid=(blocks,),
        arguments={
            **{name: name for name in ("x", "values", "indices")},
            **{name: problem[name] for name in ("rows", "cols", "k", "x_stride", "out_stride")},
            **({"bias": "bias"} if problem.bias else {}),
            **({"scale": float(problem.scale)} if problem.scale != 1 else {}),
            **more,
        },
    )
