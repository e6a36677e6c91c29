"""The launches and workspaces of topk's four pipelines."""

from collections.abc import Mapping

from cktune.core.params import Config, Params, Problem, Value
from cktune.core.plan import Argument, Launch, Plan, ceil_div
from cktune.core.target import Target
from cktune.operators.topk.reference import is_grouped, ranks_scores
from cktune.operators.topk.tiling import (
    IN_A_WAVE,
    group_cols,
    has_long_keys,
    list_size,
    vector_of,
    wave_shape,
)
from cktune.store.files import KERNELS


def plan_of(problem: Problem, config: Config, target: Target) -> Plan:
    if config.pipeline in IN_A_WAVE:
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
        * (8 if has_long_keys(problem, config, of_vectors=True) else 4),
        "softmax_states": problem.rows * states * 8,
    }
    shared: dict[str, Argument] = {**{name: name for name in workspaces}, "states_per_row": states}
    split = issues | groups | {"blocks_per_row": config.blocks_per_row}
    launches = (
        _launch("topk_split_scan", problem, config, problem.rows * config.blocks_per_row, split, **shared),
        _launch("topk_split_select", problem, config, problem.rows, groups, **shared),
    )
    return Plan(launches, workspaces)


def _wave_plan(problem: Problem, config: Config, target: Target) -> Plan:
    lanes, issues = wave_shape(problem, config, target)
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
        shape |= {"list_size": list_size(problem), "prefilter": config.prefilter}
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
        "vectors_per_group": group_cols(problem) // vector_of(problem, config),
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
            "vector": vector_of(problem, config),
            "long_keys": has_long_keys(problem, config),
            "long_vector_keys": has_long_keys(problem, config, of_vectors=True),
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
