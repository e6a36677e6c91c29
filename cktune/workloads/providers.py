"""Builds each provider's search space, and says why a provider cannot run on a device."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from cktune.build.toolchains import unsupported_toolchain
from cktune.core.errors import InputError, unknown
from cktune.core.params import Problem
from cktune.core.target import Target
from cktune.search.space import Space
from cktune.search.sweep_file import Sweep, load_sweep
from cktune.spec.operator import Implementation


def make_spaces(
    implementations: Sequence[Implementation],
    sweep: str | Path | None,
    params: Mapping[str, Sequence[object]],
) -> list[Space]:
    """Returns a search space for each implementation.

    Each of `params` applies to the providers that have it, and `sweep` to those that it is valid for.
    """
    names = [[parameter.name for parameter in each.parameters] for each in implementations]
    known = dict.fromkeys(name for own in names for name in own)
    for name in params:
        if name not in known:
            raise unknown("parameter", name, known)
    return [
        Space(implementation, own_sweep, {name: params[name] for name in params if name in own})
        for implementation, own_sweep, own in zip(
            implementations, _sweeps(implementations, sweep), names, strict=True
        )
    ]


def unsupported_reason(
    implementation: Implementation, problem: Problem, target: Target, *, emulated: bool
) -> str | None:
    """Returns why `implementation` cannot run `problem` on this device, or None."""
    if reason := implementation.unsupported(problem, target):
        return reason
    kernels = implementation.plan(problem, implementation.baseline(problem, target), target).kernels
    return next(
        filter(None, (unsupported_toolchain(k.toolchain, target, host=emulated) for k in kernels)), None
    )


def _sweeps(implementations: Sequence[Implementation], name: str | Path | None) -> list[Sweep]:
    """Loads the sweep for each implementation, or its default if that fails. Raises if it fails for all."""
    sweeps, errors = [], []
    for implementation in implementations:
        try:
            sweeps.append(load_sweep(implementation, name))
        except InputError as error:
            errors.append(error)
            sweeps.append(load_sweep(implementation))
    if len(errors) == len(implementations):
        raise errors[0]
    return sweeps
