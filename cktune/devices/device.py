"""The interface that hip, cuda and cpu share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from cktune.core.errors import DeviceError
from cktune.core.records import DeviceId
from cktune.core.target import Target

Grid = tuple[int, int, int]


class NoRuntimeError(DeviceError):
    """The vendor's runtime is not installed at all, as opposed to installed and finding no GPU."""


class LaunchError(DeviceError):
    """The device refused a call, and is still usable."""


class StrayAccess(DeviceError):
    """A kernel was stopped before an access outside its regions. The device is still usable."""

    def __init__(self, address: int, is_write: bool) -> None:
        super().__init__(address, is_write)
        self.address = address
        self.is_write = is_write


class DeviceFault(DeviceError):
    """A kernel faulted. This process can no longer trust any result from the device."""


@dataclass(frozen=True)
class DeviceInfo:
    """The identity, limits and state of an open device."""

    identity: DeviceId
    target: Target
    driver: str
    runtime: str
    timers: tuple[str, ...]
    """The timers that the device supports, the default first."""
    free_bytes: int
    name: str
    """The name as `--device` takes it, such as `hip:0`."""
    count: int = 1
    """How many devices of this kind are visible."""
    bus_id: str = ""
    """The card's PCI address, which its partitions share. It is not part of a result's identity."""
    busy: bool = False
    """True if something else was running on the device when it was opened."""
    library: str = ""
    """The runtime's file, where a machine may have several."""
    is_partition: bool = False
    """True if the card is split into several devices, which share its last-level cache and memory."""


@dataclass(frozen=True, slots=True)
class Call:
    """A launch with its arguments packed, ready to be issued any number of times."""

    function: Any
    grid: Grid
    threads: int
    dynamic_lds: int
    arguments: Any
    block: Grid | None = None
    """How the threads lie along the axes, if not all along the first."""


Queued = Call | Callable[[], None]
"""A launch, or a function that queues work of its own on the device's stream."""


class Region(NamedTuple):
    """Memory that a kernel may access: rows that lie `stride_bytes` apart."""

    start: int
    bytes: int
    row_bytes: int
    stride_bytes: int
    writable: bool


class Device(ABC):
    """An open device, which allocates memory, loads code objects and launches kernels."""

    description: DeviceInfo

    @abstractmethod
    def allocate(self, size: int) -> int:
        """Allocates `size` bytes and returns their address, which is aligned to 256."""

    @abstractmethod
    def free(self, address: int) -> None: ...

    @abstractmethod
    def upload(self, address: int, data: bytes) -> None:
        """Copies to the device, after all earlier launches have ended."""

    @abstractmethod
    def download(self, address: int, size: int) -> bytes:
        """Copies from the device, after all earlier launches have ended."""

    @abstractmethod
    def load(self, image: bytes) -> Any:
        """Loads a code object and returns a module handle."""

    @abstractmethod
    def function(self, module: Any, symbol: str, dynamic_lds: int) -> Any: ...

    @abstractmethod
    def pack(self, arguments: bytes) -> Any:
        """Converts a kernel's argument struct to the form that `Call.arguments` takes."""

    @abstractmethod
    def words(self, packed: Any) -> Any:
        """Returns the 8-byte fields of a result of `pack`. Assigning to one changes later launches."""

    @abstractmethod
    def launch(
        self, calls: Sequence[Queued], *, reverse: bool = False, regions: Sequence[Region] = ()
    ) -> None:
        """Queues `calls` in order.

        Only the cpu device heeds the keywords. With `reverse` it runs blocks, waves and lanes backwards.
        With `regions` it raises StrayAccess at the first access to any other memory.
        """

    @abstractmethod
    def synchronize(self) -> None: ...
