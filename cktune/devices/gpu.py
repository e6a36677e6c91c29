"""Implements `Device` for an AMD or NVIDIA GPU, on top of a `Driver`."""

import ctypes
import time
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from cktune.core.errors import DeviceError
from cktune.core.records import DeviceId
from cktune.devices.device import Call, Device, DeviceInfo, Queued, Region
from cktune.devices.driver import Card, Driver, Handle
from cktune.devices.targets import SUPPORTED_CHIPS, find_target, fit_to_device, is_supported

_BUSY_PERCENT = 10
# Utilisation is an average over as much as a second, so a job that has just ended still shows in it.
_SETTLE_SECONDS = 1.5


class Gpu(Device):
    def __init__(self, driver: Driver, index: int | None, *, check_busy: bool = False) -> None:
        """Opens GPU `index`, or with None the first that is supported: GPU 0 may be an integrated one."""
        if index is None:
            index = next((n for n in range(driver.count) if is_supported(driver.card(n).arch)), 0)
        if index >= driver.count:
            raise DeviceError(f"There is no {driver.kind}:{index}: {driver.count} visible, counted from 0.")
        card = driver.card(index)
        if not is_supported(card.arch):
            raise DeviceError(
                f"{driver.kind}:{index} ({card.name}) is a {card.arch.partition(':')[0]}, "
                f"and cktune supports only {SUPPORTED_CHIPS[driver.kind]}."
            )
        target = fit_to_device(find_target(card.arch), card.compute_units, card.cache_bytes)
        busy = check_busy and _stays_busy(driver, card)
        driver.select(index)
        self.driver = driver
        self.index = index
        self.description = DeviceInfo(
            identity=DeviceId(driver.kind, target.arch, card.compute_units, card.pci_id, card.name),
            target=target,
            driver=card.driver,
            runtime=card.runtime,
            timers=driver.timers,
            free_bytes=driver.free_bytes(),
            name=f"{driver.kind}:{index}",
            count=driver.count,
            bus_id=card.bus_id,
            busy=busy,
            library=card.library,
            is_partition=card.is_partition,
        )
        # Keeps the images alive: a runtime may go on reading one after it has loaded it.
        self._images: list[bytes] = []

    @cached_property
    def stream(self) -> Handle:
        """Created on first use: `tuned.call` needs none, and each one slows the caller's default stream."""
        return self.driver.create_stream()

    def allocate(self, size: int) -> int:
        return self.driver.allocate(max(size, 1))

    def free(self, address: int) -> None:
        self.driver.free(address)

    def upload(self, address: int, data: bytes) -> None:
        self.driver.upload(address, ctypes.cast(ctypes.c_char_p(data), ctypes.c_void_p).value or 0, len(data))

    def download(self, address: int, size: int) -> bytes:
        self.synchronize()
        buffer = ctypes.create_string_buffer(size)
        self.driver.download(ctypes.addressof(buffer), address, size)
        return buffer.raw

    def load(self, image: bytes) -> Any:
        self._images.append(image)
        return self.driver.load(image)

    def function(self, module: Any, symbol: str, dynamic_lds: int) -> Any:
        return self.driver.function(module, symbol, dynamic_lds)

    def pack(self, arguments: bytes) -> Any:
        return self.driver.pack(arguments)

    def words(self, packed: Any) -> Any:
        return self.driver.words(packed)

    def launch(
        self, calls: Sequence[Queued], *, reverse: bool = False, regions: Sequence[Region] = ()
    ) -> None:
        for call in calls:
            if isinstance(call, Call):
                self.driver.launch(call, self.stream)
            else:
                call()

    def synchronize(self) -> None:
        self.driver.synchronize(self.stream)


def _stays_busy(driver: Driver, card: Card) -> bool:
    deadline = time.monotonic() + _SETTLE_SECONDS
    while driver.utilisation(card) > _BUSY_PERCENT:
        if time.monotonic() > deadline:
            return True
        time.sleep(0.02)
    return False
