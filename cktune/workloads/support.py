"""Fits selections to a device, and says which providers they lose there."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from cktune.core.errors import InputError
from cktune.core.params import Problem
from cktune.core.target import Target
from cktune.spec.problem import describe
from cktune.workloads.selection import Selection


def drop_unsupported(
    selections: Sequence[Selection], target: Target, warn: Callable[[str], None], *, emulated: bool = False
) -> list[Selection]:
    """Drops those that no provider can run at all. If that is every one they stay, to be refused in full."""
    fitted = [replace(selection, emulated=emulated) if emulated else selection for selection in selections]
    kept, notes = [], []
    for selection in fitted:
        lost = _lost(selection, target) if selection.provider else {}
        for (provider, reason), problems in lost.items():
            more = f" and {len(problems) - 1} more" if problems[1:] else ""
            subject = f"{selection.operator.name} {describe(selection.operator, problems[0])}{more}"
            notes.append(f"Left out the {provider} provider for {subject}: {reason}.")
        if not lost or sum(map(len, lost.values())) < len(selection.spaces) * len(selection.problems()):
            kept.append(selection)
    if not kept:
        return fitted
    if len(fitted) > 1 or len(fitted[0].spaces) > 1:
        for note in notes:
            warn(note)
    return kept


def _lost(selection: Selection, target: Target) -> dict[tuple[str, str], list[Problem]]:
    """The problems that are refused, by provider and reason."""
    try:
        problems = selection.problems()
    except InputError:
        # `check` has sizes of its own, which options that do not suit the sweep's may well suit.
        return {}
    lost: dict[tuple[str, str], list[Problem]] = {}
    for problem in problems:
        for space, reason in selection.unsupported_reasons(problem, target).items():
            if reason:
                lost.setdefault((space.implementation.provider, reason), []).append(problem)
    return lost
