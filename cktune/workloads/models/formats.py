"""Turns a checkpoint's schemes into our operators' options, and says where the two differ."""

from collections.abc import Iterator, Sequence

from cktune.core.params import Value
from cktune.spec.quantization import FP8_BLOCK, MX_GROUP
from cktune.workloads.models.checkpoint import Checkpoint
from cktune.workloads.models.scheme import PER_ROW, PER_TENSOR, UNQUANTISED, Operand, Scheme

GROUP_SIZES = (128, 64, 32)

_MAX_LAYERS_LISTED = 8
_MXFP4 = ("fp4", (1, MX_GROUP))
# Options by the code and block of the weights, and then of the activations.
_Table = dict[tuple[object, object], dict[str, Value]]
_COMMON_OPTIONS: _Table = {
    (None, None): {},
    (("fp8", (FP8_BLOCK, FP8_BLOCK)), ("fp8", (1, FP8_BLOCK))): {"quant": "fp8_block"},
    **{
        (("fp8", weights), ("fp8", activations)): {"quant": "fp8_channel", "scale_per": scale_per}
        for weights, scale_per in ((PER_ROW, "channel"), (PER_TENSOR, "tensor"))
        for activations in (PER_ROW, PER_TENSOR)
    },
}
_GEMM_OPTIONS: _Table = {
    **_COMMON_OPTIONS,
    # One scale for a tensor is repeated for each channel.
    **{
        (("int8", weights), ("int8", activations)): {"quant": "int8"}
        for weights in (PER_ROW, PER_TENSOR)
        for activations in (PER_ROW, PER_TENSOR)
    },
}
_MOE_OPTIONS: _Table = {
    **_COMMON_OPTIONS,
    (_MXFP4, None): {"quant": "mxfp4"},
    (_MXFP4, _MXFP4): {"quant": "mxfp4_a4"},
    **{(("int4", (1, size)), None): {"quant": "int4", "group_size": size} for size in GROUP_SIZES},
}


def moe_options(scheme: Scheme) -> dict[str, Value] | None:
    """Returns fused_moe's options for a scheme, or None if it has no such format."""
    options = _look_up(_MOE_OPTIONS, scheme)
    if options and scheme.weights and options["quant"] == "int4":
        return {**options, "zero_point": scheme.weights.zero_point}
    return options


def gemm_options(scheme: Scheme) -> dict[str, Value] | None:
    """Returns gemm's options for a scheme, or None if it has no such format."""
    return None if scheme.weights and scheme.weights.zero_point else _look_up(_GEMM_OPTIONS, scheme)


def quantiser_options(scheme: Scheme) -> dict[str, Value] | None:
    """Returns smoothquant's options for a layer's input, or None if that is not int8 or fp8."""
    inputs = scheme.activations
    if not inputs or inputs.code not in ("int8", "fp8"):
        return None
    # A checkpoint's smoothing is folded into the weights before it, so the servers multiply by nothing.
    return {"out": inputs.code, "rounding": "nearest", "group": inputs.block[1], "smooth": False}


def moe_notes(checkpoint: Checkpoint) -> Iterator[str]:
    """Yields a clause for each way in which the experts differ from what `moe_options` gives."""
    scheme = checkpoint.experts
    if checkpoint.quantised and scheme == UNQUANTISED:
        yield "the checkpoint leaves its experts unquantised"
    if scheme.caveat:
        yield scheme.caveat
    if scheme.activations and scheme.activations.code == "fp8":
        yield from scale_notes(scheme.activations)
    for other, layers in checkpoint.other_experts.items():
        if other == UNQUANTISED:
            remedy = "`fused_moe -O quant=none` tunes those"
            yield f"the checkpoint quantises no experts in {_list_layers(layers)}; {remedy}"
        else:
            yield f"the experts of {_list_layers(layers)} are not tuned, and have {other}"


def quantiser_notes(schemes: Sequence[Scheme]) -> Iterator[str]:
    """Yields a clause for each way in which these layers' quantisers differ from `quantiser_options`."""
    for inputs in (scheme.activations for scheme in schemes if scheme.activations):
        yield from scale_notes(inputs)
        if inputs.zero_point:
            yield "the model's activations have a zero point; ours have none"
        if inputs.code == "fp8":
            yield "on FNUZ chips the servers scale to 224, not 240, as `smoothquant -O out_max=224` does"


def scale_notes(inputs: Operand) -> Iterator[str]:
    """Yields a clause for each way in which the activations' scales differ from ours."""
    ours = f"ours finds one for each {'group' if inputs.block[1] else 'token'}"
    if inputs.static:
        yield f"the checkpoint's static activation scale is not used; {ours}"
    elif inputs.block == PER_TENSOR:
        yield f"the model finds one activation scale for the whole batch; {ours}"
    if inputs.power_of_two:
        yield "the model rounds activation scales up to a power of two (ue8m0); ours does not"


def _look_up(table: _Table, scheme: Scheme) -> dict[str, Value] | None:
    weights, activations = (each and (each.code, each.block) for each in (scheme.weights, scheme.activations))
    return None if scheme.other else table.get((weights, activations))


def _list_layers(layers: Sequence[int]) -> str:
    more = f" and {len(layers) - _MAX_LAYERS_LISTED} more" if len(layers) > _MAX_LAYERS_LISTED else ""
    return f"layer{'s' * (len(layers) > 1)} {', '.join(map(str, layers[:_MAX_LAYERS_LISTED]))}{more}"
