"""The columns and words of AITER's `untuned_fmoe.csv`."""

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


def obstacle(cells: Mapping[str, Cell]) -> str | None:
    """Why we cannot run a row that is in order for AITER."""
    for name, harmless in (
        ("q_type", ("no", *_NO)),
        ("q_dtype_w", _UNQUANTISED),
        ("q_dtype_a", _UNQUANTISED),
    ):
        if name in cells and _member(cells[name]) not in harmless:
            return f"it is quantised ({name} is {cells[name].text})"
    if "doweight_stage1" in cells and cells["doweight_stage1"].text.lower() in _YES:
        return "it weights tokens before the first GEMM (doweight_stage1)"
    if "activation" in cells and _member(cells["activation"]) in ("swiglu", "no"):
        return f"its activation is {cells['activation'].text}"
    return None


def translate(meaning: str, cell: Cell) -> Cell:
    """The cell in our own words."""
    if meaning == "activation":
        return Cell(cell.column, _member(cell))
    if meaning == "gating" and cell.text.lower() in (*_YES, *_NO):
        return Cell(cell.column, "gate_up" if cell.text.lower() in _YES else "gate_only")
    return cell


def _member(cell: Cell) -> str:
    """`silu` for `ActivationType.Silu`."""
    text = cell.text.lower()
    return text.rpartition(".")[2] if text[0].isalpha() else text
