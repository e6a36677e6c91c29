"""Reads the shape of a transformer from a Hugging Face `config.json`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from cktune.core.errors import InputError
from cktune.store.files import expand_user
from cktune.workloads.models.architectures import Architecture, find_architecture
from cktune.workloads.models.checkpoint import Checkpoint, read_checkpoint
from cktune.workloads.models.keys import Keys, flag, number, present, read_keys, section

_CONFIG, _QUANT_FILE = "config.json", "hf_quant_config.json"
# Older versions of ModelOpt, AutoGPTQ and AutoAWQ write their settings only to these.
_SIDE_FILES = (_QUANT_FILE, "quantize_config.json", "quant_config.json")
_OUTER_KEYS = ("dtype", "torch_dtype", "quantization_config", "compression_config", "expert_dtype")
_MAX_LAYERS = 1024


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
    checkpoint: Checkpoint = field(default_factory=Checkpoint)


def read_model(path: Path) -> Model:
    """Reads a `config.json`, or the one in the folder `path`, and any quantisation file beside it."""
    file = path / _CONFIG if expand_user(path).is_dir() else path
    if file.name.endswith(_SIDE_FILES):
        raise InputError(f"{file} holds no sizes. Name the {_CONFIG} beside it, and both are read.")
    document = read_keys(file, "model config", "Name the model's config.json.")
    with _errors_in(file):
        # A multimodal config nests its language model, but may keep dtype and quantisation at the top level.
        outer = present("", {key: document.get(key) for key in _OUTER_KEYS})
        keys = {**outer, **(section(document, "text_config") or present("", document))}
        model = _model(keys)
        quantization = section(keys, "quantization_config") or section(keys, "compression_config")
    side_files = _side_files(file)
    if not quantization and not side_files:
        return model
    with _errors_in(file):
        layers = _layers(keys, model)
        own = read_checkpoint(quantization, keys, *layers) if quantization else None

    def read_side_file(side_file: Path) -> Checkpoint:
        document = present("", read_keys(side_file, "quantisation config", "Restore the checkpoint's own."))
        with _errors_in(side_file):
            return read_checkpoint({"quant_method": _method(side_file, document), **document}, keys, *layers)

    checkpoint = own or read_side_file(side_files[0])
    if own and side_files and side_files[0].name.endswith(_QUANT_FILE):
        try:
            difference = own.difference(read_side_file(side_files[0]))
        except InputError as error:
            difference = str(error).rstrip(".")
        if difference:
            note = f"{side_files[0].name} disagrees with {file.name}, which is followed: {difference}."
            checkpoint = replace(own, notes=(*own.notes, note))
    return replace(model, checkpoint=checkpoint)


def _side_files(config: Path) -> list[Path]:
    """Returns the quantisation files that lie beside a config."""
    prefix = config.name.removesuffix(_CONFIG)
    files = (config.with_name(prefix + name) for name in _SIDE_FILES if config.name.endswith(_CONFIG))
    return [file for file in files if expand_user(file).exists()]


def _method(side_file: Path, document: Keys) -> str:
    """Returns the `quant_method` of a file that names none."""
    if side_file.name.endswith(_QUANT_FILE):
        return "modelopt"
    if document.keys() & {"w_bit", "q_group_size", "zero_point"}:
        return "awq"
    return "gptq" if "bits" in document else ""


@contextmanager
def _errors_in(file: Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{file}: {error}") from None


def _model(keys: Keys) -> Model:
    architecture = find_architecture(
        str(keys.get("model_type", "")), has_rotary=any("rope" in k or "rotary" in k for k in keys)
    )
    hidden = number(keys, "hidden_size", "n_embd")
    heads = number(keys, "num_attention_heads", "n_head")
    head_dim = number(keys, "v_head_dim", "head_dim", default=hidden // heads)
    intermediate = number(
        keys, "intermediate_size", "n_inner", default=4 * hidden if "n_embd" in keys else None
    )
    experts = _experts(keys, architecture, intermediate)
    some_dense = keys.get("first_k_dense_replace", architecture.dense_layers) or keys.get("mlp_only_layers")
    some_dense = some_dense or keys.get("decoder_sparse_step", 1) != 1
    return Model(
        architecture=architecture,
        dtype=str(dtype) if (dtype := keys.get("dtype", keys.get("torch_dtype"))) else None,
        hidden=hidden,
        heads=heads,
        value_dim=head_dim,
        latent_widths=tuple(number(keys, key) for key in ("q_lora_rank", "kv_lora_rank") if keys.get(key)),
        intermediate=intermediate if some_dense or not experts else 0,
        activation=str(keys.get("hidden_act", keys.get("hidden_activation", "silu"))),
        rotary=_rotary(keys, architecture, heads, head_dim) if architecture.style else None,
        experts=experts,
    )


def _layers(keys: Keys, model: Model) -> tuple[list[int], list[int]]:
    """Returns the indices of the layers without experts, and of those with them."""
    first = number(keys, "first_k_dense_replace", default=model.architecture.dense_layers, minimum=0)
    step = number(keys, "decoder_sparse_step", default=1, minimum=0) or 1
    layers = range(min(number(keys, "num_hidden_layers", "n_layer", default=first + step), _MAX_LAYERS))
    listed = keys["mlp_only_layers"] if isinstance(keys.get("mlp_only_layers"), list) else []
    sparse = [n for n in layers[first:] if model.experts and (n + 1) % step == 0 and n not in listed]
    # A config cut down to a few layers may have none left with experts, and still gives their format.
    return [n for n in layers if n not in sparse], sparse or [first] * bool(model.experts)


def _rotary(keys: Keys, architecture: Architecture, heads: int, head_dim: int) -> RotaryShape:
    if "qk_rope_head_dim" in keys:
        # Latent attention stores the rotated columns separately, and K has a single head of them.
        width = number(keys, "qk_rope_head_dim")
        return RotaryShape(heads, 1, width, width)
    nested = section(keys, "rope_parameters").get("partial_rotary_factor")
    fraction = nested or keys.get(
        "partial_rotary_factor", keys.get("rotary_pct", architecture.rotary_fraction)
    )
    if not isinstance(fraction, int | float) or not 0 < fraction <= 1:
        raise InputError(f"partial_rotary_factor must be a number above 0 and up to 1, not {fraction!r}.")
    rotary_dim = number(keys, "rotary_dim", default=int(head_dim * fraction))
    return RotaryShape(heads, number(keys, "num_key_value_heads", default=heads), head_dim, rotary_dim)


def _experts(keys: Keys, architecture: Architecture, intermediate: int) -> Experts | None:
    counts = ("num_local_experts", "num_experts", "n_routed_experts")
    if not architecture.sparse and not any(keys.get(key) for key in counts):
        return None
    width = number(keys, "moe_intermediate_size", default=intermediate)
    shared = width * number(keys, "n_shared_experts", default=0, minimum=0)
    return Experts(
        count=number(keys, *counts),
        topk=number(keys, "num_experts_per_tok", "experts_per_token"),
        intermediate=width,
        shared_intermediate=number(keys, "shared_expert_intermediate_size", default=shared, minimum=0),
        scoring=str(keys.get("scoring_func", architecture.scoring)),
        renormalize=flag(keys, "norm_topk_prob", default=architecture.renormalize),
    )
