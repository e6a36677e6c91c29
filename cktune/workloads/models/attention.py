"""Derives the shape of a model's attention, and its calls of rotary."""

from collections.abc import Iterator

from cktune.core.errors import InputError
from cktune.core.params import Value
from cktune.workloads.models.calls import OperatorCall, Split
from cktune.workloads.models.families.config import Config
from cktune.workloads.models.keys import section
from cktune.workloads.models.layers import AttentionLayer, attention_layers


def has_rotary(config: Config) -> bool:
    if config.word("rotary.embedding", "") != "rope":
        words = " ".join([*config.keys, str(config.keys.get("position_embedding_type"))])
        hinted = "rope" in words or "rotary" in words
        if not config.flag("rotary.used", fallback=bool(config.family.name) or hinted):
            return False
    return any(attention_layers(config))


def rotary_calls(config: Config, split: Split) -> Iterator[OperatorCall]:
    """Yields the call in each kind of layer."""
    return (rotary_call(layer, split) for layer in attention_layers(config))


def rotary_call(layer: AttentionLayer, split: Split) -> OperatorCall:
    config = layer.config
    heads, kind = query_heads(layer, split), attention_kind(config)
    width, options = _leading(layer, split) if kind == "plain" else _trailing(layer, kind)
    style = "interleaved" if config.flag("rotary.interleaved", fallback=kind != "plain") else "half"
    tables = {"table_dtype": "fp32"} if config.flag("rotary.fp32", fallback=False) else {}
    return OperatorCall((heads, width), {"style": style, **options, **tables})


def rotary_notes(config: Config) -> Iterator[str]:
    """Yields a clause for each way in which the tables are unusual."""
    ropes = [section(layer.config.keys, "rope_parameters") for layer in attention_layers(config)]
    if any("mrope_section" in rope for rope in ropes):
        yield "it takes one position for each token, as text has; an image's tokens have three"
    if any(rope.get("rope_type") == "proportional" for rope in ropes):
        yield "proportional rope pairs columns over the whole head, and its tables turn only the first pairs"


def query_heads(layer: AttentionLayer, split: Split) -> int:
    return split.share("heads", _size(layer, "heads"))


def kv_heads(layer: AttentionLayer, split: Split) -> int:
    return split.share_or_copy("KV heads", _size(layer, "kv_heads", _size(layer, "heads")))


def value_dim(layer: AttentionLayer) -> int:
    stated = layer.config.has("attention.v_head_dim")
    return _size(layer, "v_head_dim", None if stated else head_dim(layer))


def attention_kind(config: Config) -> str:
    latent = not config.family.name and config.number("attention.rope_dim", 0, minimum=0)
    return config.word("attention.kind", "latent" if latent else "plain")


def _leading(layer: AttentionLayer, split: Split) -> tuple[int, dict[str, Value]]:
    """Returns head_dim and the options where the first columns of each head are rotated."""
    width, config = head_dim(layer), layer.config
    if section(config.keys, "rope_parameters").get("rope_type") == "proportional":
        rotary_dim = width
    elif config.has("rotary.dim"):
        rotary_dim = config.number("rotary.dim")
    else:
        # The tables have a column for each pair that begins within the fraction.
        rotary_dim = -(-int(width * _fraction(config)) // 2) * 2
    return width, {"rotary_dim": rotary_dim, "kv_heads": kv_heads(layer, split) if layer.has_k else 0}


def _trailing(layer: AttentionLayer, kind: str) -> tuple[int, dict[str, Value]]:
    """Returns head_dim and the options where the end of each head of Q, and of the one K, is rotated."""
    config = layer.config
    if kind == "latent":
        width = config.number("attention.rope_dim")
        q_head, k_row = (
            width + config.number(f"attention.{n}", 0, minimum=0) for n in ("nope_dim", "kv_rank")
        )
        if config.flag("attention.gated_q", fallback=False):
            q_head += config.number("attention.v_head_dim")
    else:
        q_head = k_row = head_dim(layer)
        stated = config.has("attention.rope_dim")
        width = config.number("attention.rope_dim") if stated else int(q_head * _fraction(config))
    return width, {"kv_heads": 1, "q_head_stride": q_head if q_head > width else 0, "k_stride": k_row}


def _fraction(config: Config) -> float:
    key, fraction = config.get("rotary.fraction", 1.0)
    if isinstance(fraction, bool) or not isinstance(fraction, int | float) or not 0 < fraction <= 1:
        raise InputError(f"{key} must be a number above 0 and up to 1, not {fraction!r:.60}.")
    return fraction


def head_dim(layer: AttentionLayer) -> int:
    config = layer.config
    stated = config.has("attention.head_dim")
    return _size(
        layer, "head_dim", None if stated else config.number("model.hidden") // _size(layer, "heads")
    )


def _size(layer: AttentionLayer, name: str, fallback: int | None = None) -> int:
    """Returns a size of the attention, which layers of this type may have a key of their own for."""
    config = layer.config
    if layer.layer_type == "sliding_attention":
        if config.has(f"sliding.{name}"):
            return config.number(f"sliding.{name}")
        if name == "kv_heads":
            return config.number("attention.kv_heads", fallback) * config.number("sliding.kv_factor", 1)
    # transformers saves the keys of full layers as per_layer_config.
    elif layer.layer_type == "full_attention" and not config.has("layers.overrides"):
        own = name == "head_dim" or (name == "kv_heads" and config.flag("full.own_kv_heads", fallback=True))
        if own and config.has(f"full.{name}"):
            return config.number(f"full.{name}")
    return config.number(f"attention.{name}", fallback)
