"""Opens the device that `--device` names."""

from collections.abc import Callable

from cktune.core.errors import DeviceError, InputError, unknown
from cktune.devices.cpu import Cpu
from cktune.devices.cuda_driver import CudaDriver
from cktune.devices.device import Device, NoRuntimeError
from cktune.devices.driver import Driver
from cktune.devices.gpu import Gpu
from cktune.devices.hip_driver import HipDriver
from cktune.devices.targets import DEFAULT_ARCH

DRIVERS: dict[str, Callable[[], Driver]] = {"hip": HipDriver, "cuda": CudaDriver}

USE_CPU_HINT = "To go on without a GPU, use `--device cpu`."


def open_device(name: str, *, check_busy: bool = False) -> Device:
    """Opens `auto`, `hip[:N]`, `cuda[:N]` or `cpu[:ARCH]`. A named device never falls back on another."""
    kind, _, detail = name.strip().lower().partition(":")
    if kind == "auto" and not detail:
        return _first_usable(check_busy)
    if kind == "cpu":
        return Cpu(detail or DEFAULT_ARCH)
    if kind not in DRIVERS:
        raise unknown("device", name, ("auto", *DRIVERS, "cpu"))
    if detail and not detail.isdecimal():
        raise InputError(f"Device {name!r} needs a number after the colon, as in {kind}:0.")
    try:
        return Gpu(DRIVERS[kind](), int(detail) if detail else None, check_busy=check_busy)
    except DeviceError as error:
        raise DeviceError(f"{error} {USE_CPU_HINT}") from error


def _first_usable(check_busy: bool) -> Device:
    failures = []
    for open_driver in DRIVERS.values():
        try:
            return Gpu(open_driver(), None, check_busy=check_busy)
        except NoRuntimeError:
            continue
        except DeviceError as error:
            failures.append(error)
    # A user with a runtime or an AMD GPU expects a GPU, so fail rather than fall back on the cpu device.
    if failures:
        raise DeviceError(f"{failures[0]} {USE_CPU_HINT}") from failures[0]
    return Cpu(DEFAULT_ARCH)
