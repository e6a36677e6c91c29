"""Translates the columns and values of AITER's `untuned_fmoe.csv`."""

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
    if "activation" in cells and _enum_member(cells["activation"]) in ("swiglu", "no"):
        return f"its activation is {cells['activation'].text}"
    return None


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
