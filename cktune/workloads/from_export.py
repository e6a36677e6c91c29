"""`run --from`: selections that try an export's own entries again."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cktune.build.bundle import export_file
from cktune.core.best import Entry
from cktune.core.errors import CktuneWarning, InputError
from cktune.core.params import Problem
from cktune.core.target import Target
from cktune.operators.from_entry import config_of, problem_of
from cktune.operators.registry import (
    ALL,
    BUILT_IN,
    INSTALLED,
    find_operator,
    is_of_built_in,
    provider_names,
    providers_of,
    select_implementations,
)
from cktune.operators.user_file import is_operator_file
from cktune.search.space import Space, ValidConfigs
from cktune.spec.operator import Operator
from cktune.spec.problem import describe
from cktune.store.best import read_best
from cktune.workloads.selection import Selection


@dataclass(frozen=True, kw_only=True)
class ExportSelection(Selection):
    """Selects an export's configs for each of its problems, and the baseline to compare them with."""

    entries: Sequence[Entry]
    architectures: Sequence[str]
    """The architectures that the export has entries for."""

    def choices(
        self, problems: Sequence[Problem], target: Target
    ) -> dict[Problem, dict[Space, ValidConfigs]]:
        if target.arch not in self.architectures:
            raise InputError(
                f"The export is for {', '.join(self.architectures)}, not {target.arch}. "
                "Choose such a device with --device, or tune for this one."
            )
        spaces = {space.implementation.provider: space for space in self.spaces}
        chosen: dict[Problem, dict[Space, ValidConfigs]] = defaultdict(dict)
        for entry in (entry for entry in self.entries if entry.device.arch == target.arch):
            problem, space = problem_of(self.operator, entry), spaces[entry.provider]
            implementation = space.implementation
            config = config_of(implementation, entry)
            if reason := self.unsupported_reasons(problem, target)[space]:
                raise InputError(
                    f"Cannot run the {entry.provider} entries: {reason}. Choose with --provider."
                )
            if reason := implementation.invalid(problem, config, target):
                raise InputError(
                    f"The export's config for {entry.operator} {describe(self.operator, problem)} is not "
                    f"valid: {reason}. Tune that size again."
                )
            earlier = chosen[problem].get(space)
            configs = earlier.configs if earlier else [implementation.baseline(problem, target)]
            chosen[problem][space] = ValidConfigs(list(dict.fromkeys([*configs, config])), Counter(), False)
        return dict(chosen)


def select_from_export(
    path: Path, operator: Operator | None = None, provider: str | None = None
) -> list[Selection]:
    """Returns the selection for `operator`, or one for each built-in operator that the export has."""
    stored = read_best(export_file(path)).entries
    wants_built_in = operator is None or not operator.file_digest
    by_name: dict[str, list[Entry]] = defaultdict(list)
    for entry in stored:
        if entry.operator not in BUILT_IN or is_of_built_in(entry) == wants_built_in:
            by_name[entry.operator].append(entry)
    operators = [operator] if operator else [find_operator(name) for name in by_name if name in BUILT_IN]
    for name in dict.fromkeys(entry.operator for entry in stored if not (operator or is_of_built_in(entry))):
        _warn(f"{name} is left out, since it is not built in. Use `cktune run FILE.py --from {path}`.")
    chosen = {one: _providers(one, by_name.get(one.name, []), provider) for one in operators}
    entries = {one: [e for e in by_name.get(one.name, []) if e.provider in chosen[one]] for one in operators}
    if not any(entries.values()):
        wanted = operator.name if operator else "a built-in operator"
        source = f" from {provider}" if provider else ""
        raise InputError(f"{path} has no entry for {wanted}{source}. It has: {', '.join(by_name) or 'none'}.")
    architectures = sorted({entry.device.arch for listed in entries.values() for entry in listed})
    return [
        ExportSelection(
            one,
            given=tuple(dict.fromkeys(problem_of(one, entry) for entry in listed)),
            provider=",".join(dict.fromkeys(chosen[one][entry.provider] for entry in listed)),
            entries=listed,
            architectures=architectures,
        )
        for one, listed in entries.items()
        if listed
    ]


def _providers(operator: Operator, entries: Sequence[Entry], provider: str | None) -> dict[str, str]:
    """Returns the providers to try again, each with the word of `--provider` that loads it."""
    known = providers_of(operator)
    if provider is None:
        for name in dict.fromkeys(entry.provider for entry in entries if entry.provider not in known):
            _warn(f"The {name} entries of {operator.name} are left out. Name their file with --provider.")
        return {name: name for name in known}
    words = (
        word
        for word in provider_names(provider)
        if is_operator_file(word) or word in (*known, ALL, INSTALLED)
    )
    return {
        each.provider: word if is_operator_file(word) else each.provider
        for word in words
        for each in select_implementations(operator, word)
    }


def _warn(message: str) -> None:
    warnings.warn(message, CktuneWarning, stacklevel=3)
