"""A user's `inputs` function: the sizes that it takes, and the arrays that it makes."""

import sys
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.random import Generator

from cktune.core.errors import InputError
from cktune.core.params import Problem
from cktune.operators.from_function.keywords import ByKeyword, as_tuple
from cktune.spec.arrays import NAMES, TORCH_FP4X2, dtype_name, is_torch, packed_name, to_numpy
from cktune.spec.setting import Setting
from cktune.spec.tensor import Array

_FLOATS = ("bf16", "fp16", "fp32")
AS_MADE = "auto"
"""The dtype of a problem whose `inputs` has no keyword for it."""


@dataclass(frozen=True)
class Form:
    """How a user's array lies in a dense tensor, so that a transposed one is timed as it was made."""

    shape: tuple[int, ...]
    dtype: str
    order: tuple[int, ...]
    """Its axes, from the longest stride to the shortest."""

    @classmethod
    def of(cls, name: str, array: Any) -> "Form":
        if packed_name(array):
            raise InputError(
                f"{name} is {array.dtype}, with one value in each byte. Pack two into each byte of a uint8 "
                "array, with the even one in the low bits."
            )
        if (dtype := dtype_name(array)) is None:
            raise InputError(f"{name} is {array.dtype}. Make it one of: {', '.join(NAMES)}.")
        if not all(array.shape):
            raise InputError(f"{name} has no elements, with the shape {tuple(array.shape)}.")
        strides = to_numpy(array).strides
        order = sorted(range(array.ndim), key=lambda axis: -strides[axis])
        plain = to_numpy(array).flags.c_contiguous or min(strides) <= 0
        return cls(tuple(array.shape), dtype, tuple(range(array.ndim) if plain else order))

    @property
    def stored_shape(self) -> tuple[int, ...]:
        return tuple(self.shape[axis] for axis in self.order) or (1,)

    def stored(self, array: Any) -> Array:
        """Returns the user's array with its axes in the order that they are stored."""
        return to_numpy(array).transpose(self.order).reshape(self.stored_shape)

    def restored(self, stored: Any) -> Any:
        """Returns a view of either library's stored array, with the user's axes and dtype."""
        if self.dtype == "fp4x2":
            stored = stored.view(getattr(sys.modules["torch"], TORCH_FP4X2))
        if not self.shape:
            return stored.reshape(())
        axes = tuple(self.order.index(axis) for axis in range(len(self.order)))
        return stored.permute(axes) if is_torch(stored) else stored.transpose(axes)


@dataclass(frozen=True)
class Signature:
    """What `inputs` makes for one problem, apart from the arrays' values."""

    forms: Mapping[str, Form]
    constants: Mapping[str, object]
    """What it returns besides arrays, such as numbers."""
    library: Literal["torch", "numpy"]


class Inputs:
    """A user's `inputs` function.

    Its keywords are the dimensions. One whose default is not a whole number is an option, or the `dtype`.
    """

    def __init__(self, function: Callable[..., Mapping[str, Any]]) -> None:
        self._function = ByKeyword("inputs", function)
        self._names, defaults = self._function.names[1:], self._function.defaults
        options = {name: value for name, value in defaults.items() if type(value) is not int}
        self.dimensions = tuple(name for name in self._names if name not in options)
        if not self.dimensions:
            raise InputError("`inputs` must take the generator and then the dimensions: inputs(rng, m, n).")
        dtype = options.pop("dtype") if isinstance(options.get("dtype"), str) else None
        # If the default is one of our names, such as bf16, assume that the function takes the others too.
        others = _FLOATS if dtype in _FLOATS else ()
        self.dtypes = tuple(dict.fromkeys([dtype or AS_MADE, *others]))
        self.options = [
            Setting(n, value) for n, value in options.items() if isinstance(value, bool | float | str)
        ]
        self._keywords = [
            *self.dimensions,
            *(option.name for option in self.options),
            *["dtype"] * bool(dtype),
        ]
        if "dtype" in self.dimensions:
            raise InputError("`inputs` needs a default for its dtype, such as dtype='bf16'.")
        complete = set(self.dimensions) <= set(defaults)
        self.default_sizes = ["x".join(str(defaults[name]) for name in self.dimensions)] if complete else []

    def draw(self, problem: Problem, rng: Generator) -> tuple[Signature, dict[str, Any]]:
        """Returns the signature, and the arrays by name."""
        with ExitStack() as stack:
            if torch := sys.modules.get("torch"):
                # PyTorch's own generator follows the seed too, and the caller's is left as it was.
                stack.enter_context(torch.random.fork_rng(devices=[]))
                torch.default_generator.manual_seed(int(rng.spawn(1)[0].integers(2**63)))
            made = self._function.function(rng, **{name: problem[name] for name in self._keywords})
        if not isinstance(made, Mapping):
            raise InputError(f"`inputs` must return arrays by name, in a dict, not {type(made).__name__}.")
        arrays = {
            name: value for name, value in made.items() if is_torch(value) or isinstance(value, np.ndarray)
        }
        for name, value in made.items():
            items = value.values() if isinstance(value, Mapping) else as_tuple(value)
            if name not in arrays and any(is_torch(item) or isinstance(item, np.ndarray) for item in items):
                raise InputError(f"`inputs` has arrays inside {name!r}. Give each a name of its own.")
        if not arrays:
            raise InputError("`inputs` returned no array of NumPy's or PyTorch's.")
        signature = Signature(
            {name: Form.of(name, array) for name, array in arrays.items()},
            {name: value for name, value in made.items() if name not in arrays},
            "torch" if any(map(is_torch, arrays.values())) else "numpy",
        )
        return signature, arrays
