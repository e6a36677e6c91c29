"""Makes the record of a model's layers that a run logs."""

from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path

from cktune.core.errors import InputError
from cktune.core.model_layers import ModelCall, ModelId, ModelLayers
from cktune.core.params import Params, Problem
from cktune.workloads.models.calls import OperatorCall, Split
from cktune.workloads.models.gemms import underived_linears
from cktune.workloads.models.hf_config import Model
from cktune.workloads.models.layers import find_layers
from cktune.workloads.models.linears import model_linears
from cktune.workloads.models.problems import used_operators
from cktune.workloads.models.usage.counts import count_calls

Calls = Mapping[OperatorCall, dict[int, Problem]]
"""An operator's calls, each with its problem at each number of tokens."""


def record_layers(
    model: Model, path: Path, split: Split, overrides: Params, tuned: Mapping[str, Calls]
) -> ModelLayers | None:
    """Returns the record of the `tuned` operators' calls, or None if the config does not show its layers."""
    model = model.unrecorded()
    try:
        layers, operators = find_layers(model.config), used_operators(model)
    except InputError:
        return None
    calls = [
        ModelCall(operator, count, tuple(name for name, _ in call.uses), problems[call])
        for operator, problems in tuned.items()
        for call, count in zip(problems, count_calls(model, operator, split, list(problems)), strict=True)
    ]
    return ModelLayers(
        ModelId(model.digest, split.tp, split.ep, overrides),
        str(path),
        model.config.model_type,
        layers.count,
        tuple(calls),
        tuple(operators),
        model.config.has("layers.count") or model.config.has("layers.blocks"),
        tuple(dict.fromkeys(_untunable(model, tuned))),
    )


def _untunable(model: Model, tuned: Mapping[str, Calls]) -> Iterator[tuple[str, str]]:
    if "fused_moe" in tuned and any(model.config.items("experts.late_limits")):
        yield "fused_moe", "the layers that clamp after the activation"
    if "gemm" in tuned:
        yield from (("gemm", name) for name in _linears_left_out(model, tuned["gemm"]))


def _linears_left_out(model: Model, calls: Calls) -> Iterator[str]:
    covered: Counter[str] = Counter()
    for call in calls:
        covered.update(dict(call.uses))
    for name, count in Counter(linear.name for linear, _ in model_linears(model, Split())).items():
        if covered[name] < count:
            yield name + " in some layers" * (name in covered)
    yield from underived_linears(model.config)
