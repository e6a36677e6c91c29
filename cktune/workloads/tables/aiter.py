"""Translates the columns and values of AITER's `untuned_fmoe.csv`."""

import re
from collections.abc import Mapping

from cktune.workloads.tables.csv import Cell

OPERATOR = "fused_moe"
COLUMNS = {
    "token": "tokens",
    "model_dim": "hidden",
    "inter_dim": "intermediate",
    "expert": "experts",
    "act_type": "activation",
    "use_g1u1": "gating",
    **{name: name for name in ("q_type", "q_dtype_a", "q_dtype_w", "doweight_stage1")},
}

_YES, _NO = ("1", "1.0", "true"), ("0", "0.0", "false")
_UNQUANTISED = ("bfloat16", "float16", "bf16", "fp16")
_OUR_ACTIVATIONS = ("silu", "gelu")
_OTHER_ACTIVATIONS = ("no", "swiglu", "situv2")
_OTHER_DTYPE = re.compile(r"torch\.(float(32|64)?|double|float[48]_e\dm\d\w*|u?int(4|8|16|32|64))")


def skip_reason(cells: Mapping[str, Cell]) -> str | None:
    """Returns why we cannot run a row that is valid for AITER, or None."""
    for name, supported in (
        ("q_type", ("no", *_NO)),
        ("q_dtype_w", _UNQUANTISED),
        ("q_dtype_a", _UNQUANTISED),
    ):
        if name in cells and _enum_member(cells[name]) not in supported:
            return f"it is quantised ({name} is {cells[name].text})"
    if "doweight_stage1" in cells and cells["doweight_stage1"].text.lower() in _YES:
        return "it weights tokens before the first GEMM (doweight_stage1)"
    if "activation" in cells and _is_other_activation(cells["activation"]):
        return f"its activation is {cells['activation'].text}"
    if "dtype" in cells and _OTHER_DTYPE.fullmatch(cells["dtype"].text.lower()):
        return f"its dtype is {cells['dtype'].text}"
    return None


def _is_other_activation(cell: Cell) -> bool:
    """Returns whether an activation is AITER's and not ours, as opposed to a mistake.

    AITER keeps adding activations, so in its own column any member of its enum counts.
    """
    member = _enum_member(cell)
    as_aiter_writes = cell.column == "act_type" and re.fullmatch(r"ActivationType\.\w+", cell.text)
    return member not in _OUR_ACTIVATIONS if as_aiter_writes else member in _OTHER_ACTIVATIONS


def translate(name: str, cell: Cell) -> Cell:
    """Returns the cell with AITER's value for the option `name` replaced by ours."""
    if name == "activation":
        return Cell(cell.column, _enum_member(cell))
    if name == "gating" and cell.text.lower() in (*_YES, *_NO):
        return Cell(cell.column, "gate_up" if cell.text.lower() in _YES else "gate_only")
    return cell


def _enum_member(cell: Cell) -> str:
    """Returns the lower-case member name of an enum value: `silu` for `ActivationType.Silu`."""
    text = cell.text.lower()
    return text.rpartition(".")[2] if text[0].isalpha() else text
