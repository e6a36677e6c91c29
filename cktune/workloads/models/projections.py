"""Derives the linear layers of a model's attention and mixers, as vLLM and SGLang fuse and split them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from cktune.workloads.models.attention import attention_kind, head_dim, kv_heads, query_heads, value_dim
from cktune.workloads.models.calls import Split
from cktune.workloads.models.families.config import Config
from cktune.workloads.models.layers import AttentionLayer


@dataclass(frozen=True)
class Linear:
    """One GPU's share of a linear layer. What only `gemm` needs is not read until it asks."""

    name: str
    modules: str
    """The checkpoint's modules that are fused into it. A `|` separates the spellings of one."""
    k: int
    outputs: Callable[[], Sequence[int]] | None
    """Returns the widths that are fused, whose sum is n. It is None where they are not derived."""
    bias: str = ""
    """The property that says whether it has a bias."""
    split_n: bool = False
    """Whether the GPUs divide its outputs."""


def attention_linears(layer: AttentionLayer, split: Split) -> Iterator[Linear]:
    config, kind = layer.config, attention_kind(layer.config)
    hidden, heads = config.number("model.hidden"), query_heads(layer, split)
    gate = config.word("attention.gate", "") if config.flag("attention.gated", fallback=True) else ""
    width = heads * value_dim(layer)
    if kind == "plain":
        yield _qkv(layer, split, hidden, heads * (2 if gate == "in-q" else 1))
    elif kind == "latent":
        yield from _latent(config, hidden, heads, width if gate == "with-down" else 0)
    else:
        rank = config.number("attention.q_rank")
        yield Linear("Q and KV down", "wq_a wkv", hidden, lambda: [rank, head_dim(layer)])
        yield Linear("Q up", "wq_b", rank, lambda: [heads * head_dim(layer)], split_n=True)
        yield Linear("grouped attention output", "wo_a", width, None)
        groups = config.number("attention.out_groups") * config.number("attention.out_rank")
        width = split.share("output groups' width", groups)
    if gate not in ("", "false", "in-q", "with-down"):
        gates = heads if gate in ("true", "per-head") else width
        yield Linear("attention gate", "g_proj|gate_proj", hidden, lambda: [gates], split_n=True)
    modules = "o_proj|wo_b|out_proj|dense"
    yield Linear("attention output", modules, width, lambda: [hidden], "attention.out_bias")


def mixer_linears(config: Config, split: Split) -> Iterator[Linear]:
    """Yields the linear layers of linear attention or Mamba."""
    hidden, kind = config.number("model.hidden"), config.word("mixer.kind", "")
    heads = split.share("linear attention's heads", config.number("mixer.heads"))
    width, name = heads * config.number("mixer.head_dim"), "Mamba" if kind == "mamba" else "linear attention"

    def delta_outputs() -> list[int]:
        key_heads = split.share("linear attention's key heads", config.number("mixer.key_heads"))
        return [key_heads * config.number("mixer.key_dim")] * 2 + [width] * 2

    def mamba_outputs() -> list[int]:
        groups = split.share_or_copy("Mamba groups", config.number("mixer.key_heads"))
        return [width] * 2 + [groups * config.number("mixer.key_dim")] * 2 + [heads]

    if kind == "gated_delta":
        modules = "in_proj_qkv|in_proj_qkvz in_proj_z|in_proj_qkvz"
        yield Linear(f"{name} QKVZ", modules, hidden, delta_outputs, split_n=True)
        modules = "in_proj_b|in_proj_ba in_proj_a|in_proj_ba"
        yield Linear(f"{name} gates", modules, hidden, lambda: [heads] * 2, split_n=True)
    elif kind == "mamba":
        yield Linear(f"{name} input", "in_proj", hidden, mamba_outputs, "mixer.bias", split_n=True)
    else:
        yield Linear(f"{name} inputs", "q_proj|in_proj_qkv", hidden, None)
    yield Linear(f"{name} output", "out_proj|o_proj", width, lambda: [hidden], "mixer.bias")


def _qkv(layer: AttentionLayer, split: Split, hidden: int, heads: int) -> Linear:
    def outputs() -> list[int]:
        kv = [kv_heads(layer, split) * dim(layer) for dim in (head_dim, value_dim)] if layer.has_k else []
        return [heads * head_dim(layer), *kv]

    # Where V is K, the checkpoint has no module for it, and the servers load K's weights twice.
    v_is_k = layer.layer_type == "full_attention" and layer.config.key("attention_k_eq_v") is True
    letters = "q" if not layer.has_k else "qk" if v_is_k else "qkv"
    return Linear(
        "QKV" if layer.has_k else "Q",
        " ".join(f"{letter}_proj|qkv_proj|query_key_value|Wqkv" for letter in letters),
        hidden,
        outputs,
        "attention.bias",
        split_n=True,
    )


def _latent(config: Config, hidden: int, heads: int, gates: int) -> Iterator[Linear]:
    """Yields MLA's projections. Every GPU has the whole of those that go down to the latent widths.

    `gates` is the width of an output gate that is fused with those, or 0.
    """

    def size(*names: str) -> int:
        return sum(config.number(f"attention.{name}", 0, minimum=0) for name in names)

    def kv_row() -> int:
        return size("kv_rank", "rope_dim")

    def q_outputs() -> list[int]:
        return [heads * (size("nope_dim", "rope_dim") + gated * size("v_head_dim"))]

    def kv_outputs() -> list[int]:
        return [heads * size("nope_dim", "v_head_dim")]

    gated, kv_down = config.flag("attention.gated_q", fallback=False), "kv_a_proj_with_mqa"
    if rank := size("q_rank"):
        modules = f"q_a_proj|fused_qkv_a_proj {kv_down}|fused_qkv_a_proj"
        name = "Q and KV down" + " with the attention gate" * bool(gates)
        yield Linear(name, modules, hidden, lambda: [rank, kv_row(), gates], "attention.bias")
        # A gated Q reads the latent both before and after its norm.
        yield Linear("Q up", "q_b_proj|q_gate_proj", rank * (1 + gated), q_outputs, split_n=True)
    else:
        yield Linear("Q", "q_proj", hidden, q_outputs, split_n=True)
        yield Linear("KV down", kv_down, hidden, lambda: [kv_row()], "attention.bias")
        if gates:
            yield Linear("attention gate", "g_proj", hidden, lambda: [gates], split_n=True)
    if size("kv_rank"):
        yield Linear("KV up", "kv_b_proj", size("kv_rank"), kv_outputs, split_n=True)
