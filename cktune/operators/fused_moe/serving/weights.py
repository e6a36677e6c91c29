"""The weights as a server holds them once it has loaded a model: with gaps between rows, and in FNUZ."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from cktune.core.params import Problem, Value
from cktune.core.plan import Layout, PythonCall
from cktune.operators.fused_moe.inputs import weight_tensors
from cktune.spec.arrays import torch_dtype
from cktune.spec.quantization import format_of
from cktune.spec.tensor import DTYPES

_NEGATIVE_ZERO = 0x80


@dataclass(frozen=True)
class Loading:
    """What a server does to a checkpoint's weights. Each tensor that it changes gets a buffer."""

    gaps: Mapping[str, int]
    """The bytes after each row of those tensors, which may be 0."""
    to_fnuz: bool

    @classmethod
    def of(cls, problem: Problem, padding: Mapping[str, int], uses_fnuz: bool) -> "Loading":
        to_fnuz = uses_fnuz and format_of(problem).code == "fp8_ocp"
        gaps = {name: padding.get(name, 0) for name in weight_tensors(problem.replace(bias=False))}
        return cls({name: gap for name, gap in gaps.items() if gap or to_fnuz}, to_fnuz)

    def layout(self, problem: Problem) -> Layout | None:
        if not self.gaps:
            return None
        tensors = weight_tensors(problem)
        buffers = {
            _buffer(name): tensors[name].span_bytes + math.prod(tensors[name].shape[:-1]) * gap
            for name, gap in self.gaps.items()
        }
        padded = [f"{name}_{gap}" for name, gap in self.gaps.items() if gap]
        name = "_".join(["fnuz"] * self.to_fnuz + ["padded"] * bool(padded) + padded)
        return Layout(name, buffers, (), PythonCall(_load, {"loading": self}, (*self.gaps, *buffers)))

    def held(self, tensors: Mapping[str, Any]) -> dict[str, Any]:
        """Returns `tensors`, with a view of its buffer in place of each one that is changed."""
        return {**tensors, **{name: self._view(tensors, name) for name in self.gaps}}

    def _view(self, tensors: Mapping[str, Any], name: str) -> Any:
        given = tensors[name]
        *rows, columns = given.shape
        dtype = torch_dtype(DTYPES["fp8_fnuz"]) if self.to_fnuz and given.itemsize == 1 else given.dtype
        size = math.prod(rows) * (columns * given.itemsize + self.gaps[name])
        return tensors[_buffer(name)][:size].view(dtype).view(*rows, -1)[..., :columns]


def _buffer(name: str) -> str:
    return f"{name}_held"


def _load(tensors: Mapping[str, Any], loading: Loading) -> dict[str, Value]:
    held, byte = loading.held(tensors), torch_dtype(DTYPES["uint8"])
    for name in loading.gaps:
        tensors[_buffer(name)].zero_()
        held[name].view(byte).copy_(tensors[name].view(byte))
        if loading.to_fnuz and name.endswith("_scale"):
            # The same bits are half as much in FNUZ.
            held[name].mul_(2)
        elif loading.to_fnuz:
            # These bits are NaN in FNUZ. One expert at a time keeps the mask small.
            for matrix in held[name].view(byte):
                matrix.masked_fill_(matrix == _NEGATIVE_ZERO, 0)
    return {}
