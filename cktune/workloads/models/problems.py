"""Derives the sizes and options at which a model, split over several GPUs, calls each operator."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from cktune.core.errors import InputError
from cktune.core.params import Params, Value
from cktune.workloads.models.formats import moe_options, quantiser_notes, quantiser_options
from cktune.workloads.models.hf_config import Model
from cktune.workloads.models.scheme import Scheme

_DTYPES = {"bfloat16": "bf16", "float16": "fp16"}
_ACTIVATIONS = {
    "silu": "silu",
    "swish": "silu",
    "gelu_new": "gelu",
    "gelu_pytorch_tanh": "gelu",
    "gelu": "gelu",
}


@dataclass(frozen=True)
class OperatorCall:
    """One place in a model where an operator runs."""

    widths: tuple[int, ...]
    """The dimensions after the first, which counts rows."""
    options: Mapping[str, Value]
    rows_per_token: int = 1


@dataclass(frozen=True)
class _LayerInput:
    """The input of a linear layer, on one GPU."""

    width: int
    scheme: Scheme
    rows_per_token: int = 1
    in_fused_moe: bool = False


def operators_of(model: Model) -> list[str]:
    """Returns the names of the operators that the model uses."""
    used = {
        "smoothquant": _quantised_inputs(model, 1),
        "topk": model.experts,
        "rotary": model.rotary,
        "fused_moe": model.experts,
    }
    return [name for name, part in used.items() if part]


def dtype_of(model: Model) -> str | None:
    """Returns our name for the model's dtype, or None if it gives none or one that we do not support."""
    return _DTYPES.get((model.dtype or "").removeprefix("torch."))


def calls_of(model: Model, operator: str, ranks: int) -> list[OperatorCall]:
    """Returns the calls of `operator` on one of `ranks` GPUs that share the model by tensor parallelism."""
    if operator not in _CALLS:
        raise InputError(f"A model's config gives no sizes for {operator}. Use --sizes.")
    if not (calls := list(_CALLS[operator](model, ranks))):
        others = ", ".join(dict.fromkeys(["smoothquant", *operators_of(model)]))
        raise InputError(f"This model does not use {operator}. Choose from: {others}.")
    return calls


def difference_notes(model: Model, operators: Sequence[str]) -> Iterator[str]:
    """Yields a note for each way in which what is tuned differs from what the model runs."""
    architecture = model.architecture
    if not architecture.known:
        name = architecture.name
        yield f"The model_type {name!r} is unknown, so it is read as a Llama. Check the options above."
    yield from model.checkpoint.notes
    if model.dtype and not dtype_of(model):
        yield f"The model's dtype is {model.dtype}, which no operator takes. --dtype chooses bf16 or fp16."
    yield from (
        f"{name}: {architecture.differences[name]}." for name in operators if name in architecture.differences
    )
    if "smoothquant" in operators:
        notes = quantiser_notes([each.scheme for each in _quantised_inputs(model, 1)])
        yield from (f"smoothquant: {note}." for note in dict.fromkeys(notes))
    if "fused_moe" in operators and model.experts:
        if model.experts.shared_intermediate:
            yield "fused_moe: the shared experts are dense GEMMs, and no part of it."
        if model.activation == "gelu":
            yield "fused_moe: the model's GELU is the erf form; ours is the tanh form."
        if model.activation not in _ACTIVATIONS:
            yield f"fused_moe: the model's activation is {model.activation}; ours is tuned with silu."
    yield "The model's dense GEMMs and attention are not tuned."


def unused_operator_notes(model: Model, ranks: int) -> list[str]:
    """Returns a note on each operator that the model would use only if it were quantised."""
    if _quantised_inputs(model, 1):
        return []
    widths = ",".join(map(str, dict.fromkeys(call.widths[0] for call in _smoothquant(model, ranks))))
    return [
        f"smoothquant is left out, since the config shows no W8A8 dense layer. Name it to tune n={widths}."
    ]


