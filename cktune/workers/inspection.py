"""Has the workers import the packages of a run's Python providers, and report their versions and details."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from cktune.core.errors import DeviceError, DeviceLost
from cktune.core.params import Problem
from cktune.spec.python import Inspection, PythonImplementation
from cktune.workers.runner import DeviceRunner
from cktune.workloads.selection import Selection


def inspect_providers(
    selections: Sequence[Selection],
    runners: Sequence[DeviceRunner],
    warn: Callable[[str], None],
    problems_of: Callable[[Selection], Sequence[Problem]] = Selection.problems,
) -> list[Selection]:
    """Returns the selections with their `inspections`. `runners` are devices of one model."""
    target = runners[0].description.target
    served: list[dict[PythonImplementation, list[Problem]]] = [{} for _ in selections]
    for selection, problems in zip(selections, served, strict=True):
        for space in selection.spaces:
            if isinstance(implementation := space.implementation, PythonImplementation):
                reasons = {p: selection.unsupported_reasons(p, target) for p in problems_of(selection)}
                if supported := [problem for problem in reasons if not reasons[problem][space]]:
                    problems[implementation] = supported
    if not (implementations := [each for problems in served for each in problems]):
        return list(selections)
    threads = ThreadPoolExecutor(len(runners), thread_name_prefix="import")
    try:
        list(threads.map(lambda runner: runner.import_packages(implementations), runners))
    finally:
        # Ctrl-C must not wait for an import.
        threads.shutdown(wait=False)
    return [_inspected(*pair, runners, warn) for pair in zip(selections, served, strict=True)]


def _inspected(
    selection: Selection,
    served: dict[PythonImplementation, list[Problem]],
    runners: Sequence[DeviceRunner],
    warn: Callable[[str], None],
) -> Selection:
    inspections = {}
    for implementation, problems in served.items():
        name = implementation.provider
        try:
            inspections[name] = _inspect(implementation, problems, runners)
        except DeviceLost:
            raise
        except DeviceError as error:
            if not selection.takes_what_is_installed:
                raise DeviceError(f"Cannot run the {name} provider: {error}.") from error
            warn(f"Left out the {name} provider for {selection.operator.name}: {error}.")
            selection = replace(selection, left_out=(*selection.left_out, name))
    if not inspections:
        return selection
    selection = replace(selection, inspections=inspections)
    # Only now does a provider know whether its packages are too old for a problem.
    asked = {implementation.provider: problems for implementation, problems in served.items()}
    for provider in (space.implementation for space in selection.spaces):
        reasons = (
            provider.unsupported(p, runners[0].description.target) for p in asked.get(provider.provider, ())
        )
        for reason in dict.fromkeys(filter(None, reasons)):
            warn(f"Left out the {provider.provider} provider for {selection.operator.name}: {reason}.")
    return selection


def _inspect(
    implementation: PythonImplementation, problems: Sequence[Problem], runners: Sequence[DeviceRunner]
) -> Inspection:
    first, *others = runners
    inspection = first.inspect(implementation, problems)
    for other in others:
        if (packages := other.inspect(implementation, ()).packages) != inspection.packages:
            raise DeviceError(
                f"{first.label} has {inspection.packages}, and {other.label} has {packages}. "
                "Install the same on every node"
            )
    return inspection
