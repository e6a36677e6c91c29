"""Picks a config for a problem, and warns if it is untuned, stale or has recorded warnings."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

from cktune.build.precompiled import load_precompiled
from cktune.build.toolchains import find_toolchain
from cktune.core.best import WRONG_ELSEWHERE, Unsolved
from cktune.core.errors import CktuneError, InputError
from cktune.core.params import Problem
from cktune.core.plan import CodeObject, Kernel, Plan
from cktune.core.records import CPU_CAVEAT, DeviceId
from cktune.dispatch.export_index import ExportIndex
from cktune.dispatch.nearest import Match, TunedConfigs
from cktune.dispatch.warn import warn
from cktune.dispatch.wrong_configs import WrongConfigs
from cktune.spec.fingerprint import Fingerprinter, is_same_revision

# The only toolchain that can list a kernel's sources without running a compiler.
_NATIVE_TOOLCHAIN = "tile"


class Lookup:
    """Finds configs and their bundled code for one operator on one device."""

    def __init__(self, export: ExportIndex, configs: TunedConfigs, device: DeviceId, *, strict: bool) -> None:
        self.configs = configs
        self._bundle = export.bundle
        entries = filter(None, (match.entry for match in configs.matches))
        self._current_entries = [
            entry for entry in entries if is_same_revision(entry.build, configs.implementation)
        ]
        self._path = export.path
        self._unsolved = export.unsolved
        self._device = device
        self._strict = strict
        self._toolchain = cache(
            partial(find_toolchain, target=configs.target, host=device.emulated, sources=export.sources)
        )
        self._source_hash = cache(self._hash_source)
        self._fingerprinter = Fingerprinter(self._toolchain)
        self._shipped = cache(self._read_shipped)
        owner = configs.operator.name, configs.implementation.provider, device
        faults = (fault for fault in export.faults if (fault.operator, fault.provider, fault.device) == owner)
        self.wrong = WrongConfigs(configs, faults, self._source_hash)

    def match(self, problem: Problem, fits: Callable[[Plan], bool] | None = None) -> Match:
        """Returns the nearest usable config whose plan `fits` accepts, or the baseline with a warning."""
        configs = self.configs

        def usable(match: Match) -> bool:
            if not self.wrong.allows(match, problem):
                return False
            bundled = self.uses_bundle(match)
            if fits is None and not bundled:
                return True
            plan = self.plan(problem, match)
            if fits and not fits(plan):
                return False
            return not bundled or all(self.bundled(kernel, match) for kernel in plan.kernels)

        if (
            Unsolved(configs.operator.name, configs.implementation.provider, self._device, problem)
            in self._unsolved
        ):
            raise InputError(
                f"No config passed for {configs.label(problem)} when {self._path} was tuned. "
                "See why with `cktune report --all`, then tune that size and export again."
            )
        match = configs.choose(problem, usable)
        if match and match.entry:
            self._warn_about(match)
            return match
        no_config = f"{self._path} has no config for {configs.label(problem)} on {self._device.label}"
        if match is None and (wrong_at := self.wrong.wrong_at(configs.baseline(problem))):
            raise InputError(
                f"{no_config}, and the baseline gave wrong results for {configs.label(wrong_at)}. "
                "Tune that size, and export again."
            )
        if match is None and self._bundle:
            raise InputError(
                f"{no_config}, nor the baseline's code. Tune that size, and make the bundle again."
            )
        if match is None or self._strict:
            raise InputError(f"{no_config}. Tune that size, and export again.")
        warn(f"{no_config}, so the baseline is used. Tune that size, and export again.")
        return match

    def plan(self, problem: Problem, match: Match) -> Plan:
        return self.configs.implementation.plan(problem, match.config, self.configs.target)

    def uses_bundle(self, match: Match) -> bool:
        """Returns whether the kernels of `match` must come from the bundle, rather than be built."""
        if self._bundle is None:
            return False
        if match.entry:
            return is_same_revision(match.entry.build, self.configs.implementation)
        # If any tuned config has to be built from source, the baseline is too.
        return len(self._current_entries) == len(self.configs.matches)

    def bundled(self, kernel: Kernel, match: Match) -> CodeObject | None:
        """Returns the code object for `kernel`, or None.

        It prefers the one that was timed with this entry, then any that fits in the bundle or the package.
        """
        assert self._bundle
        entries = filter(None, (match.entry, *self._current_entries))
        code = self._bundle.find(kernel, dict.fromkeys(name for entry in entries for name in entry.objects))
        if code is None and kernel.toolchain == _NATIVE_TOOLCHAIN:
            return next((code for code in self._shipped(kernel.source) if kernel.symbol in code.usage), None)
        return code

    def _warn_about(self, match: Match) -> None:
        """Repeats the entry's recorded warnings, and warns if the code has changed since tuning."""
        assert match.entry
        configs = self.configs
        for warning in match.entry.warnings:
            # A caller who gets a cpu entry asked for that device, and needs no warning about it.
            if warning != CPU_CAVEAT and not warning.startswith(WRONG_ELSEWHERE):
                warn(f"{configs.label(match.problem)}: {warning}")
        # Judge this again: the export's own warning knew neither the operator's options nor today's source.
        if wrong_at := self.wrong.wrong_at(match):
            warn(
                f"{configs.label(match.problem)}: {WRONG_ELSEWHERE} for {configs.label(wrong_at)}, "
                "so no other size gets it. See `cktune report --all`."
            )
        if self._bundle and not self.uses_bundle(match):
            warn(
                f"The code of {configs.operator.name} in {self._path.parent} is for another revision of it, "
                "so its configs are built from today's source, unchecked. Check and time them again with "
                f"`cktune run --from {self._path}`, then make the bundle again."
            )
        elif self._source_changed(match):
            warn(
                f"The source of {configs.operator.name} has changed since {self._path} was tuned. "
                f"Check and time it again with `cktune run --from {self._path}`, then export."
            )

    def _source_changed(self, match: Match) -> bool:
        """Returns whether any kernel file of a tuned config is known to have changed since tuning."""
        assert match.entry
        source = self._source_hash(match.problem)
        if source not in (None, match.entry.build.source):
            return True
        if source is None or match.entry.other_source is None:
            return False
        plans = (self.plan(match.problem, each) for each in (match, self.configs.baseline(match.problem)))
        with suppress(CktuneError):
            return self._fingerprinter.other_source(*plans) != match.entry.other_source
        return False

    def _hash_source(self, problem: Problem) -> str | None:
        """Returns the current source hash, as a run would log it, or None if it cannot be found here."""
        plan = self.plan(problem, self.configs.baseline(problem))
        if self._bundle and any(kernel.toolchain != _NATIVE_TOOLCHAIN for kernel in plan.kernels):
            return None
        try:
            return self._fingerprinter.source(self.configs.operator, self.configs.implementation, plan)
        except CktuneError:
            return None

    def _read_shipped(self, source: Path) -> list[CodeObject]:
        return load_precompiled(self._toolchain(_NATIVE_TOOLCHAIN), source)
