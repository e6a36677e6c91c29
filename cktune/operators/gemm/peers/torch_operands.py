"""The operands in the forms that PyTorch's 8-bit GEMMs demand, and the layout that holds them untimed."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from cktune.core.params import Problem
from cktune.core.plan import Layout, PythonCall, ceil_div
from cktune.core.target import Target
from cktune.operators.gemm.operands import scale_columns, weight_tensors, x_dtype
from cktune.operators.serving.weights import clear_negative_zeros
from cktune.spec.arrays import torch_dtype
from cktune.spec.tensor import Tensor

# `_int_mm` takes more than 16 rows.
_INT8_ROWS = (17, 32)
# cuBLAS reads block scales in lines that are whole multiples of 16 bytes.
SCALES_A_LINE = 4


def padded_rows(problem: Problem) -> int:
    """Returns the rows that x must have."""
    least, padded = _INT8_ROWS
    if problem.quant == "int8" and problem.m < least:
        return padded
    return _whole_lines(problem.m) if problem.quant == "fp8_block" else int(problem.m)


def pad_x(x: Any, rows: int) -> Any:
    import torch

    if len(x) == rows:
        return x
    # PyTorch does not pad fp8 on every device.
    return torch.nn.functional.pad(x.view(torch.int8), (0, 0, 0, rows - len(x))).view(x.dtype)


def scales_by_block(x_scale: Any, rows: int) -> Any:
    """Returns x's block scales as [k / 128, rows]."""
    import torch

    extra = rows - len(x_scale)
    return (torch.nn.functional.pad(x_scale.T, (0, extra)) if extra else x_scale.T).contiguous()


@dataclass(frozen=True)
class Held:
    """The tensors that are put into another form outside the timing. Each gets a buffer."""

    forms: Mapping[str, Tensor]

    @classmethod
    def of(cls, problem: Problem, target: Target, *, x_too: bool) -> "Held":
        forms, weights, rows = {}, weight_tensors(problem), padded_rows(problem)
        codes, blocks = x_dtype(problem, target), scale_columns(problem)
        if problem.quant == "fp8_channel" and weights["w"].dtype != codes:
            forms["w"] = Tensor(weights["w"].shape, codes)
        if problem.quant == "fp8_channel" and (forms or problem.scale_per == "tensor"):
            forms["w_scale"] = Tensor((problem.n, 1), "fp32")
        if problem.quant == "fp8_block" and blocks % SCALES_A_LINE:
            forms["w_scale"] = Tensor((weights["w_scale"].shape[0], _whole_lines(blocks)), "fp32")
        if x_too and rows != problem.m:
            forms["x"] = Tensor((rows, problem.k), codes)
        if x_too and problem.quant == "fp8_block":
            forms["x_scale"] = Tensor((blocks, rows), "fp32")
        return cls(forms)

    def layout(self) -> Layout | None:
        if not self.forms:
            return None
        buffers = {f"{name}_held": form.span_bytes for name, form in self.forms.items()}
        call = PythonCall(_fill, {"held": self}, (*self.forms, *buffers))
        return Layout("_".join(("torch", *self.forms)), buffers, (), call)

    def views(self, tensors: Mapping[str, Any]) -> dict[str, Any]:
        """Returns each of these tensors as a view of its buffer."""
        return {
            name: tensors[f"{name}_held"]
            .view(torch_dtype(form.numpy))[: math.prod(form.shape)]
            .view(form.shape)
            for name, form in self.forms.items()
        }


def _whole_lines(scales: int) -> int:
    return ceil_div(scales, SCALES_A_LINE) * SCALES_A_LINE


def _fill(tensors: Mapping[str, Any], held: Held) -> dict[str, Any]:
    import torch

    views = held.views(tensors)
    if "w" in views:
        clear_negative_zeros(views["w"].view(torch.uint8).copy_(tensors["w"].view(torch.uint8)))
    if "w_scale" in views:
        # The same bits are half as much in FNUZ.
        scales = torch.atleast_2d(tensors["w_scale"]) * (2 if "w" in views else 1)
        views["w_scale"].zero_()[:, : scales.shape[1]] = scales
    if "x" in views:
        views["x"].copy_(pad_x(tensors["x"], len(views["x"])))
    if "x_scale" in views:
        views["x_scale"].copy_(scales_by_block(tensors["x_scale"], views["x_scale"].shape[1]))
    return {}
