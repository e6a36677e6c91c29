"""Builds each provider's search space, and says why a provider cannot run on a device."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from cktune.build.ck_headers import find_ck_headers
from cktune.build.toolchains import unsupported_toolchain
from cktune.core.errors import CktuneError, InputError, known_name
from cktune.core.params import Problem
from cktune.core.target import Target
from cktune.search.space import Space
from cktune.search.sweep_file import Sweep, load_sweep
from cktune.spec.operator import Implementation, Operator
from cktune.spec.python import PythonImplementation, unmet_requirement


def make_spaces(
    operator: Operator,
    implementations: Sequence[Implementation],
    sweep: str | Path | None,
    params: Mapping[str, Sequence[object]],
) -> list[Space]:
    """Returns a search space for each implementation.

    Each of `params` applies to the providers that have it, and `sweep` to those that it is valid for.
    """
    known = dict.fromkeys(parameter.name for each in implementations for parameter in each.parameters)
    listed: dict[str, list[object]] = {}
    for name, values in params.items():
        listed.setdefault(known_name("parameter", name, known), []).extend(values)
    return [
        Space(each, own_sweep, {p.name: listed[p.name] for p in each.parameters if p.name in listed})
        for each, own_sweep in zip(implementations, _sweeps(operator, implementations, sweep), strict=True)
    ]


def missing_software(implementation: Implementation, ck_include: Path | None) -> str | None:
    """Returns what a provider needs that this machine lacks, or None."""
    if isinstance(implementation, PythonImplementation):
        return unmet_requirement(implementation.requirements)
    if implementation.provider == "ck":
        try:
            find_ck_headers(ck_include)
        except CktuneError as error:
            return str(error).rstrip(".")
    return None


def unsupported_reason(
    implementation: Implementation, problem: Problem, target: Target, *, emulated: bool
) -> str | None:
    """Returns why `implementation` cannot run `problem` on this device, or None."""
    if reason := implementation.unsupported(problem, target):
        return reason
    if isinstance(implementation, PythonImplementation):
        return implementation.unsupported_on_cpu(problem) if emulated else None
    kernels = implementation.plan(problem, implementation.baseline(problem, target), target).kernels
    return next(
        filter(None, (unsupported_toolchain(k.toolchain, target, host=emulated) for k in kernels)), None
    )


def _sweeps(
    operator: Operator, implementations: Sequence[Implementation], name: str | Path | None
) -> list[Sweep]:
    """Loads the sweep for each implementation, or its default if that fails. Raises if it fails for all."""
    sweeps, errors = [], []
    for implementation in implementations:
        try:
            sweeps.append(load_sweep(implementation, name, operator))
        except InputError as error:
            errors.append(error)
            sweeps.append(load_sweep(implementation, None, operator))
    if len(errors) == len(implementations):
        raise errors[0]
    return sweeps
