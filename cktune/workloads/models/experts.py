"""Derives a model's calls of topk and fused_moe."""

from collections.abc import Iterator, Mapping

from cktune.core.errors import InputError
from cktune.core.params import Value
from cktune.workloads.models.calls import OperatorCall, Split, cannot_run
from cktune.workloads.models.families.config import Config

_SCORINGS = {"softmax": "softmax", "sigmoid": "sigmoid", "sqrtsoftplus": "sqrt_softplus"}
# How each `topk_method` scores a group of experts.
_GROUP_SCORES = {"greedy": "", "group_limited_greedy": "max", "noaux_tc": "top2"}
_ACTIVATIONS = {
    **dict.fromkeys(("silu", "swish"), "silu"),
    **dict.fromkeys(("gelu", "gelu_new", "gelu_pytorch_tanh"), "gelu"),
    "relu2": "relu2",
    "swigluoai": "swiglu_oai",
}


def router_calls(config: Config, given: Mapping[str, object]) -> Iterator[OperatorCall]:
    """Yields topk's calls. `given` are the user's options."""
    scoring = config.word("router.scoring", "softmax")
    if scoring not in _SCORINGS and "activation" not in given:
        raise cannot_run("topk", f"it lacks the router's activation, {scoring}")
    after = scoring == "softmax" and config.flag("router.softmax_after", fallback=False)
    options: dict[str, Value] = {
        "activation": _SCORINGS.get(scoring, "none"),
        "renormalize": after or config.flag("router.renormalize", fallback=False),
        **_choice(config, scoring),
    }
    if (scale := config.real("router.scale", 1.0)) != 1:
        options["scale"] = scale
    stated = config.word("router.dtype", "") in ("float32", "fp32")
    dtype = "fp32" if stated or config.flag("router.fp32", fallback=False) else None
    identities = config.number("experts.identities", 0, minimum=0)
    for count, topk in _by_layer(config.numbers("experts.count"), config.numbers("experts.topk")):
        yield OperatorCall((count + identities, topk), options, dtype=dtype)


def expert_calls(config: Config, split: Split, given: Mapping[str, object]) -> Iterator[OperatorCall]:
    """Yields fused_moe's calls, without the options of the weights' format."""
    activation = config.word("experts.activation", "silu")
    if activation not in _ACTIVATIONS and "activation" not in given:
        remedy = "`fused_moe -O activation=NAME` tunes another"
        raise cannot_run("fused_moe", f"it lacks the experts' activation, {activation}. {remedy}")
    if config.number("experts.identities", 0, minimum=0):
        raise cannot_run("fused_moe", "it lacks experts that return their input (zero_expert_num)")
    if (limits := config.items("experts.late_limits")) and all(limits):
        raise cannot_run("fused_moe", "it lacks a clamp after the activation (swiglu_limits)")
    options: dict[str, Value] = {
        "gating": config.word("experts.gating", "gate_only" if activation == "relu2" else "gate_up"),
        "activation": _ACTIVATIONS.get(activation, "silu"),
    }
    if limit := config.real("experts.limit", 0.0):
        options["limit"] = limit
    if config.flag("experts.bias", fallback=False):
        options["bias"] = True
    if (weight_on := config.word("experts.weight_on", "output")) != "output":
        options["weight_on"] = weight_on
    for count, topk, width in expert_shapes(config):
        widths = (expert_hidden(config), split.expert_width(width), split.experts(count), topk)
        yield OperatorCall(widths, {**options, "global_experts": count} if split.ep > 1 else options)


def expert_notes(config: Config) -> Iterator[str]:
    """Yields a clause for each part of the model's experts that fused_moe does not cover."""
    if shared_width(config):
        yield "the shared experts are no part of it; gemm tunes them"
    if config.word("experts.activation", "silu") == "gelu":
        yield "the model's GELU is the erf form; ours is the tanh form"
    if clamped := [str(n) for n, limit in enumerate(config.items("experts.late_limits")) if limit]:
        yield f"the layers that clamp after the activation are not tuned: {', '.join(clamped)}"


def expert_shapes(config: Config) -> list[tuple[int, ...]]:
    """Returns the number of experts, topk and an expert's width: once, or for each layer or modality."""
    return _by_layer(config.numbers("experts.count"), config.numbers("experts.topk"), _widths(config))


def expert_hidden(config: Config) -> int:
    """Returns the width of the experts' input and output."""
    return config.number("experts.hidden" if config.has("experts.hidden") else "model.hidden")


def shared_width(config: Config) -> int:
    """Returns the width of the MLP that every token goes through beside its experts, or 0."""
    stated = config.has("shared.width")
    count = config.numbers("shared.count", int(stated), minimum=0)[0]
    if count and stated:
        return config.number("shared.width", minimum=0)
    return count and count * _widths(config)[0]


def _widths(config: Config) -> list[int]:
    guessable = config.doubt and not config.has("experts.width") and config.has("model.intermediate")
    return config.numbers("experts.width", config.number("model.intermediate") if guessable else None)


def _choice(config: Config, scoring: str) -> dict[str, Value]:
    """Returns the options that decide which experts are chosen."""
    groups = config.number("router.groups", 1)
    grouped = "group_limited_greedy" if scoring == "softmax" else "noaux_tc"
    method = config.word("router.method", grouped if groups > 1 and not config.family.name else "greedy")
    if method not in _GROUP_SCORES:
        raise cannot_run("topk", f"it lacks the router's topk_method, {method}")
    options: dict[str, Value] = {}
    if config.flag("router.bias", fallback=method == "noaux_tc"):
        options["bias"] = True
    if _GROUP_SCORES[method] and groups > 1 and (kept := config.number("router.top_groups", 1)) != groups:
        options |= {"groups": groups, "top_groups": kept, "group_score": _GROUP_SCORES[method]}
    return options


def _by_layer(*sizes: list[int]) -> list[tuple[int, ...]]:
    """Returns the rows of sizes, each of which has one value or one for each layer."""
    count = max(map(len, sizes))
    if any(len(each) not in (1, count) for each in sizes):
        raise InputError("the lists of the experts' sizes differ in length.")
    return list(zip(*(each * (count // len(each)) for each in sizes), strict=True))
