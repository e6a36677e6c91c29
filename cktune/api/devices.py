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
        yield (kind if isinstance(first, str) else first.name), first
        for index in range(1, 1 if isinstance(first, str) else first.count):
            yield f"{kind}:{index}", _describe(f"{kind}:{index}")


def _describe(name: str) -> DeviceInfo | str:
    try:
        with DeviceRunner(name) as runner:
            return runner.description
    except CktuneError as error:
        return str(error).removesuffix(USE_CPU_HINT).rstrip()
