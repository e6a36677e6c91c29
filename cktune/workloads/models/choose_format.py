"""Chooses fused_moe's format for a model: the checkpoint's, unless the user names another."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from cktune.core.params import Value
from cktune.spec.problem import UnsupportedError
from cktune.spec.quantization import OPTIONS
from cktune.workloads.models.calls import OperatorCall
from cktune.workloads.models.checkpoint import Checkpoint
from cktune.workloads.models.formats import GROUP_SIZES, moe_notes, moe_options


def in_format(
    checkpoint: Checkpoint, given: Mapping[str, object], calls: Iterable[OperatorCall]
) -> tuple[list[OperatorCall], list[str]]:
    """Returns fused_moe's calls with the options of their format, and the clauses that explain those."""
    formatted, notes = [], []
    for call in calls:
        options, remarks = _choose_format(checkpoint, given, call.widths[:2])
        formatted.append(replace(call, options={**call.options, **options}))
        notes += remarks
    return formatted, notes


def _choose_format(
    checkpoint: Checkpoint, given: Mapping[str, object], widths: Sequence[int]
) -> tuple[dict[str, Value], list[str]]:
    """Returns the options of the format, and a clause for each way in which it is not the checkpoint's.

    `given` are the user's options, and `widths` are hidden and intermediate on one GPU.
    """
    chosen = {option.name: option.read(given[option.name]) for option in OPTIONS if option.name in given}
    own = {} if "quant" in chosen else moe_options(checkpoint.experts)
    if own is None:
        lacked = f"it lacks the experts' format, {checkpoint.experts}"
        raise UnsupportedError(
            f"fused_moe cannot run this model: {lacked}. -O quant=NAME tunes another.",
            f"{lacked}. `fused_moe -O quant=NAME` tunes another",
        )
    notes = [] if "quant" in chosen else list(moe_notes(checkpoint))
    if chosen and checkpoint.quantised:
        notes.append(f"-O sets the format; the checkpoint's experts have {checkpoint.experts}")
    options = {**own, **chosen}
    if options.get("quant") == "int4" and "group_size" not in chosen:
        size = int(options.get("group_size", GROUP_SIZES[0]))
        dividing = (each for each in GROUP_SIZES if each <= size and not any(w % each for w in widths))
        if (smaller := next(dividing, GROUP_SIZES[-1])) != size:
            options["group_size"] = smaller
            notes.append(
                f"groups of {size} do not divide one GPU's widths, so each scale is repeated over groups of "
                f"{smaller}, as vLLM does for AWQ, GPTQ and Quark"
            )
    return options, notes
