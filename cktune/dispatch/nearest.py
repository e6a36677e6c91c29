"""Finds the tuned config nearest to a problem, among one operator's configs on one device."""

import itertools
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass

from cktune.core.best import Entry
from cktune.core.errors import InputError
from cktune.core.params import Config, Problem, spell
from cktune.core.target import Target
from cktune.dispatch.warn import warn
from cktune.operators.from_entry import config_of, problem_of
from cktune.spec.operator import Implementation, Operator
from cktune.spec.problem import describe
from cktune.spec.setting import Setting
from cktune.spec.shape_probe import values_of

# The best tile depends far more on a problem's widths than on its number of rows.
_WIDTH_WEIGHT = 4
# A size that the rows round up to counts as almost exact. This weight only puts the smallest first.
_ROUNDED_UP_WEIGHT = 1e-6


@dataclass(frozen=True)
class Match:
    """A config that a lookup can return, with where it came from."""

    problem: Problem
    """The problem that the config was chosen for."""
    config: Config
    entry: Entry | None
    """The export's entry, or None for the baseline."""


class TunedConfigs:
    """The exported configs of one implementation on one device."""

    def __init__(
        self, operator: Operator, implementation: Implementation, target: Target, entries: Sequence[Entry]
    ) -> None:
        self.operator = operator
        self.implementation = implementation
        self.target = target
        self.matches: list[Match] = []
        for entry in entries:
            try:
                self.matches.append(
                    Match(problem_of(operator, entry), config_of(implementation, entry), entry)
                )
            except InputError as error:
                warn(f"{error} It is left out.")
        self._tie_breakers = [o.name for o in operator.options if _is_hint(o) or isinstance(o.default, float)]
        self._non_hints = [option for option in operator.options if not _is_hint(option)]
        self._switches = switches_of(operator)
        self._widths = [*operator.dimensions[1:], *(o.name for o in self._non_hints if o.is_whole_number)]

    def require_stated(self, stated: Collection[str]) -> None:
        """Raises if the caller left out an option that was only tuned at other values than its default.

        Such a caller probably means the tuned value, and must not silently get the default.
        """
        for option in (Setting("dtype", self.operator.dtypes[0]), *self._non_hints):
            name = option.name
            if name in stated or not self.matches:
                continue
            if all(match.problem[name] != option.default_for(match.problem) for match in self.matches):
                tuned = " or ".join(dict.fromkeys(spell(m.problem[name]) for m in self.matches))
                raise InputError(
                    f"The export has {self.operator.name} only with {name}={tuned}, "
                    f"which is not the default. Say which you mean with {name}=."
                )

    def same_switches(self, one: Problem, other: Problem) -> bool:
        return all(one[key] == other[key] for key in self._switches)

    def compatible(self, problem: Problem) -> list[Match]:
        """Returns the matches with the same dtype and enumerated options (hints aside), nearest first."""
        same = (match for match in self.matches if self.same_switches(match.problem, problem))
        return sorted(same, key=lambda match: self._sort_key(match, problem))

    def choose(self, problem: Problem, usable: Callable[[Match], bool]) -> Match | None:
        """Returns the nearest config that is valid and `usable`, else the baseline if it is, else None."""
        if reason := self.implementation.unsupported(problem, self.target):
            raise InputError(f"Cannot run {self.label(problem)}: {reason}.")
        for match in self._candidates(problem):
            if not self.implementation.invalid(problem, match.config, self.target) and usable(match):
                return match
        return None

    def width_distance(self, tuned: Problem, problem: Problem) -> float:
        """Returns the log2 distance over the numeric options and all dimensions but the first."""
        return sum(_log_distance(tuned[name], problem[name]) for name in self._widths)

    def turning_points(self, tuned_rows: Sequence[int]) -> list[int]:
        """Returns the row counts near which the nearest of the ascending `tuned_rows` changes."""
        points = [math.isqrt(low * high) for low, high in itertools.pairwise(tuned_rows)]
        if self.operator.rounds_rows_up:
            points += [*tuned_rows, *(rows // 2 for rows in tuned_rows)]
        return points

    def label(self, problem: Problem) -> str:
        return f"{self.operator.name} {describe(self.operator, problem)}"

    def baseline(self, problem: Problem) -> Match:
        return Match(problem, self.implementation.baseline(problem, self.target), None)

    def _candidates(self, problem: Problem) -> Iterator[Match]:
        yield from self.compatible(problem)
        yield self.baseline(problem)

    def _sort_key(self, match: Match, problem: Problem) -> tuple[float, ...]:
        assert match.entry
        tuned, rows = match.problem, self.operator.dimensions[0]
        distance = _log_distance(tuned[rows], problem[rows])
        if widths := self.width_distance(tuned, problem):
            distance += _WIDTH_WEIGHT * widths
        elif self.operator.rounds_rows_up and problem[rows] < tuned[rows] < 2 * problem[rows]:
            distance *= _ROUNDED_UP_WEIGHT
        differences = sum(tuned[name] != problem[name] for name in self._tie_breakers)
        # Half way between two sizes, prefer the larger size's config: it loses less.
        return round(distance, 9), differences, -tuned[rows], match.entry.status != "ok", match.entry.time_us


def switches_of(operator: Operator) -> list[str]:
    """Returns the keys that a problem must share with another to use its config, or to share its faults.

    They are the dtype and the enumerated options. Numbers count as part of the size, and hints not at all.
    """
    enumerated = (o for o in operator.options if values_of(o) or isinstance(o.default, str))
    return ["dtype", *(option.name for option in enumerated if not _is_hint(option))]


def is_stride(name: str) -> bool:
    return name.endswith("stride")


def _is_hint(option: Setting) -> bool:
    return option.hint or is_stride(option.name)


def _log_distance(one: int, other: int) -> float:
    """Returns how many doublings apart two sizes are. Zero, as in `kv_heads=0`, counts as 0.5."""
    return abs(math.log2(max(one, 0.5) / max(other, 0.5)))
