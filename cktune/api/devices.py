"""The devices that this machine offers."""

from collections.abc import Iterator

from cktune.core.errors import CktuneError
from cktune.devices.device import DeviceInfo
from cktune.devices.discovery import DRIVERS, USE_CPU_HINT
from cktune.workers.runner import DeviceRunner


def survey() -> Iterator[tuple[str, DeviceInfo | str]]:
    """Yields each device's name, with its description or the reason why it cannot be used."""
    for kind in (*DRIVERS, "cpu"):
        first = _describe(kind)
        if isinstance(first, str):
            yield kind, first
            continue
        for name in [first.name] if first.count == 1 else (f"{kind}:{n}" for n in range(first.count)):
            yield name, first if name == first.name else _describe(name)


def _describe(name: str) -> DeviceInfo | str:
    try:
        with DeviceRunner(name) as runner:
            return runner.description
    except CktuneError as error:
        return str(error).removesuffix(USE_CPU_HINT).rstrip()
