"""Drops the selections that a device cannot run, and warns about the providers left out."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from cktune.core.errors import InputError
from cktune.core.params import Params, Problem
from cktune.core.target import Target
from cktune.operators.registry import select_implementations
from cktune.spec.problem import describe
from cktune.workloads.providers import missing_software
from cktune.workloads.selection import Selection


def drop_uninstalled(selection: Selection, note: Callable[[str], None]) -> Selection:
    """Under `--provider installed`, leaves out and names the providers whose software is not here."""
    if not selection.takes_what_is_installed:
        return selection
    left_out = []
    for implementation in select_implementations(selection.operator, selection.provider):
        if missing := missing_software(implementation, selection.ck_include):
            note(f"Left out the {implementation.provider} provider for {selection.operator.name}: {missing}.")
            left_out.append(implementation.provider)
    return replace(selection, left_out=left_out)


def drop_unsupported(
    selections: Sequence[Selection], target: Target, warn: Callable[[str], None], *, emulated: bool = False
) -> list[Selection]:
    """Returns the selections for which some provider can run some problem on `target`.

    If there is none, it returns them all, so that the caller reports the full error.
    """
    fitted = [replace(each, target=target, emulated=emulated or each.emulated) for each in selections]
    fitted = [_fall_back(selection, target, warn) for selection in fitted]
    kept, notes = [], []
    for selection in fitted:
        unsupported = _unsupported_problems(selection, target) if selection.provider else {}
        for (provider, reason), problems in unsupported.items():
            more = f" and {len(problems) - 1} more" if problems[1:] else ""
            subject = f"{selection.operator.name} {describe(selection.operator, problems[0])}{more}"
            notes.append(f"Left out the {provider} provider for {subject}: {reason}.")
        if not unsupported or sum(map(len, unsupported.values())) < len(selection.spaces) * len(
            selection.problems()
        ):
            kept.append(selection)
    if not kept:
        return fitted
    if len(fitted) > 1 or len(fitted[0].spaces) > 1:
        for note in notes:
            warn(note)
    return kept


def _fall_back(selection: Selection, target: Target, warn: Callable[[str], None]) -> Selection:
    """Returns the selection with its fallback, if the providers can run that and none of its own problems."""
    own, fallback = selection.given, selection.fallback
    if not fallback or any(selection.supports(problem, target) for problem in own):
        return selection
    if not any(selection.supports(problem, target) for problem in fallback):
        return selection
    names = [option.name for option in selection.operator.options if not callable(option.default)]
    options = Params({name: fallback[0][name] for name in names if fallback[0][name] != own[0][name]})
    reason = selection.unsupported_reasons(own[0], target)[selection.spaces[0]]
    warn(f"Tuning {selection.operator.name} with {options}, not the model's own options: {reason}.")
    return replace(selection, given=fallback, fallback=())


def _unsupported_problems(selection: Selection, target: Target) -> dict[tuple[str, str], list[Problem]]:
    """Returns the problems that cannot run, grouped by provider and reason."""
    try:
        problems = selection.problems()
    except InputError:
        # The options may be invalid at the sweep's sizes, yet valid at those that `check` uses.
        return {}
    unsupported: dict[tuple[str, str], list[Problem]] = {}
    for problem in problems:
        for space, reason in selection.unsupported_reasons(problem, target).items():
            if reason:
                unsupported.setdefault((space.implementation.provider, reason), []).append(problem)
    return unsupported
