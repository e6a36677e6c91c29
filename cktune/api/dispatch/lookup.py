"""Picks a config, and tells the caller whatever is doubtful about it."""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

from cktune.api.dispatch.export import Export
from cktune.api.dispatch.family import Family, Pick, warn
from cktune.build.precompiled import load_precompiled
from cktune.build.toolchains import find_toolchain
from cktune.model.best import Unsolved
from cktune.model.errors import CktuneError, InputError
from cktune.model.params import Problem
from cktune.model.plan import CodeObject, Kernel, Plan
from cktune.model.records import DeviceId
from cktune.operators.identity import plan_identity, source_identity
from cktune.reporting.labels import CPU_CAVEAT

# The others run a compiler even to tell what their sources are.
_SELF_CONTAINED = "tile"


class Lookup:
    """For one operator on one device."""

    def __init__(self, export: Export, family: Family, device: DeviceId, *, strict: bool) -> None:
        self.family = family
        self.bundle = export.bundle
        self._path = export.path
        self._unsolved = export.unsolved
        self._device = device
        self._strict = strict
        self._toolchain = cache(partial(find_toolchain, target=family.target, host=device.emulated))
        self._source = cache(self._read_source)
        self._identity = cache(source_identity)
        self._shipped = cache(self._read_shipped)

    def pick(self, problem: Problem, fits: Callable[[Plan], bool] | None = None) -> Pick:
        """Among those whose plans `fits` accepts."""
        family = self.family

        def usable(pick: Pick) -> bool:
            if fits is None and self.bundle is None:
                return True
            plan = self.plan(problem, pick)
            if fits and not fits(plan):
                return False
            return self.bundle is None or all(self.bundled(kernel, pick) for kernel in plan.kernels)

        if (
            Unsolved(family.operator.name, family.implementation.provider, self._device, problem)
            in self._unsolved
        ):
            raise InputError(
                f"No config passed for {family.label(problem)} when {self._path} was tuned. "
                "See why with `cktune report --all`, then tune that size and export again."
            )
        pick = family.choose(problem, usable)
        if pick and pick.entry:
            self._report_doubts(pick)
            return pick
        lack = f"{self._path} has no config for {family.label(problem)} on {self._device.label}"
        if pick is None and self.bundle:
            raise InputError(f"{lack}, nor the baseline's code. Tune that size, and make the bundle again.")
        if pick is None or self._strict:
            raise InputError(f"{lack}. Tune that size, and export again.")
        warn(f"{lack}, so the baseline is used. Tune that size, and export again.")
        return pick

    def plan(self, problem: Problem, pick: Pick) -> Plan:
        return self.family.implementation.plan(problem, pick.config, self.family.target)

    def bundled(self, kernel: Kernel, pick: Pick) -> CodeObject | None:
        """The object that was timed with this entry, else any in the bundle or the package that will do."""
        assert self.bundle
        entries = (other.entry for other in (pick, *self.family.picks) if other.entry)
        code = self.bundle.find(kernel, dict.fromkeys(name for entry in entries for name in entry.objects))
        if code is None and kernel.toolchain == _SELF_CONTAINED:
            return next((code for code in self._shipped(kernel.source) if kernel.symbol in code.usage), None)
        return code

    def _report_doubts(self, pick: Pick) -> None:
        assert pick.entry
        family = self.family
        for warning in pick.entry.warnings:
            # Whoever gets this entry asked for the cpu device.
            if warning != CPU_CAVEAT:
                warn(f"{family.label(pick.problem)}: {warning}")
        if self._source(pick.problem) not in (None, pick.entry.build.source):
            warn(
                f"The source of {family.operator.name} has changed since {self._path} was tuned. "
                f"Check and time it again with `cktune run --from {self._path}`, then export."
            )

    def _read_source(self, problem: Problem) -> str | None:
        """Today's hash, as a run would log it; None if this machine cannot tell."""
        operator, implementation, target = (
            self.family.operator,
            self.family.implementation,
            self.family.target,
        )
        plan = implementation.plan(problem, implementation.baseline(problem, target), target)
        if self.bundle and any(kernel.toolchain != _SELF_CONTAINED for kernel in plan.kernels):
            return None
        try:
            return plan_identity(
                plan, lambda name, file: self._identity(operator, implementation, self._toolchain(name), file)
            )
        except CktuneError:
            return None

    def _read_shipped(self, source: Path) -> list[CodeObject]:
        return load_precompiled(self._toolchain(_SELF_CONTAINED), source)
