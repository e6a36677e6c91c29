"""The quantised formats of a GEMM's operands: their options, their tensors, and the widths they divide."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from cktune.core.params import Problem
from cktune.core.plan import ceil_div
from cktune.spec.setting import Setting
from cktune.spec.tensor import PACKED, Tensor

FP8_BLOCK = 128
MX_GROUP = 32


@dataclass(frozen=True)
class Activations:
    """How a GEMM's input is quantised."""

    code: Literal["int8", "fp8", "fp4"]
    group: int
    """The columns that share a scale; 0 for the whole row."""
    least_amax: float = 0.0
    """An fp8 scale is at least that of this magnitude, so that zeros can be divided by it."""


@dataclass(frozen=True)
class Format:
    """How a GEMM's weights are stored, and what is done to its input."""

    code: str | None = None
    """The dtype of the weights, or None if it is that of the input."""
    scale: str | None = None
    """The dtype of their scales, or None if it is that of the input."""
    group: int = 0
    """The columns that share a scale; 0 for the whole row."""
    scale_rows: int = 1
    """The rows that share a scale; 0 for the whole matrix."""
    zero_point: bool = False
    activations: Activations | None = None

    @property
    def bits(self) -> int:
        """Returns the bits of one weight."""
        return 16 if self.code is None else 4 if self.code in PACKED else 8

    def tensors(self, name: str, matrices: int, rows: int, columns: int, dtype: str) -> dict[str, Tensor]:
        """Returns the weights `name`, and their scales and zero points."""
        if self.code is None:
            return {name: Tensor((matrices, rows, columns), dtype)}
        groups = ceil_div(columns, self.group or columns)
        scales = (matrices, ceil_div(rows, self.scale_rows), groups) if self.scale_rows else (matrices,)
        tensors = {
            name: Tensor((matrices, rows, columns * self.bits // 8), self.code),
            f"{name}_scale": Tensor(scales, self.scale or dtype, any_alignment=True, part_of=name),
        }
        if self.zero_point:
            zeros = (matrices, rows // 2, groups)
            tensors[f"{name}_zero"] = Tensor(zeros, "uint8", any_alignment=True, part_of=name)
        return tensors

    def matrix_bytes(self, rows: int, columns: int) -> int:
        """Returns the bytes of one matrix, with its scales and zero points."""
        return sum(tensor.span_bytes for tensor in self.tensors("", 1, rows, columns, "bf16").values())


_MXFP4 = Format("fp4x2", "e8m0", MX_GROUP)
FORMATS = {
    "none": Format(),
    "fp8_block": Format(
        "fp8_ocp", "fp32", FP8_BLOCK, FP8_BLOCK, activations=Activations("fp8", FP8_BLOCK, 1e-10)
    ),
    "fp8_channel": Format("fp8_ocp", "fp32", activations=Activations("fp8", 0, 2.0**-9)),
    "mxfp4": _MXFP4,
    "mxfp4_a4": replace(_MXFP4, activations=Activations("fp4", MX_GROUP)),
    "int4": Format("uint4x2"),
}
"""The MoE's formats."""
_EVERY_FORMAT = {**FORMATS, "int8": Format("int8", "fp32", activations=Activations("int8", 0))}

QUANT = Setting(
    "quant", "none", "the format of the weights, and of the activations", tuple(FORMATS), never_guessed=True
)
SCALE_PER = Setting(
    "scale_per", "channel", "fp8_channel: what has a weight scale", ("channel", "tensor"), hint=True
)
WEIGHT_FP8 = Setting(
    "weight_fp8", "ocp", "fp8: e4m3fn, as in checkpoints, or e4m3fnuz", ("ocp", "fnuz"), hint=True
)
OPTIONS = (
    QUANT,
    Setting("group_size", 128, "int4: the columns that share a scale", (128, 64, 32)),
    Setting("zero_point", False, "int4: whether each group has a zero point; otherwise it is 8"),
    SCALE_PER,
    WEIGHT_FP8,
)

_FORMATS_WITH_OPTION = {
    "group_size": ("int4",),
    "zero_point": ("int4",),
    "scale_per": ("fp8_channel",),
    "weight_fp8": ("fp8_block", "fp8_channel"),
    "x_fp8": ("fp8_block", "fp8_channel"),
}


def format_of(problem: Problem) -> Format:
    """Returns the format that a problem's `OPTIONS` describe."""
    found = _EVERY_FORMAT[problem.quant]
    if problem.quant == "int4":
        return replace(found, group=problem.group_size, zero_point=problem.zero_point)
    if found.code == "fp8_ocp":
        per_tensor = problem.quant == "fp8_channel" and problem.scale_per == "tensor"
        return replace(
            found, code=f"fp8_{problem.weight_fp8}", scale_rows=0 if per_tensor else found.scale_rows
        )
    return found


def unquantised(problem: Problem) -> Problem:
    """Returns the same problem with 16-bit weights."""
    return problem.replace(**{option.name: option.default_for(problem) for option in OPTIONS})


def misplaced_option(problem: Problem, options: Sequence[Setting]) -> str | None:
    """Returns why an option is set that the problem's format does not have, or None."""
    for option in (each for each in options if each.name in _FORMATS_WITH_OPTION):
        formats = _FORMATS_WITH_OPTION[option.name]
        if problem[option.name] != option.default and problem.quant not in formats:
            return f"{option.name} is only for quant={' or '.join(formats)}"
    return None
