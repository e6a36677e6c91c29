"""The state behind `cktune.load`: an export, the devices opened for it, and its lookups."""

import sys
import threading
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn, Self

from cktune.build.sources import digest
from cktune.core.errors import InputError
from cktune.core.records import DeviceId
from cktune.dispatch.bind import Run, bind_launches
from cktune.dispatch.call_cache import require_aligned
from cktune.dispatch.export_index import ExportIndex
from cktune.dispatch.lookup import Lookup
from cktune.dispatch.session import Session
from cktune.dispatch.tensors.arguments import Arguments, read_arguments
from cktune.dispatch.tensors.infer_problem import has_no_rows, read_tensors
from cktune.dispatch.tensors.overlap import overlap_check
from cktune.dispatch.warn import warn
from cktune.operators.from_kernel.operator import KernelOperator
from cktune.spec.operator import Operator
from cktune.spec.python import PythonImplementation

LOADED: dict[str, "LoadedExport"] = {}
"""The latest load of each export, by its key. A PyTorch graph holds only the key."""


class LoadedExport:
    """An export in this process. A deep copy returns the same object, and a pickle holds no open device."""

    def __init__(self, export: ExportIndex, strict: bool) -> None:
        self.export = export
        self.key = digest([export.digest, str(strict)])
        self.lock = threading.RLock()
        self.traced: dict[str, Any] = {}
        """What runs each call of the PyTorch operator, by the call's description."""
        self._strict = strict
        self._lookups: dict[tuple[Operator, DeviceId, str], Lookup] = {}
        self._sessions: dict[tuple[str, str], Session] = {}
        LOADED[self.key] = self
        if "torch.library" in sys.modules:
            # A saved program can be read only once the operator is defined.
            import_module("cktune.dispatch.pytorch.ops")

    def __reduce__(self) -> tuple[object, ...]:
        return LoadedExport, (self.export, self._strict)

    def __deepcopy__(self, _memo: object) -> Self:
        return self

    def bind(self, name: str | Path, keywords: Mapping[str, Any]) -> Run:
        """Returns the run for a call that has all of an operator's tensors."""
        with self.lock:
            operator = self.export.operator(str(name))
            arguments = read_arguments(operator, keywords)
            session, lookup = self.open(operator, arguments)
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
            require_aligned(keywords, {name: tensor.alignment for name, tensor in inferred.tensors.items()})
            check = overlap_check(list(keywords), arguments.views, inferred.tensors, {})
            with session.current():
                session.load(plan, match, lookup)
                return bind_launches(session, launches, list(keywords), {}, check, scratch)

    def open(self, operator: Operator, arguments: Arguments) -> tuple[Session, Lookup]:
        """Returns the session for the tensors' device, and the lookup of the configs to use on it."""
        export, name = self.export, arguments.device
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
        return session, self.lookup(operator, device, to_launch=True)

    def _raise_wrong_device(self, arguments: Arguments) -> NoReturn:
        labels = ", ".join(device.label for device in self.export.devices)
        raise InputError(
            f"{next(iter(arguments.views))} is on {arguments.device}, and these configs are for {labels}. "
            "Move the tensors there, or tune for their device."
        )

    def lookup(self, operator: Operator, device: DeviceId, *, to_launch: bool) -> Lookup:
        if to_launch and isinstance(operator, KernelOperator):
            raise InputError(
                f"{operator.name} is a HIP kernel of your own, which cktune does not launch for you. "
                "Compile it with the macros that `config` returns."
            )
        key = operator, device, self.export.provider_of(operator, device, to_launch=to_launch)
        if key not in self._lookups:
            self._lookups[key] = Lookup(self.export, self.export.configs(*key), device, strict=self._strict)
        if to_launch and isinstance(self._lookups[key].configs.implementation, PythonImplementation):
            raise InputError(
                f"The {key[2]} provider of {operator.name} is Python, which cktune does not call for you. "
                "Give it the keywords that `config` returns."
            )
        return self._lookups[key]
