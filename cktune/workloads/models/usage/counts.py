"""Counts how often a pass through a model's layers makes each call, for the model's summary."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from cktune.core.errors import InputError
from cktune.core.params import Params
from cktune.workloads.models.attention import rotary_call
from cktune.workloads.models.calls import OperatorCall, Split
from cktune.workloads.models.experts import expert_shapes
from cktune.workloads.models.families.config import Config
from cktune.workloads.models.formats import moe_options, quantiser_options
from cktune.workloads.models.hf_config import Model
from cktune.workloads.models.layers import AttentionLayer, attention_layers, find_layers
from cktune.workloads.models.linears import expert_quantisers, model_linears


def count_calls(model: Model, operator: str, split: Split, calls: Sequence[OperatorCall]) -> list[int]:
    """Returns how often the whole model makes each of `calls`: 0 if it never does, or if that is unknown."""
    if operator == "gemm":
        return [sum(count for _, count in call.uses) for call in calls]
    try:
        if operator in ("topk", "fused_moe"):
            made = Counter(_expert_widths(model.config, operator, split))
            return [made[call.widths[1:] if operator == "fused_moe" else call.widths] for call in calls]
        each = _rotations(model.config, split) if operator == "rotary" else _quantisers(model, split)
        counts = Counter(map(_key, each))
    except InputError:
        # An operator can be tuned from a config that lacks the keys of the other parts of a layer.
        return [0] * len(calls)
    return [counts[_key(call)] for call in calls]


def _key(call: OperatorCall) -> tuple[tuple[int, ...], Mapping[str, object], int]:
    return call.widths, Params(call.options), call.rows_per_token


def _expert_layers(config: Config) -> Iterator[tuple[int, tuple[int, ...]]]:
    """Yields the index of each layer with experts, and their number, topk and width."""
    layers, shapes = find_layers(config), expert_shapes(config)
    for index in layers.sparse:
        # Any other list is by modality, and text comes first.
        yield index, shapes[index if index < len(shapes) == layers.count else 0]


def _expert_widths(config: Config, operator: str, split: Split) -> Iterator[tuple[int, ...]]:
    """Yields, for each layer that calls `operator`, the widths by which its calls can differ."""
    kinds, limits = config.get("layers.mlp_types", 1)[1], config.items("experts.late_limits")
    hashed = kinds.count("hash_moe") if isinstance(kinds, list) else config.number("layers.hashed", 0, 0)
    for index, (count, topk, width) in _expert_layers(config):
        if operator == "topk" and index >= hashed:
            yield count + config.number("experts.identities", 0, minimum=0), topk
        elif operator == "fused_moe" and not any(limits[index : index + 1]):
            yield split.expert_width(width), split.experts(count), topk


def _rotations(config: Config, split: Split) -> Iterator[OperatorCall]:
    layers = find_layers(config)
    rotated = (
        layer
        for layer in attention_layers(config, layers.count)
        if layer.index in layers.attention and _is_rotated(layer, layer.index in layers.dense)
    )
    for layer in rotated:
        yield from [rotary_call(layer, split)] * config.number("layers.repeats", 1)


def _is_rotated(layer: AttentionLayer, dense: bool) -> bool:
    config = layer.config
    if listed := config.items("rotary.by_layer")[layer.index : layer.index + 1]:
        return bool(listed[0])
    if not config.has("rotary.global_step") or (dense and config.has("rotary.in_dense")):
        return True
    if config.items("layers.types"):
        return layer.layer_type != "full_attention"
    return (layer.index + 1) % config.number("rotary.global_step") != 0


def _quantisers(model: Model, split: Split) -> Iterator[OperatorCall]:
    config, experts = model.config, model.checkpoint.experts
    for linear, scheme in model_linears(model, split):
        if options := quantiser_options(scheme):
            yield from [OperatorCall((linear.k,), options)] * config.number("layers.repeats", 1)
    if moe_options(experts) is None and (options := quantiser_options(experts)):
        for _, (_, topk, width) in _expert_layers(config) if find_layers(config).sparse else ():
            yield from expert_quantisers(config, split, Params(options), topk, width)
