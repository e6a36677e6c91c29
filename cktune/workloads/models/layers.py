"""Finds which layers of a model have which parts, and the config as each kind of layer sees it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from cktune.core.errors import InputError, unknown
from cktune.core.plan import ceil_div
from cktune.core.size_syntax import whole_number
from cktune.workloads.models.families.config import Config
from cktune.workloads.models.keys import number, present, section

_MAX_LAYERS = 1024
_MIXERS = ("linear_attention", "mamba", "conv")
_PATTERN_TYPES = {"0": "full_attention", "1": "sliding_attention"}
_BLOCKS = {
    **dict.fromkeys(("*", "attention", "full_attention"), "attention"),
    **dict.fromkeys(("M", "mamba", "linear_attention"), "mixer"),
    **dict.fromkeys(("-", "mlp"), "dense"),
    **dict.fromkeys(("E", "moe"), "sparse"),
}
_SEARCHED_WIDTH_STEP = 256


@dataclass(frozen=True)
class Layers:
    """The indices of the layers that have each part."""

    count: int
    attention: Sequence[int]
    mixer: Sequence[int]
    """Those with linear attention or Mamba."""
    dense: Sequence[int]
    sparse: Sequence[int]
    """Those with experts."""


@dataclass(frozen=True)
class AttentionLayer:
    config: Config
    index: int
    layer_type: str
    has_k: bool


def has_experts(config: Config) -> bool:
    if not config.flag("experts.enabled", fallback=True):
        return False
    if not config.has("experts.count"):
        return config.family.has_experts and not config.flag("experts.optional", fallback=False)
    if config.has("layers.blocks") and "sparse" not in _blocks(config):
        return False
    return max(config.numbers("experts.count", minimum=0)) >= config.number("experts.least", 1)


def find_layers(config: Config) -> Layers:
    if config.has("layers.blocks"):
        parts = ("attention", "mixer", "dense", "sparse")
        blocks = _blocks(config)[:_MAX_LAYERS]
        return Layers(len(blocks), *([n for n, each in enumerate(blocks) if each == part] for part in parts))
    first = min(config.numbers("layers.first_sparse", 0, minimum=0))
    step = config.number("layers.sparse_step", 1, minimum=0) or 1
    kinds, types = config.get("layers.mlp_types", 1)[1], _layer_types(config)
    lists = (kinds, types, config.items("layers.searched"), config.items("layers.heads"))
    listed = max(first + step, *(len(each) for each in lists if isinstance(each, list)))
    layers = range(min(config.number("layers.count", listed), _MAX_LAYERS))
    sparse = []
    if has_experts(config):
        # A config cut down to a few layers may have none left with experts, and still gives their format.
        sparse = _sparse_layers(config, layers, first, step) or [len(layers)]
    mixers = [n for n in layers if _type_of(types, n) in _MIXERS]
    return Layers(
        len(layers),
        [n for n in layers if n not in mixers],
        mixers,
        [n for n in layers if n not in sparse],
        sparse,
    )


def attention_layers(config: Config, count: int = 0) -> Iterator[AttentionLayer]:
    """Yields each of `count` layers that has softmax attention, or else at least one of each type."""
    rope = present(*config.get("rotary.parameters", {}))
    types = _layer_types(config) or [name for name in rope if isinstance(rope[name], dict)]
    heads, fractions = config.items("layers.heads"), config.items("layers.fractions")
    searched = [
        section(present("block_configs", each), "attention") for each in config.items("layers.searched")
    ]
    overrides = {
        whole_number("A layer of per_layer_config", layer, 0): present("per_layer_config", keys)
        for layer, keys in present(*config.get("layers.overrides", {})).items()
    }
    count = (
        count or len(types) or max(len(heads), len(fractions), len(searched), max(overrides, default=-1) + 2)
    )
    with_k = count - config.number("layers.shared_kv", 0, minimum=0)
    for n in range(min(count, _MAX_LAYERS)):
        layer_type, block = _type_of(types, n), _item(searched, n, {})
        if layer_type in _MIXERS or block.get("no_op") or block.get("replace_with_linear"):
            continue
        own_rope = rope[layer_type] if isinstance(rope.get(layer_type), dict) else rope
        keys = {
            "rope_parameters": own_rope,
            "num_attention_heads": _item(heads, n, None),
            "partial_rotary_factor": own_rope.get("partial_rotary_factor", _item(fractions, n, None)),
        }
        if block:
            keys["num_key_value_heads"] = config.number("attention.heads") // number(
                block, "n_heads_in_group"
            )
        layer = config.with_keys({**present("", keys), **overrides.get(n, {})})
        yield AttentionLayer(layer, n, layer_type, n < with_k or with_k <= 0)
        if with_k <= 0:
            yield AttentionLayer(layer, n, layer_type, has_k=False)


def dense_width(config: Config, index: int, count: int) -> int:
    """Returns the width of the dense MLP in one of `count` layers, or 0 if it has none."""
    if not (searched := config.items("layers.searched")):
        factor = config.number("model.mlp_factor", 4 * ("n_embd" in config.keys), minimum=0)
        widths = config.numbers("model.intermediate", factor * config.number("model.hidden") or None)
        shares_kv = index >= count - config.number("layers.shared_kv", 0, minimum=0)
        doubled = shares_kv and config.flag("model.double_mlp", fallback=False)
        return widths[index % len(widths)] * (1 + doubled)
    mlp = section(present("block_configs", searched[index % len(searched)]), "ffn")
    if mlp.get("no_op") or mlp.get("replace_with_linear"):
        return 0
    if isinstance(multiple := mlp.get("ffn_mult"), int | float) and 0 < multiple < 1024:
        width = int(2 * multiple * config.number("model.hidden") / 3)
        return ceil_div(width, _SEARCHED_WIDTH_STEP) * _SEARCHED_WIDTH_STEP
    return number(mlp, "intermediate_size")


def _sparse_layers(config: Config, layers: range, first: int, step: int) -> list[int]:
    key, kinds = config.get("layers.mlp_types", 1)
    if isinstance(kinds, list):
        return [n for n in layers if _item(kinds, n, 0) not in ("dense", 0)]
    if config.has("layers.sparse"):
        key, listed = config.get("layers.sparse")
        listed = listed if isinstance(listed, list) else str(listed).split(",")
        return [whole_number(key, n, 0) for n in listed]
    period, dense = whole_number(key, kinds), config.items("layers.dense")
    return [n for n in layers[first:] if (n + 1) % step == 0 and n % period == 0 and n not in dense]


def _layer_types(config: Config) -> list[str]:
    """Returns each layer's kind of attention, or a pattern of them that repeats."""
    if listed := config.items("layers.types"):
        return [_PATTERN_TYPES.get(str(name), str(name)) for name in listed]
    if linear := config.items("layers.linear_from_1"):
        count = len(linear) + len(config.items("layers.full_from_1"))
        return ["linear_attention" if n + 1 in linear else "full_attention" for n in range(count)]
    step = min(config.number("layers.full_step", 0, minimum=0), _MAX_LAYERS)
    full = step and config.number("layers.first_full", step - 1, minimum=0) % step
    return ["full_attention" if n == full else "linear_attention" for n in range(step)]


def _type_of(types: Sequence[str], index: int) -> str:
    return types[index % len(types)] if types else "full_attention"


def _blocks(config: Config) -> list[str]:
    key, blocks = config.get("layers.blocks")
    if not isinstance(blocks, list | str):
        raise InputError(f"{key} must be a list or a pattern, not {blocks!r:.60}.")
    if strange := [name for name in map(str, blocks) if name not in _BLOCKS]:
        raise unknown(f"layer in {key}", strange[0], _BLOCKS)
    return [_BLOCKS[name] for name in blocks]


def _item(values: Sequence[Any], index: int, default: object) -> Any:
    return values[index] if index < len(values) else default
