"""Reads the shape of a transformer from a Hugging Face `config.json`."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from cktune.core.errors import InputError
from cktune.core.size_syntax import whole_number
from cktune.store.files import expand_user, read_text
from cktune.workloads.models.architectures import Architecture, find_architecture

MAX_FILE_MIB = 16

Keys = Mapping[str, Any]


@dataclass(frozen=True)
class Experts:
    """The shape and routing of a model's mixture-of-experts layers."""

    count: int
    topk: int
    intermediate: int
    shared_intermediate: int
    """The width of the shared experts, which process every token; 0 if there are none."""
    scoring: str
    renormalize: bool


@dataclass(frozen=True)
class RotaryShape:
    """The heads and columns that a model's rotary embedding applies to."""

    heads: int
    kv_heads: int
    head_dim: int
    rotary_dim: int


@dataclass(frozen=True)
class Model:
    """The shape of a transformer, before it is split by tensor parallelism."""

    architecture: Architecture
    dtype: str | None
    hidden: int
    heads: int
    value_dim: int
    """The columns that each head contributes to the input of the attention's output projection."""
    latent_widths: tuple[int, ...]
    intermediate: int
    """The width of the dense MLP layers; 0 if every layer has experts."""
    activation: str
    rotary: RotaryShape | None
    experts: Experts | None
    quantised: bool
    activations: Literal["int8", "fp8"] | None
    """The type that a W8A8 model quantises its activations to; None for other models."""


def read_model(path: Path) -> Model:
    """Reads a `config.json`, or the one in the folder `path`."""
    file = path / "config.json" if expand_user(path).is_dir() else path
    text = read_text(file, "model config", MAX_FILE_MIB)
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file} is not valid JSON: {error}. Name the model's config.json.") from None
    if not isinstance(document, dict):
        raise InputError(f"{file} holds no JSON object. Name the model's config.json.")
    # A multimodal config nests its language model, but may keep dtype and quantisation at the top level.
    outer = {key: document.get(key) for key in ("dtype", "torch_dtype", "quantization_config")}
    inner = _section(document, "text_config") or document
    keys = {key: value for part in (outer, inner) for key, value in part.items() if value is not None}
    try:
        return _model(keys)
    except InputError as error:
        raise InputError(f"{file}: {error}") from None


def _model(keys: Keys) -> Model:
    architecture = find_architecture(
        str(keys.get("model_type", "")), has_rotary=any("rope" in k or "rotary" in k for k in keys)
    )
    hidden = _number(keys, "hidden_size", "n_embd")
    heads = _number(keys, "num_attention_heads", "n_head")
    head_dim = _number(keys, "v_head_dim", "head_dim", default=hidden // heads)
    intermediate = _number(
        keys, "intermediate_size", "n_inner", default=4 * hidden if "n_embd" in keys else None
    )
    experts = _experts(keys, architecture, intermediate)
    some_dense = keys.get("first_k_dense_replace", architecture.dense_layers) or keys.get("mlp_only_layers")
    some_dense = some_dense or keys.get("decoder_sparse_step", 1) != 1
    quantisation = _section(keys, "quantization_config")
    return Model(
        architecture=architecture,
        dtype=str(dtype) if (dtype := keys.get("dtype", keys.get("torch_dtype"))) else None,
        hidden=hidden,
        heads=heads,
        value_dim=head_dim,
        latent_widths=tuple(_number(keys, key) for key in ("q_lora_rank", "kv_lora_rank") if keys.get(key)),
        intermediate=intermediate if some_dense or not experts else 0,
        activation=str(keys.get("hidden_act", keys.get("hidden_activation", "silu"))),
        rotary=_rotary(keys, architecture, heads, head_dim) if architecture.style else None,
        experts=experts,
        quantised=bool(quantisation),
        activations=next(_eight_bit_activations(quantisation), None),
    )


def _rotary(keys: Keys, architecture: Architecture, heads: int, head_dim: int) -> RotaryShape:
    if "qk_rope_head_dim" in keys:
        # Latent attention stores the rotated columns separately, and K has a single head of them.
        width = _number(keys, "qk_rope_head_dim")
        return RotaryShape(heads, 1, width, width)
    nested = _section(keys, "rope_parameters").get("partial_rotary_factor")
    fraction = nested or keys.get(
        "partial_rotary_factor", keys.get("rotary_pct", architecture.rotary_fraction)
    )
    if not isinstance(fraction, int | float) or not 0 < fraction <= 1:
        raise InputError(f"partial_rotary_factor must be a number above 0 and up to 1, not {fraction!r}.")
    rotary_dim = _number(keys, "rotary_dim", default=int(head_dim * fraction))
    return RotaryShape(heads, _number(keys, "num_key_value_heads", default=heads), head_dim, rotary_dim)


def _experts(keys: Keys, architecture: Architecture, intermediate: int) -> Experts | None:
    counts = ("num_local_experts", "num_experts", "n_routed_experts")
    if not architecture.sparse and not any(keys.get(key) for key in counts):
        return None
    width = _number(keys, "moe_intermediate_size", default=intermediate)
    shared = width * _number(keys, "n_shared_experts", default=0, minimum=0)
    renormalize = keys.get("norm_topk_prob", architecture.renormalize)
    if not isinstance(renormalize, bool):
        raise InputError(f"norm_topk_prob must be true or false, not {renormalize!r}.")
    return Experts(
        count=_number(keys, *counts),
        topk=_number(keys, "num_experts_per_tok", "experts_per_token"),
        intermediate=width,
        shared_intermediate=_number(keys, "shared_expert_intermediate_size", default=shared, minimum=0),
        scoring=str(keys.get("scoring_func", architecture.scoring)),
        renormalize=renormalize,
    )


def _eight_bit_activations(quantisation: Keys) -> Iterator[Literal["int8", "fp8"]]:
    """Yields each 8-bit activation type that a `quantization_config` names."""
    method = str(quantisation.get("quant_method", "")).lower()
    if method in ("fp8", "fbgemm_fp8", "w8a8_fp8"):
        yield "fp8"
    if method in ("w8a8", "w8a8_int8", "smoothquant"):
        yield "int8"
    # compressed-tensors, then AMD's Quark.
    groups = _section(quantisation, "config_groups")
    for name in groups:
        if (inputs := _section(_section(groups, name), "input_activations")).get("num_bits") == 8:
            yield "fp8" if inputs.get("type") == "float" else "int8"
    dtype = str(_section(_section(quantisation, "global_quant_config"), "input_tensors").get("dtype"))
    if dtype == "int8" or dtype.startswith("fp8"):
        yield "int8" if dtype == "int8" else "fp8"


def _section(keys: Keys, name: str) -> Keys:
    section = keys.get(name)
    return section if isinstance(section, dict) else {}


def _number(keys: Keys, *names: str, default: int | None = None, minimum: int = 1) -> int:
    """Returns the value of the first of `names` that the config has, else `default`."""
    for name in names:
        if name in keys:
            return whole_number(name, keys[name], minimum)
    if default is None:
        raise InputError(f"there is no {' or '.join(names)}. Add it, or give --sizes instead.")
    return default
