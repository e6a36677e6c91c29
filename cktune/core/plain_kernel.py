"""The launch of an ordinary `__global__` HIP function, whose arguments are positional."""

import ctypes
import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod
from pathlib import Path
from typing import Any, Literal

from cktune.core.params import Params, Value
from cktune.core.plan import Argument, Kernel, Launch

TOOLCHAIN = "plain"

Extent = tuple[int, int, int]


@dataclass(frozen=True)
class Parameter:
    """An argument's type, which the generated code checks against the kernel's declaration."""

    kind: Literal["tensor", "null", "whole", "real"]
    label: str
    """What an error calls it."""
    dtype: str = ""
    bits: int = 0
    """The width of a tensor's elements. For a whole number, 31, 32 or 63: the bits that hold its size."""


@dataclass(frozen=True)
class PlainKernel(Kernel):
    """`function` is a C++ expression, such as `add<float>`, and `constants` are macros."""

    block: Extent
    parameters: tuple[Parameter, ...]

    @cached_property
    def symbol(self) -> str:
        recipe = repr((self.function, sorted(self.constants.items()), self.block, self.parameters))
        name = re.sub(r"\W+", "_", self.function, flags=re.ASCII).strip("_")
        return f"{name}_{hashlib.sha256(recipe.encode()).hexdigest()[:12]}"


@dataclass(frozen=True, kw_only=True)
class PlainLaunch(Launch):
    """Make one with `plain_launch`."""

    extent: Extent
    parameters: tuple[Parameter, ...]

    @property
    def block(self) -> Extent:
        return self.extent

    @cached_property
    def kernel(self) -> PlainKernel:
        usual: dict[str, Any] = vars(super().kernel) | {"constants": Params(self.constants)}
        return PlainKernel(**usual, block=self.extent, parameters=self.parameters)


def plain_launch(
    source: Path,
    function: str,
    macros: Mapping[str, Value],
    block: Extent,
    grid: Extent,
    arguments: Sequence[tuple[Parameter, Argument]],
    dynamic_lds: int,
) -> PlainLaunch:
    """Returns the launch. An argument's value is a tensor's name, 0 for a null pointer, or a number."""
    fields: dict[str, Argument] = {}
    for index, (parameter, value) in enumerate(arguments):
        forms = _forms(value) if parameter.kind in ("whole", "real") else (value,)
        fields |= {f"{field_prefix(index)}{number}": form for number, form in enumerate(forms)}
    return PlainLaunch(
        *(source, function, macros, prod(block), grid, fields, dynamic_lds),
        toolchain=TOOLCHAIN,
        extent=block,
        parameters=tuple(parameter for parameter, _ in arguments),
    )


def field_prefix(index: int) -> str:
    """Returns how the names of an argument's packed fields start."""
    return f"cktune_{index}_"


def _forms(number: Argument) -> tuple[int, float, int]:
    """Returns a number as `cktune::Real::as` takes it: whole, as a double, and as a float's bits."""
    wide = float(number)
    fp32_bits = ctypes.c_uint32.from_buffer(ctypes.c_float(wide)).value
    return number if isinstance(number, int) else 0, wide, fp32_bits
