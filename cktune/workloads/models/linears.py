"""Lists a model's linear layers with the format of each, and derives smoothquant's calls from them."""

from collections.abc import Iterator

from cktune.core.params import Params
from cktune.workloads.models.calls import OperatorCall, Split
from cktune.workloads.models.experts import expert_hidden, expert_shapes, shared_width
from cktune.workloads.models.families.config import Config
from cktune.workloads.models.formats import moe_options, quantiser_options
from cktune.workloads.models.hf_config import Model
from cktune.workloads.models.layers import attention_layers, dense_width, find_layers, has_experts
from cktune.workloads.models.projections import Linear, attention_linears, mixer_linears
from cktune.workloads.models.scheme import Scheme

_ONE_MODULE = "gate_up_proj|input_linear"
_UP = "up_proj|w3|fc1|fc_in|dense_h_to_4h"
_DOWN = "down_proj|w2|fc2|fc_out|dense_4h_to_h|output_linear"


def model_linears(model: Model, split: Split) -> Iterator[tuple[Linear, Scheme]]:
    """Yields each linear layer of each layer of the model, with its scheme, but no routed expert."""
    for part, index, linears in _parts(model.config, split):
        for linear in linears:
            yield linear, model.checkpoint.scheme(part, index, linear.modules)


def quantised_schemes(model: Model) -> list[Scheme]:
    """Returns the schemes whose inputs are quantised to 8 bits, but for what fused_moe quantises."""
    if not model.checkpoint.may_quantise_inputs:
        return []
    schemes = [scheme for _, scheme in model_linears(model, Split())]
    if moe_options(experts := model.checkpoint.experts) is None:
        schemes.append(experts)
    return list(filter(quantiser_options, dict.fromkeys(schemes)))


def quantiser_calls(model: Model, split: Split) -> list[OperatorCall]:
    """Returns the model's quantisers or, if it has none, a call with the default options for every input."""
    if not quantised_schemes(model):
        return _on_every_input(model, split, Params())
    calls = [
        OperatorCall((linear.k,), options)
        for linear, scheme in model_linears(model, split)
        if (options := quantiser_options(scheme))
    ]
    experts = model.checkpoint.experts
    if moe_options(experts) is None and (options := quantiser_options(experts)):
        calls += _on_experts(model.config, split, Params(options))
    return calls


def plain_quantiser_calls(model: Model, split: Split) -> list[OperatorCall]:
    """Returns smoothquant's calls on every input of a W8A8 model, with smoothing and without groups."""
    codes = {scheme.activations.code for scheme in quantised_schemes(model) if scheme.activations}
    options = Params(out="fp8" if "fp8" in codes else "int8", rounding="nearest")
    return _on_every_input(model, split, options) if codes else []


def _on_every_input(model: Model, split: Split, options: Params) -> list[OperatorCall]:
    dense = (OperatorCall((linear.k,), options) for linear, _ in model_linears(model, split))
    return list(dict.fromkeys((*dense, *_on_experts(model.config, split, options))))


def _on_experts(config: Config, split: Split, options: Params) -> Iterator[OperatorCall]:
    for _, topk, width in expert_shapes(config) if has_experts(config) else ():
        yield from expert_quantisers(config, split, options, topk, width)


def expert_quantisers(
    config: Config, split: Split, options: Params, topk: int, width: int
) -> Iterator[OperatorCall]:
    """Yields smoothquant's calls before the two GEMMs of one layer's experts."""
    yield OperatorCall((expert_hidden(config),), options)
    yield OperatorCall((split.expert_width(width),), options, topk)


def has_whole_shared_experts(config: Config, split: Split) -> bool:
    """Returns whether the GPUs of a tensor-parallel group divide the tokens instead of the shared experts."""
    # More expert ranks than that group has GPUs means data parallelism.
    return split.ep > split.tp > 1 and config.flag("shared.whole", fallback=False)


def _parts(config: Config, split: Split) -> Iterator[tuple[str, int, Iterator[Linear]]]:
    """Yields each part of each layer: its name in `Modules`, the layer's index and its linear layers."""
    layers = find_layers(config)
    for layer in attention_layers(config, layers.count):
        if layer.index in layers.attention:
            yield "attention", layer.index, attention_linears(layer, split)
    for index in layers.mixer if "mixer" in config.family.modules else ():
        yield "mixer", index, mixer_linears(config, split)
    for index in layers.dense:
        yield "mlp", index, _mlp("MLP", config, split, dense_width(config, index, layers.count))
    shared = Split() if has_whole_shared_experts(config, split) else split
    for index in layers.sparse:
        yield "shared_experts", index, _mlp("shared expert", config, shared, shared_width(config))
        yield "block", index, _around_experts(config)


def _mlp(name: str, config: Config, split: Split, total: int) -> Iterator[Linear]:
    if not total:
        return
    hidden, width = config.number("model.hidden"), split.share("intermediate size", total)
    if config.flag("model.gated", fallback="n_embd" not in config.keys):
        modules = f"gate_proj|w1|{_ONE_MODULE} {_UP}|{_ONE_MODULE}"
        yield Linear(f"{name} gate and up", modules, hidden, lambda: [width] * 2, "model.bias", split_n=True)
    else:
        yield Linear(f"{name} up", _UP, hidden, lambda: [width], "model.bias", split_n=True)
    yield Linear(f"{name} down", _DOWN, width, lambda: [hidden], "model.bias")


def _around_experts(config: Config) -> Iterator[Linear]:
    """Yields the projections to and from the experts' latent width. Every GPU has the whole of them."""
    if config.has("experts.hidden"):
        hidden, latent = config.number("model.hidden"), expert_hidden(config)
        down, up = "fc1_latent_proj|routed_expert_down_proj", "fc2_latent_proj|routed_expert_up_proj"
        yield Linear("latent experts' input", down, hidden, lambda: [latent], "model.bias")
        yield Linear("latent experts' output", up, latent, lambda: [hidden], "model.bias")
