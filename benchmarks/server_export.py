"""Has a server read an exported folder by its own lookup, and times its MoE beside cktune's report.

It uses neither cktune's timers nor its adapters. It fails if the server misses a config file.
It is for NVIDIA GPUs, where neither server pads its weights.

Usage: python benchmarks/server_export.py vllm|sglang FOLDER RESULTS
"""

import logging
import math
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from rivals import Tensors, gpu, race

from cktune.api.report import read_ranking
from cktune.bench.rotation import Rotation, plan_rotation
from cktune.core.params import Problem
from cktune.core.records import Timing
from cktune.operators.registry import find_operator
from cktune.reporting.rows import Row

FOLDER_VARIABLES = {"vllm": "VLLM_TUNED_CONFIG_FOLDER", "sglang": "SGLANG_MOE_CONFIG_DIR"}
ACTIVATIONS = {"silu": "silu", "gelu": "gelu_tanh"}
DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32, "int32": torch.int32}
# What a launch on an NVIDIA GPU uses for a key that its config lacks.
IMPLIED = {"num_warps": 4, "num_stages": 3, "SPLIT_K": 1, "USE_TMA": False}
TIMING = Timing("graph", "cold")
OPERATOR = find_operator("fused_moe")

Layer = tuple[dict[str, Any], Callable[[Tensors], object]]
"""The config that the server's lookup chooses, and a function that runs its MoE."""


def vllm_layer(problem: Problem, tensors: Tensors) -> Layer:
    from vllm.model_executor.layers.fused_moe import config as configs
    from vllm.model_executor.layers.fused_moe.activation import MoEActivation
    from vllm.model_executor.layers.fused_moe.experts.triton_moe import TritonExperts
    from vllm.model_executor.layers.fused_moe.fused_moe import try_get_optimal_moe_config

    tokens, hidden, intermediate, experts, topk = (problem[name] for name in OPERATOR.dimensions)
    suffix = "" if problem.gating == "gate_up" else "_no_mul"
    activation = MoEActivation(ACTIVATIONS[problem.activation] + suffix)
    moe = configs.FusedMoEConfig(
        num_experts=experts,
        num_local_experts=experts,
        num_logical_experts=experts,
        experts_per_token=topk,
        hidden_dim=hidden,
        intermediate_size=intermediate,
        activation=activation,
        in_dtype=DTYPES[problem.dtype],
        device=tensors["x"].device,
        routing_method=configs.RoutingMethodType.Renormalize,
        moe_parallel_config=configs.FusedMoEParallelConfig.make_no_parallel(),
    )
    layer = TritonExperts(moe, configs.FUSED_MOE_UNQUANTIZED_CONFIG)
    rows = tensors["w1"].shape[1]
    shapes = layer.workspace_shapes(tokens, rows, hidden, topk, experts, experts, None, activation)

    def run(copy: Tensors) -> None:
        layer.apply(
            *(copy[name] for name in ("out", "x", "w1", "w2", "topk_weights", "topk_ids")),
            activation=activation,
            global_num_experts=experts,
            expert_map=None,
            a1q_scale=None,
            a2_scale=None,
            workspace13=copy["x"].new_empty(shapes[0]),
            workspace2=copy["x"].new_empty(shapes[1]),
            expert_tokens_meta=None,
            apply_router_weight_on_input=False,
        )

    return try_get_optimal_moe_config(tensors["w1"].shape, tensors["w2"].shape, topk, None, tokens), run


def sglang_layer(problem: Problem, tensors: Tensors) -> Layer:
    from sglang.srt.layers.moe.moe_runner import MoeRunnerConfig
    from sglang.srt.layers.moe.moe_runner.triton_utils import fused_experts, try_get_optimal_moe_config
    from sglang.srt.runtime_context import get_context, get_parallel

    get_context().override_server_args().install()
    get_parallel().override_permanently(tp_group=None)
    runner = MoeRunnerConfig(
        num_experts=problem.experts,
        num_local_experts=problem.experts,
        activation=ACTIVATIONS[problem.activation],
        is_gated=problem.gating == "gate_up",
        inplace=False,
    )

    def run(copy: Tensors) -> object:
        routing = (copy["topk_weights"], copy["topk_ids"], None)
        return fused_experts(copy["x"], copy["w1"], copy["w2"], routing, runner)

    shapes = tensors["w1"].shape, tensors["w2"].shape
    config, _ = try_get_optimal_moe_config(
        *shapes, problem.topk, None, problem.tokens, return_down_config=True
    )
    return config, run


