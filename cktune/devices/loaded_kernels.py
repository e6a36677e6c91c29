"""Loads code objects on a device, and binds launches to addresses."""

import struct
from collections.abc import Iterable, Mapping
from typing import Any

from cktune.core.plan import CodeObject, Kernel, Launch
from cktune.devices.device import Call, Device, LaunchError

_FORMATS = {"void*": "Q", "long long": "q", "double": "d"}
_MAX_GRID = (2**31 - 1, 65535, 65535)


class LoadedKernels:
    """The kernels that one device has loaded, and the code object that each came from."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._modules: dict[str, Any] = {}
        self._object_of: dict[Kernel, str] = {}
        self._functions: dict[tuple[str, str, int], Any] = {}

    def load(self, kernel: Kernel, code: CodeObject) -> None:
        """Loads `code` if needed, and uses its copy of `kernel` from now on.

        Other objects may hold the same kernel, compiled differently.
        """
        if code.digest not in self._modules:
            self._modules[code.digest] = self._device.load(code.image)
        self._object_of[kernel] = code.digest

    def bind(self, launch: Launch, addresses: Mapping[str, int]) -> Call:
        """Returns the call for `launch`, with each buffer's name replaced by its address."""
        return self.bind_each(launch, [addresses])[0]

    def bind_each(self, launch: Launch, address_sets: Iterable[Mapping[str, int]]) -> list[Call]:
        """Returns one call of `launch` for each set of addresses."""
        kernel = launch.kernel
        x, y, z = (*launch.grid, 1, 1)[:3]
        if not all(0 < extent <= most for extent, most in zip((x, y, z), _MAX_GRID, strict=True)):
            raise LaunchError(f"a grid of {launch.grid} is outside what a GPU can launch")
        digest = self._object_of[kernel]
        key = (digest, kernel.symbol, launch.dynamic_lds)
        if key not in self._functions:
            self._functions[key] = self._device.function(self._modules[digest], *key[1:])
        shape = (self._functions[key], (x, y, z), launch.threads, launch.dynamic_lds)
        pack = struct.Struct("<" + "".join(_FORMATS[c_type] for _, c_type in kernel.fields)).pack
        given = launch.arguments.values()
        try:
            packed = [pack(*[at[v] if isinstance(v, str) else v for v in given]) for at in address_sets]
        except KeyError as error:
            raise LaunchError(f"{launch.function} takes {error}, which is no tensor or workspace") from error
        except struct.error as error:
            raise LaunchError(f"an argument of {launch.function} does not fit in 64 bits") from error
        return [Call(*shape, self._device.pack(arguments), launch.block) for arguments in packed]
