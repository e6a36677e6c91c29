"""Says which operators a model uses, at which sizes and options, and what it does beside them."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from cktune.core.errors import InputError
from cktune.core.params import Params
from cktune.workloads.models.attention import has_rotary, rotary_calls, rotary_notes
from cktune.workloads.models.calls import OperatorCall, Split, cannot_run
from cktune.workloads.models.choose_format import in_format
from cktune.workloads.models.experts import expert_calls, expert_notes, router_calls
from cktune.workloads.models.families.config import OMITTED
from cktune.workloads.models.formats import quantiser_notes
from cktune.workloads.models.gemms import gemm_calls, gemm_notes
from cktune.workloads.models.hf_config import Model
from cktune.workloads.models.keys import MissingKeyError
from cktune.workloads.models.layers import has_experts
from cktune.workloads.models.linears import quantised_schemes, quantiser_calls

_DTYPES = {"bfloat16": "bf16", "float16": "fp16", "bf16": "bf16", "fp16": "fp16"}


def _quantises_inputs(model: Model) -> bool:
    try:
        return bool(quantised_schemes(model))
    except MissingKeyError:
        # Deriving the calls then names the key.
        return True


_USES: dict[str, Callable[[Model], bool]] = {
    "smoothquant": _quantises_inputs,
    "topk": lambda model: has_experts(model.config),
    "rotary": lambda model: has_rotary(model.config),
    "fused_moe": lambda model: has_experts(model.config),
    "gemm": lambda model: True,
}
# Each returns the calls, and a clause for each way in which they are not the model's.
_Derived = tuple[Iterable[OperatorCall], Sequence[str]]
_CALLS: dict[str, Callable[[Model, Split, Mapping[str, object]], _Derived]] = {
    "smoothquant": lambda model, split, given: (quantiser_calls(model, split), ()),
    "topk": lambda model, split, given: (router_calls(model.config, given), ()),
    "rotary": lambda model, split, given: (rotary_calls(model.config, split), ()),
    "fused_moe": lambda model, split, given: in_format(
        model.checkpoint, given, expert_calls(model.config, split, given)
    ),
    "gemm": gemm_calls,
}
_NOTES: dict[str, Callable[[Model], Iterable[str]]] = {
    "smoothquant": lambda model: quantiser_notes(quantised_schemes(model)),
    "topk": lambda model: (),
    "rotary": lambda model: rotary_notes(model.config),
    "fused_moe": lambda model: expert_notes(model.config),
    "gemm": gemm_notes,
}


def uses(model: Model, operator: str) -> bool:
    return operator in _USES and _USES[operator](model)


def used_operators(model: Model) -> list[str]:
    return [operator for operator in _USES if uses(model, operator)]


def dtype_of(model: Model) -> str | None:
    """Returns our name for the model's dtype, or None if it is one that we do not support."""
    return _DTYPES.get(_stated_dtype(model))


def calls_of(
    model: Model, operator: str, split: Split, given: Mapping[str, object]
) -> tuple[list[OperatorCall], list[str]]:
    """Returns the distinct calls of `operator` on one GPU, and clauses on them.

    `given` are the user's options.
    """
    if operator not in _CALLS:
        raise InputError(f"A model's config gives no sizes for {operator}. Use --sizes.")
    if operator != "smoothquant" and not uses(model, operator):
        others = ", ".join(name for name in _USES if name == "smoothquant" or uses(model, name))
        raise InputError(f"This model does not use {operator}. Choose from: {others}.")
    family = model.config.family
    if operator in family.lacks:
        raise cannot_run(operator, family.lacks[operator])
    for key, required in family.requires.get(operator, {}).items():
        if (value := model.config.key(key)) not in (OMITTED, required):
            raise cannot_run(
                operator, f"it needs {key} to be {json.dumps(required)}, not {json.dumps(value)}"
            )
    calls, notes = _CALLS[operator](model, split, given)
    return list(dict.fromkeys(replace(call, options=Params(call.options)) for call in calls)), list(notes)


def difference_notes(model: Model, operators: Sequence[str]) -> Iterator[str]:
    """Yields a note for each way in which what is tuned differs from what the model runs."""
    yield from model.checkpoint.notes
    if not dtype_of(model):
        dtype = _stated_dtype(model)
        yield f"The model's dtype is {dtype}, but it is tuned in 16 bits. --dtype chooses bf16 or fp16."
    for name in operators:
        notes = (model.config.family.notes.get(name), *_NOTES[name](model))
        yield from (f"{name}: {note}." for note in dict.fromkeys(notes) if note)
    yield "The model's attention kernel is not tuned."


def unused_operator_notes(model: Model, split: Split) -> list[str]:
    """Returns a note on each operator that the model would use only if it were quantised."""
    if uses(model, "smoothquant"):
        return []
    note = "smoothquant is left out, since the config shows no W8A8 dense layer."
    # This is only a hint, so what it reads is neither required nor counted as assumed.
    model = model.unrecorded()
    try:
        widths = dict.fromkeys(call.widths[0] for call in quantiser_calls(model, split))
    except InputError:
        return [note]
    return [f"{note} Name it to tune n={','.join(map(str, widths))}."]


def _stated_dtype(model: Model) -> str:
    return model.config.word("model.dtype", "bfloat16").removeprefix("torch.")
