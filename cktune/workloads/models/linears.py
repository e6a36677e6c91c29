"""Lists the inputs of a model's linear layers, and derives smoothquant's calls from them."""

from collections.abc import Iterator
from dataclasses import dataclass

from cktune.core.params import Params
from cktune.workloads.models.attention import attention_inputs
from cktune.workloads.models.calls import OperatorCall, Split
from cktune.workloads.models.experts import expert_hidden, expert_shapes, shared_width
from cktune.workloads.models.formats import moe_options, quantiser_options
from cktune.workloads.models.hf_config import Model
from cktune.workloads.models.layers import dense_widths, find_layers
from cktune.workloads.models.scheme import Scheme


@dataclass(frozen=True)
class LinearInput:
    """The input of a linear layer, on one GPU."""

    width: int
    rows_per_token: int = 1


def linear_inputs(model: Model, part: str, split: Split) -> Iterator[LinearInput]:
    """Yields the input of each linear layer in one of the `Checkpoint.parts`."""
    config = model.config
    layers, hidden = find_layers(config), LinearInput(config.number("model.hidden"))
    if part == "attention" and layers.attention:
        yield from map(LinearInput, attention_inputs(config, split))
    elif part == "mixer" and layers.mixer and "mixer" in config.family.modules:
        heads = split.share("linear attention's heads", config.number("mixer.heads"))
        yield from (hidden, LinearInput(heads * config.number("mixer.head_dim")))
    elif part == "MLP" and layers.dense:
        for width in dense_widths(config):
            yield from (hidden, LinearInput(split.share("intermediate size", width)))
    elif part == "shared experts" and layers.sparse and (width := shared_width(config)):
        yield from (hidden, LinearInput(split.share("intermediate size", width)))
    elif part == "experts" and layers.sparse:
        for _, topk, width in expert_shapes(config):
            yield from (LinearInput(expert_hidden(config)), LinearInput(split.expert_width(width), topk))


def quantised_parts(model: Model) -> dict[str, Scheme]:
    """Returns the parts whose inputs the model quantises to 8 bits, but for what fused_moe quantises."""
    return {
        part: scheme
        for part, scheme in model.checkpoint.parts.items()
        if quantiser_options(scheme) and not (part == "experts" and moe_options(scheme) is not None)
    }


def quantiser_calls(model: Model, split: Split) -> Iterator[OperatorCall]:
    """Yields the model's quantisers or, if it has none, a call with the default options for every input."""
    quantised = quantised_parts(model)
    for part, scheme in (quantised or model.checkpoint.parts).items():
        options = Params(quantiser_options(scheme) if quantised else None)
        for each in linear_inputs(model, part, split):
            yield OperatorCall((each.width,), options, each.rows_per_token)


def plain_quantiser_calls(model: Model, split: Split) -> list[OperatorCall]:
    """Returns smoothquant's calls on every input of a W8A8 model, with smoothing and without groups."""
    codes = {scheme.activations.code for scheme in quantised_parts(model).values() if scheme.activations}
    options = Params(out="fp8" if "fp8" in codes else "int8", rounding="nearest")
    calls = (
        OperatorCall((each.width,), options, each.rows_per_token)
        for part in model.checkpoint.parts
        for each in linear_inputs(model, part, split)
    )
    return list(dict.fromkeys(calls)) if codes else []
