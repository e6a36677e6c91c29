"""Completes stored problems that lack an option because it was added later. They mean its default."""

from dataclasses import replace
from typing import TypeVar

from cktune.core.best import Entry, Fault, Unsolved
from cktune.core.model_layers import ModelLayers
from cktune.core.params import Problem, Value
from cktune.core.records import Study

ADDED_OPTIONS: dict[str, dict[str, Value]] = {
    "smoothquant": {"group": 0, "smooth": True, "out_max": 0.0},
    "fused_moe": {
        "quant": "none",
        "group_size": 128,
        "zero_point": False,
        "scale_per": "channel",
        "weight_fp8": "ocp",
        "limit": 0.0,
        "bias": False,
        "weight_on": "output",
        "global_experts": 0,
        "index_dtype": "int32",
    },
    "topk": {
        "bias": False,
        "groups": 1,
        "top_groups": 1,
        "group_score": "top2",
        "scale": 1.0,
        "index_dtype": "int32",
    },
    "rotary": {"q_head_stride": 0, "k_head_stride": 0, "table_dtype": "same", "position_dtype": "int64"},
}
"""Each built-in operator's options since release 0.1.0, with their defaults. Reports load no operator."""

Stored = TypeVar("Stored", Study, Entry, Fault, Unsolved)


def with_added_options(stored: Stored) -> Stored:
    missing = _missing(stored.operator, stored.problem)
    if not missing:
        return stored
    if isinstance(stored, Study):
        stored = replace(stored, defaults=stored.defaults.replace(**missing))
    return replace(stored, problem=stored.problem.replace(**missing))


def model_with_added_options(model: ModelLayers) -> ModelLayers:
    calls = (
        replace(call, problems={n: p.replace(**_missing(call.operator, p)) for n, p in call.problems.items()})
        for call in model.calls
    )
    return replace(model, calls=tuple(calls))


def _missing(operator: str, problem: Problem) -> dict[str, Value]:
    return {name: default for name, default in ADDED_OPTIONS.get(operator, {}).items() if name not in problem}
