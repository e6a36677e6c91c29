"""What every call runs. The first with given shapes finds and binds a plan; later ones only set addresses."""

import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from cktune.core.errors import InputError
from cktune.core.plan import Launch
from cktune.devices.frameworks import framework_of
from cktune.dispatch.session import Session

Run = Callable[[list[int]], None]
"""Takes an address for each keyword of the call, in their order."""

# More than the token counts of a server. Beyond that they are found again.
_MOST_SIGNATURES = 1 << 16

_KEY_FUNCTIONS: dict[type, Callable[[Any], tuple[int, Hashable]]] = {}


class CallCache(threading.local):
    """Each thread has its own runs, since a run writes into its launches' arguments."""

    def __init__(self) -> None:
        self.runs: dict[Hashable, Run] = {}

    def call(
        self, name: Any, keywords: Mapping[str, Any], bind: Callable[[Any, Mapping[str, Any]], Run]
    ) -> None:
        addresses, signature = [], [name, *keywords]
        for value in keywords.values():
            address, look = (_KEY_FUNCTIONS.get(type(value)) or _learn(value))(value)
            addresses.append(address)
            signature.append(look)
        key = tuple(signature)
        run = self.runs.get(key)
        if run is None:
            if len(self.runs) >= _MOST_SIGNATURES:
                self.runs.clear()
            run = self.runs[key] = bind(name, keywords)
        run(addresses)


def bind_launches(
    session: Session,
    launches: Sequence[Launch],
    names: Sequence[str],
    alignments: Mapping[str, int],
    fixed: Mapping[str, int],
) -> Run:
    """`names` says what the addresses of a run are; `fixed` has those that never change."""
    known = defaultdict(int, fixed)
    calls = [session.kernels.bind(launch, known) for launch in launches]
    fields = [
        (session.device.words(call.arguments), slot, names.index(value))
        for launch, call in zip(launches, calls, strict=True)
        for slot, value in enumerate(launch.arguments.values())
        if isinstance(value, str) and value not in fixed
    ]
    steps = [(index, alignments[name]) for index, name in enumerate(names) if name in alignments]
    issue = session.issue

    def run(addresses: list[int]) -> None:
        for index, step in steps:
            if addresses[index] % step:
                raise misaligned(names[index], addresses[index], step)
        for words, slot, index in fields:
            words[slot] = addresses[index]
        issue(calls)

    return run


def misaligned(name: str, address: int, step: int) -> InputError:
    return InputError(
        f"{name} must be aligned to {step} bytes, and starts {address % step} past that. "
        "Slice it at another element, or pass a copy."
    )


def _learn(value: object) -> Callable[[Any], tuple[int, Hashable]]:
    kind, framework = type(value), framework_of(value)
    _KEY_FUNCTIONS[kind] = framework.address_and_key if framework else _option_key
    return _KEY_FUNCTIONS[kind]


def _option_key(value: object) -> tuple[int, Hashable]:
    return 0, str(value)
