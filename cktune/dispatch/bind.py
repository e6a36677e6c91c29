"""Binds a plan's launches once, so that a call only writes its tensors' addresses and queues them."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from cktune.core.plan import Launch
from cktune.dispatch.session import Session
from cktune.dispatch.workspace import WORKSPACE, offsets, total_bytes

Run = Callable[[list[int]], None]
"""Launches a bound plan. It takes one address for each keyword of the call, in keyword order."""


def bind_launches(
    session: Session,
    launches: Sequence[Launch],
    names: Sequence[str],
    fixed: Mapping[str, int],
    check: Callable[[list[int]], None] | None = None,
    workspaces: Mapping[str, int] | None = None,
) -> Run:
    """Returns a function that writes addresses into `launches` and queues them.

    `names` names the addresses that the function takes, in order. `fixed` has those that never change.
    `check` is given the addresses before anything is launched. `workspaces` are the sizes of the parts of
    `WORKSPACE`. If that is in neither `names` nor `fixed`, each call allocates it.
    """
    parts = offsets(workspaces or {})
    if WORKSPACE in fixed:
        fixed, parts = {**fixed, **{name: fixed[WORKSPACE] + start for name, start in parts.items()}}, {}
    known = defaultdict(int, fixed)
    calls = [session.kernels.bind(launch, known) for launch in launches]
    variables = [
        (session.device.words(call.arguments), slot, value)
        for launch, call in zip(launches, calls, strict=True)
        for slot, value in enumerate(launch.arguments.values())
        if isinstance(value, str) and value not in fixed
    ]
    fields = [(words, slot, names.index(name)) for words, slot, name in variables if name not in parts]
    launch_calls = session.launch

    def run(addresses: list[int]) -> None:
        if check:
            check(addresses)
        for words, slot, index in fields:
            words[slot] = addresses[index]
        launch_calls(calls)

    if not parts:
        return run
    part_fields = [(words, slot, parts[name]) for words, slot, name in variables if name in parts]
    index = names.index(WORKSPACE) if WORKSPACE in names else None
    return _with_workspace(run, session, part_fields, index, total_bytes(workspaces or {}))


def _with_workspace(
    run: Run, session: Session, fields: Sequence[tuple[Any, int, int]], index: int | None, size: int
) -> Run:
    """Returns a run that first points `fields` into a workspace: the address at `index`, or a new one."""
    current = 0

    def run_with_workspace(addresses: list[int]) -> None:
        nonlocal current
        # One for each call, so that calls on different streams never share it.
        _keep_alive, address = session.allocate_workspace(size) if index is None else (None, addresses[index])
        # A caching allocator mostly gives the same address again.
        if address != current:
            current = address
            for words, slot, start in fields:
                words[slot] = address + start
        run(addresses)

    return run_with_workspace
