"""The interface that hip, cuda and cpu share."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from cktune.core.errors import DeviceError
from cktune.core.records import DeviceId
from cktune.core.target import Target

Grid = tuple[int, int, int]


class NoRuntimeError(DeviceError):
    """The vendor's runtime is not installed at all, as opposed to installed and finding no GPU."""


class LaunchError(DeviceError):
    """The device refused a call and is as healthy as before."""


class DeviceFault(DeviceError):
    """A kernel faulted. Nothing more that this process gets from the device can be trusted."""


@dataclass(frozen=True)
class DeviceInfo:
    identity: DeviceId
    target: Target
    driver: str
    runtime: str
    timers: tuple[str, ...]
    """The default comes first."""
    free_bytes: int
    name: str
    """As `--device` takes it."""
    count: int = 1
    """How many devices of this kind are visible."""
    bus_id: str = ""
    """Tells two cards of one host apart. It is no part of a result's identity."""
    busy: bool = False
    """Something else was running on it when it was opened."""


@dataclass(frozen=True, slots=True)
class Call:
    """A launch with its arguments packed, ready to be issued any number of times."""

    function: Any
    grid: Grid
    threads: int
    dynamic_lds: int
    arguments: Any


class Device(ABC):
    description: DeviceInfo

    wave_orders: tuple[bool, ...] = (False,)
    """The values of `reverse` that a check should try."""

    @abstractmethod
    def allocate(self, size: int) -> int:
        """The address of `size` bytes, aligned to 256."""

    @abstractmethod
    def free(self, address: int) -> None: ...

    @abstractmethod
    def upload(self, address: int, data: bytes) -> None:
        """Copies to the device, after all that was launched before."""

    @abstractmethod
    def download(self, address: int, size: int) -> bytes:
        """Copies from the device, after all that was launched before."""

    @abstractmethod
    def load(self, image: bytes) -> Any:
        """A handle on a code object."""

    @abstractmethod
    def function(self, module: Any, symbol: str, dynamic_lds: int) -> Any: ...

    @abstractmethod
    def pack(self, arguments: bytes) -> Any:
        """A kernel's one struct, in the form that `Call.arguments` takes."""

    @abstractmethod
    def words(self, packed: Any) -> Any:
        """The 8-byte fields of what `pack` gave. Assigning to one changes it for later launches."""

    @abstractmethod
    def launch(self, calls: Sequence[Call], *, reverse: bool = False) -> None:
        """Queues `calls` in order. A device that chooses the order of waves turns it round for `reverse`."""

    @abstractmethod
    def synchronize(self) -> None: ...
