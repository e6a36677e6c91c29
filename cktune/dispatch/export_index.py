"""Reads an export, and selects its entries by device, operator and provider."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from cktune.build.bundle import Bundle, export_file
from cktune.build.sources import Sources, digest
from cktune.core.best import WRONG_ELSEWHERE, Entry
from cktune.core.errors import InputError, unknown
from cktune.core.params import Config, spell
from cktune.core.records import DeviceId
from cktune.devices.targets import find_target, fit_to_device
from cktune.dispatch.nearest import TunedConfigs
from cktune.dispatch.warn import warn
from cktune.operators.registry import (
    BUILT_IN,
    LAUNCHED,
    find_operator,
    implementation_of,
    is_of_built_in,
    providers_of,
)
from cktune.operators.user_file import is_operator_file
from cktune.spec.operator import Operator
from cktune.store.best import dump_best, read_best


class ExportIndex:
    """An export's entries and bundle, limited to the device and provider given to `load`."""

    def __init__(self, path: Path, device: str | DeviceId | None, provider: str | None) -> None:
        self.path = export_file(path)
        best = read_best(self.path)
        self.digest = digest([dump_best(best), str(device), str(provider)])
        """A hash of the content, the device and the provider. It does not depend on the path."""
        own = {entry.operator for entry in best.entries if not is_of_built_in(entry)}
        self._built_in = [name for name in BUILT_IN if name not in own]
        self.entries: Sequence[Entry] = [
            e for e in best.entries if e.operator not in own or not is_of_built_in(e)
        ]
        if len(self.entries) < len(best.entries):
            warn(
                f"{self.path} has a built-in operator and one of your own under one name, which means yours. "
                "To use both, rename yours or tune them into separate --results."
            )
        self.unsolved = frozenset(best.unsolved)
        self.faults = best.faults
        self.bundle = Bundle.beside(self.path)
        self.sources = Sources()
        """Shared by lookups and sessions, so that the source compared with the export is the one compiled."""
        self._provider = provider
        self._operators: dict[str, Operator] = {}
        self._files: dict[str, str] = {}
        if not self.entries:
            raise InputError(f"{self.path} has no entries. Export again from a folder that holds results.")
        providers = dict.fromkeys(entry.provider for entry in self.entries)
        if provider is not None and provider not in providers:
            raise unknown("or untuned provider", provider, providers)
        self.devices = list(dict.fromkeys(entry.device for entry in self.entries))
        self.device_is_named = device is not None
        if device is not None:
            labels = ", ".join(candidate.label for candidate in self.devices)
            named = (
                [device]
                if isinstance(device, DeviceId)
                else [d for d in self.devices if _matches_name(d, device)]
            )
            if not named:
                raise InputError(f"{self.path} has nothing for the device {device!r}. Choose from: {labels}.")
            self.devices = named

    def __getstate__(self) -> dict[str, Any]:
        # A user's operator is pickled as the text of its file. The others are imported again.
        own = {name: operator for name, operator in self._operators.items() if operator.file_digest}
        return vars(self) | {"_operators": own, "sources": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, sources=Sources())

    def only_device(self, devices: Sequence[DeviceId]) -> DeviceId:
        """Returns the one device in `devices`, or asks the caller to name one if there are several."""
        if len(devices) > 1:
            labels = ", ".join(device.label for device in devices)
            raise InputError(f"{self.path} is for several devices. Load it with device= one of: {labels}.")
        return devices[0]

    def lacks_file_of(self, name: str) -> bool:
        """Returns whether `name` is a user's operator whose file has not been loaded yet."""
        known = name in self._built_in or name in self._operators
        return not known and any(entry.operator == name for entry in self.entries)

    def operator(self, name: str) -> Operator:
        """Returns the operator with this name or file. A user's is known by name once loaded by file."""
        if self.lacks_file_of(name):
            raise InputError(
                f"{name} is not built in. Except to look up a tuned size, name it by its file, "
                f"as in 'path/to/{name}.py'."
            )
        if name not in self._operators:
            operator = self._operators[name] = find_operator(name)
            if is_operator_file(name):
                self._operators[operator.name], self._files[operator.name] = operator, name
        return self._operators[name]

    def portable_name(self, name: str) -> str:
        """Returns a name for an operator that another process understands too: for a user's, its file."""
        return self._files.get(name, name)

    def provider_of(self, operator: Operator, device: DeviceId, *, to_launch: bool) -> str:
        """Returns the provider whose entries a lookup uses; with `to_launch`, one whose kernels we launch."""
        default = operator.implementations[0].provider
        return self._choose_provider(operator.name, device, to_launch=to_launch) or default

    def configs(self, operator: Operator, device: DeviceId, provider: str) -> TunedConfigs:
        """Returns the tuned configs of `operator` on `device`."""
        if operator.name in self._built_in and provider not in providers_of(operator):
            raise InputError(
                f"{provider} is a provider of your own, so only the sizes that were tuned can be looked up, "
                "and cktune does not call it."
            )
        implementation = implementation_of(operator, provider)
        entries = self._entries(operator.name, device, provider)
        target = fit_to_device(find_target(device.arch), device.compute_units, 0)
        return TunedConfigs(operator, implementation, target, entries)

    def lacks_rules_of(self, name: str, device: DeviceId) -> bool:
        """Returns whether a lookup's entries come from a user's file that has not been loaded."""
        if name not in self._built_in:
            return self.lacks_file_of(name)
        provider = self._choose_provider(name, device, to_launch=False)
        return provider is not None and provider not in providers_of(find_operator(name))

    def exact_config(self, name: str, device: DeviceId, given: Mapping[str, object]) -> Config | None:
        """Returns the config of the one entry that was tuned at exactly `given`, or None.

        This is for an operator whose file is not loaded: without its rules, no config can be validated at
        another size.
        """
        matches = [
            entry
            for entry in self._entries(name, device, self._choose_provider(name, device, to_launch=False))
            if set(entry.dimensions) <= set(given)
            and all(
                spell(entry.problem.get(key, "")).lower() == str(value).lower()
                for key, value in given.items()
            )
        ]
        if len(matches) != 1:
            return None
        for warning in matches[0].warnings:
            if warning.startswith(WRONG_ELSEWHERE):
                warn(f"{name}: {warning}")
        return matches[0].config

    def _entries(self, name: str, device: DeviceId, provider: str | None) -> list[Entry]:
        return [e for e in self.entries if (e.operator, e.device, e.provider) == (name, device, provider)]

    def _choose_provider(self, name: str, device: DeviceId, *, to_launch: bool) -> str | None:
        if self._provider:
            return self._provider
        providers = list(
            dict.fromkeys(e.provider for e in self.entries if (e.operator, e.device) == (name, device))
        )
        launched = [provider for provider in providers if provider in LAUNCHED]
        if name in self._built_in and (launched or to_launch):
            providers = launched
        if len(providers) > 1:
            raise InputError(
                f"{self.path} has {name} from several providers. "
                f"Load it with provider= one of: {', '.join(providers)}."
            )
        return next(iter(providers), None)


def _matches_name(device: DeviceId, name: str) -> bool:
    # An architecture alone means the chip, never the cpu device that stands in for it.
    chip = () if device.emulated else (device.arch, device.name.lower())
    return name.strip().lower() in (device.kind, device.label, f"{device.kind}:{device.arch}", *chip)
