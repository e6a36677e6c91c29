"""The weights as a server holds them once it has loaded a model: with gaps between rows, and in FNUZ."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from cktune.core.params import Value
from cktune.core.plan import Layout, PythonCall
from cktune.spec.arrays import torch_dtype
from cktune.spec.tensor import DTYPES, Tensor

_NEGATIVE_ZERO = 0x80


@dataclass(frozen=True)
class Loading:
    """What a server does to a checkpoint's weights. Each tensor that it changes gets a buffer."""

    gaps: Mapping[str, int]
    """The bytes after each row of those tensors, which may be 0."""
    to_fnuz: bool

    @classmethod
    def of(cls, weights: Mapping[str, Tensor], padding: Mapping[str, int], uses_fnuz: bool) -> "Loading":
        to_fnuz = uses_fnuz and any(tensor.dtype == "fp8_ocp" for tensor in weights.values())
        gaps = {name: padding.get(name, 0) for name in weights if not name.endswith("bias")}
        return cls({name: gap for name, gap in gaps.items() if gap or to_fnuz}, to_fnuz)

    def layout(self, weights: Mapping[str, Tensor]) -> Layout | None:
        if not self.gaps:
            return None
        buffers = {
            _buffer(name): weights[name].span_bytes + math.prod(weights[name].shape[:-1]) * gap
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


def clear_negative_zeros(codes: Any) -> None:
    """Makes the bytes of e4m3fn weights fit to be read as FNUZ, in which those bits are NaN."""
    # One expert at a time keeps the mask small.
    for matrix in codes if codes.ndim == 3 else [codes]:
        matrix.masked_fill_(matrix == _NEGATIVE_ZERO, 0)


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
            clear_negative_zeros(held[name].view(byte))
    return {}
