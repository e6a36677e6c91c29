"""Caches bound launches by the signature of a call: its keywords, tensor shapes and options.

The first call with a signature finds and binds a plan. Later ones only set addresses and launch.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from cktune.core.errors import InputError
from cktune.core.plan import Launch
from cktune.devices.frameworks import framework_of
from cktune.dispatch.buffers import WORKSPACE, offsets, total_bytes
from cktune.dispatch.session import Session

Run = Callable[[list[int]], None]
"""Launches a bound plan. It takes one address for each keyword of the call, in keyword order."""

# More than the distinct token counts that a server sees. A full cache is cleared.
_MAX_SIGNATURES = 1 << 16

_KEY_FUNCTIONS: dict[type, Callable[[Any], tuple[int, Hashable]]] = {}


class CallCache(threading.local):
    """The `Run` of each call signature. It is per thread, since a run writes into its launch arguments."""

    def __init__(self) -> None:
        self.runs: dict[Hashable, Run] = {}

    def call(
        self, name: Any, keywords: Mapping[str, Any], bind: Callable[[Any, Mapping[str, Any]], Run]
    ) -> None:
        """Launches the cached run for these keywords. For a new signature, `bind` makes the run first."""
        addresses, signature = [], [name, *keywords]
        for value in keywords.values():
            address, value_key = (_KEY_FUNCTIONS.get(type(value)) or _add_key_function(value))(value)
            addresses.append(address)
            signature.append(value_key)
        key = tuple(signature)
        run = self.runs.get(key)
        if run is None:
            if len(self.runs) >= _MAX_SIGNATURES:
                self.runs.clear()
            run = self.runs[key] = bind(name, keywords)
        run(addresses)


def bind_launches(
    session: Session,
    launches: Sequence[Launch],
    names: Sequence[str],
    alignments: Mapping[str, int],
    fixed: Mapping[str, int],
    check: Callable[[list[int]], None] | None = None,
    workspaces: Mapping[str, int] | None = None,
) -> Run:
    """Returns a function that checks alignment, writes addresses into `launches` and queues them.

    `names` names the addresses that the function takes, in order. `fixed` has those that never change.
    `check` is given the addresses before anything is launched. `workspaces` are the sizes of the parts of
    `WORKSPACE`. If that is in neither `names` nor `fixed`, each call allocates it.
    """
    parts = offsets(workspaces or {})
    if WORKSPACE in fixed:
        fixed, parts = {**fixed, **{name: fixed[WORKSPACE] + start for name, start in parts.items()}}, {}
    allocates = bool(parts) and WORKSPACE not in names
    names = [*names, WORKSPACE] if allocates else names
    known = defaultdict(int, fixed)
    calls = [session.kernels.bind(launch, known) for launch in launches]
    variables = [
        (session.device.words(call.arguments), slot, value)
        for launch, call in zip(launches, calls, strict=True)
        for slot, value in enumerate(launch.arguments.values())
        if isinstance(value, str) and value not in fixed
    ]
    fields = [(words, slot, names.index(name)) for words, slot, name in variables if name not in parts]
    part_fields = [(words, slot, parts[name]) for words, slot, name in variables if name in parts]
    workspace_index = names.index(WORKSPACE) if parts else 0
    alignment_checks = [(index, alignments[name]) for index, name in enumerate(names) if name in alignments]
    launch_calls = session.launch
    workspace = 0

    def run(addresses: list[int]) -> None:
        nonlocal workspace
        for index, step in alignment_checks:
            if addresses[index] % step:
                raise misaligned(names[index], addresses[index], step)
        if check:
            check(addresses)
        for words, slot, index in fields:
            words[slot] = addresses[index]
        # A caching allocator mostly gives the same address again.
        if part_fields and addresses[workspace_index] != workspace:
            workspace = addresses[workspace_index]
            for words, slot, start in part_fields:
                words[slot] = workspace + start
        launch_calls(calls)

    size = total_bytes(workspaces or {})

    def run_with_workspace(addresses: list[int]) -> None:
        # One for each call, so that calls on different streams never share it.
        tensor, address = session.allocate_workspace(size)
        run([*addresses, address])
        del tensor

    return run_with_workspace if allocates else run


def require_aligned(addresses: Mapping[str, int], alignments: Mapping[str, int]) -> None:
    for name, address in addresses.items():
        if address % (step := alignments.get(name, 1)):
            raise misaligned(name, address, step)


def misaligned(name: str, address: int, step: int) -> InputError:
    """Returns the error for a tensor whose address is not a multiple of `step`."""
    return InputError(
        f"{name} must be aligned to {step} bytes, and starts {address % step} past that. "
        "Slice it at another element, or pass a copy."
    )


def _add_key_function(value: object) -> Callable[[Any], tuple[int, Hashable]]:
    """Finds and caches the function that gives the address and cache key of values of this type."""
    kind, framework = type(value), framework_of(value)
    _KEY_FUNCTIONS[kind] = framework.address_and_key if framework else _option_key
    return _KEY_FUNCTIONS[kind]


def _option_key(value: object) -> tuple[int, Hashable]:
    return 0, str(value)
