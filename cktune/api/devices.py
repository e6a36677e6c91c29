"""The devices that this machine offers."""

from collections.abc import Iterator

from cktune.core.errors import CktuneError
from cktune.devices.device import Description
from cktune.devices.discovery import DRIVERS, WAY_ROUND
from cktune.workers.runner import Station


def survey() -> Iterator[tuple[str, Description | str]]:
    """Each device by name, with its description or the reason why it cannot be used."""
    for kind in (*DRIVERS, "cpu"):
        first = _describe(kind)
        yield (kind if isinstance(first, str) else first.name), first
        for index in range(1, 1 if isinstance(first, str) else first.count):
            yield f"{kind}:{index}", _describe(f"{kind}:{index}")


def _describe(name: str) -> Description | str:
    try:
        with Station(name) as station:
            return station.description
    except CktuneError as error:
        return str(error).removesuffix(WAY_ROUND).rstrip()
