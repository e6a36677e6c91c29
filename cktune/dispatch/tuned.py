"""Defines `cktune.load` and the object that it returns."""

import re
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NoReturn

from cktune.core.errors import InputError
from cktune.core.params import Config
from cktune.core.records import DeviceId
from cktune.core.size_syntax import whole_number
from cktune.dispatch.arguments import Arguments, read_arguments
from cktune.dispatch.buffers import Buffer, total_bytes
from cktune.dispatch.call_cache import CallCache, Run, bind_launches
from cktune.dispatch.export_index import ExportIndex
from cktune.dispatch.infer_problem import has_no_rows, read_tensors
from cktune.dispatch.lookup import Lookup
from cktune.dispatch.nearest import warn
from cktune.dispatch.overlap import overlap_check
from cktune.dispatch.prepared import Prepared
from cktune.dispatch.session import Session
from cktune.operators.from_kernel.operator import KernelOperator
from cktune.spec.operator import Operator
from cktune.spec.problem import make_problem
from cktune.spec.python import PythonImplementation


def load(
    path: str | Path, *, device: str | None = None, provider: str | None = None, strict: bool = False
) -> "Tuned":
    """Reads an export, or a bundle's folder.

    `device` and `provider` choose where the file has several. With `strict`, a problem that no tuned
    config can serve is an error; otherwise it gets the baseline and a warning.
    """
    return Tuned(ExportIndex(Path(path), _resolve_device(device), provider), strict)