def fail_on_missing_files() -> None:
    """Ends the run at a server's first such message, whichever logger it goes to."""
    make_record = logging.getLogRecordFactory()

    def watch(*arguments: Any, **keywords: Any) -> logging.LogRecord:
        record = make_record(*arguments, **keywords)
        if record.levelno >= logging.WARNING and "config file not found" in record.getMessage().lower():
            sys.exit(f"error: {record.getMessage()}")
        return record

    logging.setLogRecordFactory(watch)


def make_copies(problem: Problem, rotation: Rotation) -> list[Tensors]:
    """Repeats the operator's inputs through each tensor's copies. One that exceeds the cache is shared."""
    inputs = OPERATOR.inputs(problem, np.random.default_rng(0))
    stacks = {}
    for name, tensor in OPERATOR.tensors(problem, gpu().description.target).items():
        dtype, size = DTYPES[tensor.dtype], math.prod(tensor.shape)
        pattern = torch.tensor(inputs.get(name, np.zeros(1))).to("cuda", dtype).flatten()
        copies = rotation.copies_of(size * dtype.itemsize, varied=len(pattern) > size)
        filled = pattern.repeat(math.ceil(copies * size / len(pattern)))[: copies * size]
        # Each copy is allocated on its own, so that all are aligned alike.
        stacks[name] = [copy.clone() for copy in filled.view(copies, *tensor.shape)]
    return [
        {name: stack[copy % len(stack)] for name, stack in stacks.items()} for copy in range(rotation.copies)
    ]


def measure(server: str, problem: Problem) -> tuple[dict[str, Any], float]:
    """Returns the config that the server chooses, and its microseconds a launch."""
    rotation = plan_rotation(OPERATOR.work(problem), gpu().description.target, TIMING, varied=True)
    copies = make_copies(problem, rotation)
    config, run = (vllm_layer if server == "vllm" else sglang_layer)(problem, copies[0])
    return config, race({server: lambda copy: run(copies[copy])}, len(copies), rotation.launches)[server]


def row_of(config: dict[str, Any], rows: list[Row]) -> Row | None:
    """Returns the report's row for the server's config."""
    return next((row for row in rows if {**IMPLIED, **row.trial.details} == {**IMPLIED, **config}), None)


def main(server: str, folder: str, results: str) -> None:
    os.environ[FOLDER_VARIABLES[server]] = str(Path(folder).resolve())
    fail_on_missing_files()
    tuned = [
        (group.study.problem, rows)
        for group in read_ranking(Path(results)).groups
        if group.study.timing == TIMING
        if (rows := [row for row in group.ranked if row.study.provider == server])
    ]
    if not tuned:
        sys.exit(f"error: {results} holds no cold graph times of {server}.")
    print(f"{'size':>24} {'report us':>10} {'server us':>10} {'ratio':>6}  the server's choice")
    for problem, rows in tuned:
        config, time_us = measure(server, problem)
        row = row_of(config, rows)
        reported_us = row.time_us if row else math.nan
        size = "x".join(str(problem[name]) for name in OPERATOR.dimensions)
        choice = " ".join(f"{key}={value}" for key, value in config.items())
        print(f"{size:>24} {reported_us:10.1f} {time_us:10.1f} {time_us / reported_us:6.3f}  {choice}")


if __name__ == "__main__":
    if len(sys.argv) != 4 or sys.argv[1] not in FOLDER_VARIABLES:
        sys.exit(__doc__)
    main(*sys.argv[1:])