def _layer_inputs(model: Model, ranks: int) -> Iterator[_LayerInput]:
    """Yields the input of each linear layer. Only output projections' inputs are split."""
    checkpoint, experts = model.checkpoint, model.experts
    for width in (
        model.hidden,
        *model.latent_widths,
        _per_rank("heads", model.heads, ranks) * model.value_dim,
    ):
        yield _LayerInput(width, checkpoint.attention)
    shared = experts.shared_intermediate if experts else 0
    for width, scheme in ((model.intermediate, checkpoint.mlp), (shared, checkpoint.shared_experts)):
        if width:
            yield _LayerInput(model.hidden, scheme)
            yield _LayerInput(_per_rank("intermediate size", width, ranks), scheme)
    if experts:
        fused = moe_options(checkpoint.experts) is not None
        yield _LayerInput(model.hidden, checkpoint.experts, 1, fused)
        width = _per_rank("expert width", experts.intermediate, ranks)
        yield _LayerInput(width, checkpoint.experts, experts.topk, fused)


def _quantised_inputs(model: Model, ranks: int) -> list[_LayerInput]:
    """Returns the inputs that the model quantises to 8 bits, but for those that fused_moe quantises."""
    return [
        each
        for each in _layer_inputs(model, ranks)
        if quantiser_options(each.scheme) and not each.in_fused_moe
    ]


def _smoothquant(model: Model, ranks: int) -> Iterator[OperatorCall]:
    """Yields the model's quantisers or, if it has none, a call with the default options for every input."""
    quantised = _quantised_inputs(model, ranks)
    calls = (
        OperatorCall(
            (each.width,), Params(quantiser_options(each.scheme) if quantised else None), each.rows_per_token
        )
        for each in quantised or _layer_inputs(model, ranks)
    )
    yield from dict.fromkeys(calls)


def plain_quantiser_calls(model: Model, ranks: int) -> list[OperatorCall]:
    """Returns smoothquant's calls on every input of a W8A8 model, with smoothing and without groups."""
    codes = {
        each.scheme.activations.code for each in _quantised_inputs(model, ranks) if each.scheme.activations
    }
    options = Params(out="fp8" if "fp8" in codes else "int8", rounding="nearest")
    calls = (
        OperatorCall((each.width,), options, each.rows_per_token) for each in _layer_inputs(model, ranks)
    )
    return list(dict.fromkeys(calls)) if codes else []


def _topk(model: Model, ranks: int) -> Iterator[OperatorCall]:
    if experts := model.experts:
        yield OperatorCall(
            (experts.count, experts.topk), {"activation": experts.scoring, "renormalize": experts.renormalize}
        )


def _rotary(model: Model, ranks: int) -> Iterator[OperatorCall]:
    if (rotary := model.rotary) and model.architecture.style:
        heads = _per_rank("heads", rotary.heads, ranks)
        # With more GPUs than KV heads, each GPU keeps a copy of one.
        kv_heads = 1 if ranks % rotary.kv_heads == 0 else _per_rank("KV heads", rotary.kv_heads, ranks)
        options: dict[str, Value] = {"style": model.architecture.style, "rotary_dim": rotary.rotary_dim}
        yield OperatorCall((heads, rotary.head_dim), {**options, "kv_heads": kv_heads})


def _fused_moe(model: Model, ranks: int) -> Iterator[OperatorCall]:
    if experts := model.experts:
        widths = (
            model.hidden,
            _per_rank("expert width", experts.intermediate, ranks),
            experts.count,
            experts.topk,
        )
        yield OperatorCall(
            widths, {"gating": "gate_up", "activation": _ACTIVATIONS.get(model.activation, "silu")}
        )


def _per_rank(what: str, total: int, ranks: int) -> int:
    if total % ranks:
        raise InputError(f"--tp {ranks} does not divide the model's {what} ({total}). Choose one that does.")
    return total // ranks


_CALLS: dict[str, Callable[[Model, int], Iterator[OperatorCall]]] = {
    "smoothquant": _smoothquant,
    "topk": _topk,
    "rotary": _rotary,
    "fused_moe": _fused_moe,
}