class Tuned:
    """A loaded export. Its methods take a built-in operator's name, or the path of a user's Python file."""

    def __init__(self, export: ExportIndex, strict: bool) -> None:
        self._export = export
        self._strict = strict
        self._lock = threading.RLock()
        self._call_cache = CallCache()
        self._lookups: dict[tuple[Operator, DeviceId, str], Lookup] = {}
        self._sessions: dict[tuple[str, str], Session] = {}

    def config(self, operator: str | Path, /, **problem: object) -> Config:
        """Returns the config for a problem, given as its dimensions, `dtype` and options."""
        export, name = self._export, str(operator)
        device = export.only_device(export.devices)
        if export.lacks_rules_of(name, device) and (config := export.exact_config(name, device, problem)):
            return config
        with self._lock:
            lookup = self._lookup(export.operator(name), device, to_launch=False)
            configs = lookup.configs
            dimensions = configs.operator.dimensions
            if missing := [name for name in dimensions if name not in problem]:
                raise InputError(
                    f"{configs.operator.name} needs {', '.join(missing)}. Give each as a keyword."
                )
            options = {name: value for name, value in problem.items() if name not in (*dimensions, "dtype")}
            complete = make_problem(configs.operator, problem, problem.get("dtype"), options)
            configs.require_stated(problem)
            return lookup.match(complete).config

    def call(self, operator: str | Path, /, **tensors: Any) -> None:
        """Queues the tuned kernel on the tensors' current stream. Further keywords are options."""
        self._call_cache.call(operator, tensors, self._bind)

    def prepare(self, operator: str | Path, /, **weights: Any) -> Prepared:
        """Fixes the weights and options for many calls, of at most `max_tokens` tokens each."""
        with self._lock:
            found = self._export.operator(str(operator))
            limit = f"max_{found.dimensions[0]}"
            if limit not in weights:
                raise InputError(f"prepare needs {limit}=, the most that any call will have.")
            max_rows = whole_number(limit, weights.pop(limit))
            arguments = read_arguments(found, weights)
            session, lookup = self._open(found, arguments)
            if session.capturing():
                raise InputError("prepare allocates, and a graph is being captured. Prepare before that.")
            with session.current():
                tensors = {name: weights[name] for name in arguments.views}
                return Prepared(lookup, session, self._lock, arguments, tensors, max_rows)

    def _bind(self, name: str | Path, keywords: Mapping[str, Any]) -> Run:
        with self._lock:
            operator = self._export.operator(str(name))
            arguments = read_arguments(operator, keywords)
            session, lookup = self._open(operator, arguments)
            if has_no_rows(operator, lookup.configs.target, arguments.views):
                return lambda addresses: None
            tuned = [match.problem for match in lookup.configs.matches]
            inferred = read_tensors(
                operator, lookup.configs.target, arguments.views, arguments.given, tuned=tuned
            )
            lookup.configs.require_stated(inferred.stated)
            # If any tuned config reads the weights as they are, skip those that must rearrange them.
            allowed = (m for m in lookup.configs.matches if lookup.wrong.allows(m, inferred.problem))
            plain = any(match.entry and not match.entry.layout for match in allowed)
            match = lookup.match(inferred.problem, lambda plan: not (plain and plan.layout))
            plan = lookup.plan(inferred.problem, match)
            launches, scratch = plan.launches, plan.workspaces
            if plan.layout:
                warn(f"{operator.name} lays out its weights on every call. Call what `prepare` returns.")
                launches, scratch = (*plan.layout.launches, *launches), {**scratch, **plan.layout.buffers}
            alignments = {name: tensor.alignment for name, tensor in inferred.tensors.items()}
            check = overlap_check(list(keywords), arguments.views, inferred.tensors, {})
            with session.current():
                session.load(plan, match, lookup)
                run = bind_launches(session, launches, [*keywords, *scratch], alignments, {}, check)

        def run_with_scratch(addresses: list[int]) -> None:
            if session.capturing():
                raise InputError(f"{operator.name} needs a workspace. Under graph capture, use `prepare`.")
            # Allocate for each call, so that calls on different streams never share a workspace.
            buffer = Buffer(arguments.framework, arguments.device, total_bytes(scratch))
            run([*addresses, *buffer.divide(scratch).values()])

        return run_with_scratch if scratch else run

    def _open(self, operator: Operator, arguments: Arguments) -> tuple[Session, Lookup]:
        """Returns the session for the tensors' device, and the lookup of the configs to use on it."""
        export, name = self._export, arguments.device
        if name == "cpu":
            # Host tensors with a GPU-only export are a mistake, which emulating the GPU would hide.
            emulated = [device for device in export.devices if device.emulated]
            name = f"cpu:{export.only_device(emulated or self._raise_wrong_device(arguments)).arch}"
        key = (name, arguments.framework.name)
        if key not in self._sessions:
            self._sessions[key] = Session(name, arguments.framework, export.sources)
        session = self._sessions[key]
        device = session.identity
        if export.device_is_named and device not in export.devices:
            # The configs of a device named in `load` may run on another card of the same architecture.
            same_arch = [d for d in export.devices if (d.kind, d.arch) == (device.kind, device.arch)]
            device = export.only_device(same_arch or self._raise_wrong_device(arguments))
        return session, self._lookup(operator, device, to_launch=True)

    def _raise_wrong_device(self, arguments: Arguments) -> NoReturn:
        labels = ", ".join(device.label for device in self._export.devices)
        raise InputError(
            f"{next(iter(arguments.views))} is on {arguments.device}, and these configs are for {labels}. "
            "Move the tensors there, or tune for their device."
        )

    def _lookup(self, operator: Operator, device: DeviceId, *, to_launch: bool) -> Lookup:
        if to_launch and isinstance(operator, KernelOperator):
            raise InputError(
                f"{operator.name} is a HIP kernel of your own, which cktune does not launch for you. "
                "Compile it with the macros that `config` returns."
            )
        key = operator, device, self._export.provider_of(operator, device, to_launch=to_launch)
        if key not in self._lookups:
            self._lookups[key] = Lookup(self._export, self._export.configs(*key), device, strict=self._strict)
        if to_launch and isinstance(self._lookups[key].configs.implementation, PythonImplementation):
            raise InputError(
                f"The {key[2]} provider of {operator.name} is Python, which cktune does not call for you. "
                "Give it the keywords that `config` returns."
            )
        return self._lookups[key]


def _resolve_device(device: str | None) -> str | DeviceId | None:
    """Returns the identity of the card that a name such as `hip:1` refers to. Other names are unchanged."""
    if device is None or not re.fullmatch(r"\w+:\d+", str(device)):
        return device and str(device)
    # Ask in a separate process, so that the caller's current device does not change.
    from cktune.workers.runner import DeviceRunner

    with DeviceRunner(str(device)) as runner:
        return runner.description.identity
