"""What an implementation asks the device to do for one problem and config."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from cktune.core.params import Params, Value

Argument = str | int | float
"""A kernel argument. A string names a tensor, workspace or layout buffer, whose address is passed."""

_C_TYPES = {str: "void*", int: "long long", bool: "long long", float: "double"}


@dataclass(frozen=True)
class Kernel:
    """One instantiation of a kernel template: the unit that is compiled and cached."""

    source: Path
    function: str
    constants: Params
    threads: int
    min_blocks: int
    fields: tuple[tuple[str, str], ...]
    """The name and C type of each argument, in the order that they are packed."""
    toolchain: str

    @cached_property
    def symbol(self) -> str:
        """Returns the entry point's name: the function plus a hash. It is the same on every target."""
        recipe = repr((sorted(self.constants.items()), self.threads, self.min_blocks, self.fields))
        return f"{self.function}_{hashlib.sha256(recipe.encode()).hexdigest()[:12]}"


@dataclass(frozen=True)
class Launch:
    """A call of `template <class C> void function(const Arguments&)` in the file `source`."""

    source: Path
    function: str
    constants: Mapping[str, Value]
    """The members of `C` other than `threads`. A string is a C++ type; anything else is a constexpr."""
    threads: int
    grid: tuple[int, ...]
    arguments: Mapping[str, Argument]
    """The value of each field of `Arguments`, by name. The fields are pointers, `i64` or `float`."""
    dynamic_lds: int = 0
    min_blocks: int = 1
    """The compiler limits register use so that this many blocks fit on a compute unit."""
    toolchain: str = "tile"

    @property
    def block(self) -> tuple[int, int, int]:
        """Returns the threads along each axis."""
        return self.threads, 1, 1

    @cached_property
    def kernel(self) -> Kernel:
        fields = tuple((name, _C_TYPES[type(value)]) for name, value in self.arguments.items())
        constants = Params(self.constants, threads=self.threads)
        return Kernel(
            self.source, self.function, constants, self.threads, self.min_blocks, fields, self.toolchain
        )


@dataclass(frozen=True)
class PythonCall:
    """A call of `function(tensors, **keywords)` in the worker. It queues its work on the current stream.

    The function returns, by name, the outputs that it made itself rather than write into `tensors`.
    """

    function: Callable[..., Mapping[str, Any]]
    keywords: Mapping[str, object]
    tensors: tuple[str, ...] | None = None
    """The names of the tensors and buffers that it takes, if not all. A buffer comes as bytes."""
    on_cpu: Literal["torch", "numpy"] = "torch"
    """Whose arrays it gets on the cpu device. On a GPU they are always PyTorch's."""


Step = Launch | PythonCall


@dataclass(frozen=True)
class Layout:
    """A rearrangement of weights that is made once, outside the timed region.

    Plans whose layouts have the same name share the buffers.
    """

    name: str
    buffers: Mapping[str, int]
    """The size of each buffer in bytes, by name."""
    launches: tuple[Launch, ...]
    call: PythonCall | None = None

    @property
    def steps(self) -> tuple[Step, ...]:
        return (*self.launches, self.call) if self.call else self.launches


@dataclass(frozen=True)
class Plan:
    """The launches and memory that run an operator for one problem and config."""

    launches: tuple[Launch, ...]
    """The launches that make up one call of the operator, in order."""
    workspaces: Mapping[str, int] = field(default_factory=dict)
    """The size of each scratch buffer in bytes, by name. They hold garbage at the start of every call."""
    layout: Layout | None = None
    details: Params | None = None
    """Values derived from the config; `list` shows them and exports include them."""
    call: PythonCall | None = None
    """Python that runs after the launches, or in their place."""

    @property
    def steps(self) -> tuple[Step, ...]:
        return (*self.launches, self.call) if self.call else self.launches

    @property
    def kernels(self) -> tuple[Kernel, ...]:
        """Returns the distinct kernels that the plan launches, including the layout's."""
        setup = self.layout.launches if self.layout else ()
        return tuple(dict.fromkeys(launch.kernel for launch in (*setup, *self.launches)))


@dataclass(frozen=True, slots=True)
class Usage:
    """The registers, LDS and spills that the compiler reports for one kernel."""

    registers: int
    lds_bytes: int
    spill_bytes: int
    scalar_registers: int = 0


@dataclass(frozen=True)
class CodeObject:
    """Compiled kernels, ready for a device to load."""

    digest: str
    image: bytes = field(repr=False)
    usage: Mapping[str, Usage | None] = field(repr=False)
    """Each kernel's resource usage, by symbol. The values are None for a host build."""


def ceil_div(amount: int, step: int) -> int:
    return -(-amount // step)
