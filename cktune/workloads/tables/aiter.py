"""Translates the columns and values of AITER's tables for the MoE and for dense GEMMs."""

import re
from collections.abc import Mapping

from cktune.core.errors import InputError
from cktune.workloads.tables.csv import Cell

OPERATOR = "fused_moe"
_FORMAT_COLUMNS = ("q_type", "q_dtype_a", "q_dtype_w")
COLUMNS = {
    "token": "tokens",
    "model_dim": "hidden",
    "inter_dim": "intermediate",
    "expert": "experts",
    "act_type": "activation",
    "use_g1u1": "gating",
    "doweight_stage1": "weight_on",
    **{name: name for name in _FORMAT_COLUMNS},
}
GEMM_COLUMNS = {"q_dtype_w": "quant"}

_GEMM_FORMATS = {"int8": "int8", "float8_e4m3fn": "fp8_channel", "float8_e4m3fnuz": "fp8_channel"}
_YES, _NO = ("1", "1.0", "true"), ("0", "0.0", "false")
_OUR_ACTIVATIONS = {"silu": "silu", "gelu": "gelu", "swiglu": "swiglu_oai"}
_OTHER_ACTIVATIONS = ("no", "situv2")
# AITER's Swiglu always clamps, at this unless its caller says otherwise.
_SWIGLU_LIMIT = "7"
# What 1 and 0 mean in a column.
_FLAGS = {"gating": ("gate_up", "gate_only"), "weight_on": ("input", "output")}
_OTHER_DTYPE = re.compile(r"torch\.(float(32|64)?|double|float[48]_e\dm\d\w*|u?int(4|8|16|32|64))")

# Which fp8 a row has only tells the chip that it was tuned on. Our kernels take a checkpoint's on any chip.
_CODES = {
    **dict.fromkeys(("bfloat16", "float16", "bf16", "fp16"), "16-bit"),
    **dict.fromkeys(("float8_e4m3fn", "float8_e4m3fnuz"), "fp8"),
    "float4_e2m1fn_x2": "fp4",
    # Where PyTorch has no int4, AITER holds it in uint32.
    "uint32": "int4",
}
_SCALINGS = {**dict.fromkeys(_NO, "no"), "per_128x128": "per_1x128"}
# By `_FORMAT_COLUMNS`.
_FORMATS: dict[tuple[str, ...], dict[str, str]] = {
    ("no", "16-bit", "16-bit"): {"quant": "none"},
    ("per_1x128", "fp8", "fp8"): {"quant": "fp8_block"},
    ("per_token", "fp8", "fp8"): {"quant": "fp8_channel"},
    ("per_tensor", "fp8", "fp8"): {"quant": "fp8_channel", "scale_per": "tensor"},
    ("per_1x32", "16-bit", "fp4"): {"quant": "mxfp4"},
    ("per_1x32", "fp4", "fp4"): {"quant": "mxfp4_a4"},
    ("per_1x32", "16-bit", "int4"): {"quant": "int4", "group_size": "32"},
}
_MX_NAMES = {"fp4": "MXFP4", "fp8": "MXFP8"}


def skip_reason(cells: Mapping[str, Cell]) -> str | None:
    """Returns why we cannot run a row that is valid for AITER, or None."""
    if (found := _format(cells)) not in _FORMATS:
        given = ", ".join(cells[name].text for name in _FORMAT_COLUMNS if name in cells)
        if absent := [name for name in _FORMAT_COLUMNS if name not in cells]:
            return f"it is quantised ({given}), and has no {' or '.join(absent)} to say how"
        scaling, *codes = found
        activations, weights = (
            _MX_NAMES.get(code, code) if scaling == "per_1x32" else code for code in codes
        )
        return f"we lack its format, {weights} weights with {activations} activations ({given})"
    if cells.keys() & _FORMAT_COLUMNS and "topk" in cells and cells["topk"].text in ("-1", "-1.0"):
        return "its topk is -1, which AITER writes for expert parallelism"
    if "activation" in cells and _is_other_activation(cells["activation"]):
        return f"its activation is {cells['activation'].text}"
    if "dtype" in cells and _OTHER_DTYPE.fullmatch(cells["dtype"].text.lower()):
        return f"its dtype is {cells['dtype'].text}"
    return None


def difference(cells: Mapping[str, Cell]) -> str | None:
    """Returns how what we tune for a row differs from what AITER runs, or None."""
    if _format(cells)[0] == "per_tensor":
        return "with an activation scale for each token, where AITER has one for the whole tensor"
    return None


def _format(cells: Mapping[str, Cell]) -> tuple[str, ...]:
    """Returns a row's key in `_FORMATS`. A column that it lacks counts as unquantised."""
    scaling, *codes = (_enum_member(cells[name]) if name in cells else "" for name in _FORMAT_COLUMNS)
    # A missing q_dtype_a must not turn fp4 weights into the format with 16-bit activations.
    absent = "16-bit" if (scaling := _SCALINGS.get(scaling, scaling or "no")) == "no" else ""
    return scaling, *(_CODES.get(code, code or absent) for code in codes)


def _is_other_activation(cell: Cell) -> bool:
    """Returns whether an activation is AITER's and not ours, as opposed to a mistake.

    AITER keeps adding activations, so in its own column any member of its enum counts.
    """
    member = _enum_member(cell)
    as_aiter_writes = cell.column == "act_type" and re.fullmatch(r"ActivationType\.\w+", cell.text)
    return member not in _OUR_ACTIVATIONS if as_aiter_writes else member in _OTHER_ACTIVATIONS


def translate(cells: Mapping[str, Cell], number: int) -> dict[str, Cell]:
    """Returns row `number`, which has no `skip_reason`, in our options and values."""
    ours = {name: _translate(name, cell) for name, cell in cells.items()}
    if "activation" in cells and _enum_member(cells["activation"]) == "swiglu":
        ours.setdefault("limit", Cell(cells["activation"].column, _SWIGLU_LIMIT))
    if cells.keys() & _FORMAT_COLUMNS:
        for name, value in _FORMATS[_format(cells)].items():
            if (own := ours.setdefault(name, Cell("q_type", value))).number.lower() != value:
                raise InputError(
                    f"row {number}, column {own.column}: it is {own.text}, and AITER's columns give {value}. "
                    "Keep one of them."
                )
    return ours


def translate_gemm(cells: Mapping[str, Cell]) -> dict[str, Cell]:
    """Returns a dense GEMM's row with the format that its weights' type stands for, if it has that column."""
    if "quant" in cells and (quant := _GEMM_FORMATS.get(_enum_member(cells["quant"]))):
        return {**cells, "quant": Cell(cells["quant"].column, quant)}
    return dict(cells)


def _translate(name: str, cell: Cell) -> Cell:
    """Returns the cell with AITER's value for the option `name` replaced by ours."""
    if name == "activation":
        return Cell(cell.column, _OUR_ACTIVATIONS.get(_enum_member(cell), _enum_member(cell)))
    if name in _FLAGS and cell.text.lower() in (*_YES, *_NO):
        return Cell(cell.column, _FLAGS[name][cell.text.lower() in _NO])
    return cell


def _enum_member(cell: Cell) -> str:
    """Returns the lower-case member name of an enum value: `silu` for `ActivationType.Silu`."""
    text = cell.text.lower()
    return text.rpartition(".")[2] if text[0].isalpha() else text
