"""The interface to the calls in which HIP and CUDA differ. All code above it is shared."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

from cktune.devices.device import Call

Handle = Any


@dataclass(frozen=True)
class Card:
    """The properties that a driver reports for one GPU."""

    name: str
    arch: str
    compute_units: int
    cache_bytes: int
    pci_id: str
    bus_id: str
    driver: str
    runtime: str
    library: str = ""
    is_partition: bool = False


class Driver(ABC):
    """A vendor's GPU API.

    The constructor raises NoRuntimeError or DeviceError. The methods raise LaunchError or DeviceFault.
    """

    kind: str
    timers: tuple[str, ...]
    count: int

    @abstractmethod
    def card(self, index: int) -> Card: ...
    @abstractmethod
    def utilisation(self, card: Card) -> int:
        """Returns the percentage of recent time that the card was busy, or 0 if that cannot be read."""

    @abstractmethod
    def select(self, index: int) -> None: ...
    @abstractmethod
    def free_bytes(self) -> int: ...
    @abstractmethod
    def allocate(self, size: int) -> int: ...
    @abstractmethod
    def free(self, address: int) -> None: ...
    @abstractmethod
    def allocate_mapped(self, size: int) -> tuple[int, int]:
        """Allocates host memory whose changes a running kernel sees. Returns (host, device) addresses."""

    @abstractmethod
    def upload(self, address: int, host: int, size: int) -> None: ...
    @abstractmethod
    def download(self, host: int, address: int, size: int) -> None: ...
    @abstractmethod
    def load(self, image: bytes) -> Handle: ...
    @abstractmethod
    def function(self, module: Handle, symbol: str, dynamic_lds: int) -> Handle: ...
    @abstractmethod
    def pack(self, arguments: bytes) -> Any: ...
    @abstractmethod
    def words(self, packed: Any) -> Any: ...
    @abstractmethod
    def launch(self, call: Call, stream: Handle) -> None: ...
    @abstractmethod
    def create_stream(self) -> Handle:
        """Creates a blocking stream: synchronous copies wait for it, and it waits for them."""

    @abstractmethod
    def synchronize(self, stream: Handle) -> None: ...
    @abstractmethod
    def create_event(self) -> Handle: ...
    @abstractmethod
    def record(self, event: Handle, stream: Handle) -> None: ...
    @abstractmethod
    def elapsed_ms(self, start: Handle, stop: Handle) -> float: ...
    @abstractmethod
    def begin_capture(self, stream: Handle) -> None: ...
    @abstractmethod
    def end_capture(self, stream: Handle) -> Handle:
        """Ends the capture and returns the graph, ready to launch."""

    @abstractmethod
    def launch_graph(self, graph: Handle, stream: Handle) -> None: ...
    @abstractmethod
    def destroy_graph(self, graph: Handle) -> None: ...
