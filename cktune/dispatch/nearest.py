"""One operator's tuned configs on one device, and which of them serves a problem."""

import itertools
import math
import sys
import traceback
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass

from cktune.core.best import Entry
from cktune.core.errors import CktuneWarning, InputError
from cktune.core.params import Config, Problem, spell
from cktune.core.target import Target
from cktune.operators.from_entry import config_of, problem_of
from cktune.spec.operator import Implementation, Operator
from cktune.spec.problem import describe
from cktune.spec.setting import Setting
from cktune.spec.shape_probe import values_of

# A tile's shape follows the widths of a problem far more than its number of rows.
_WIDTH_WEIGHT = 4


def warn(message: str) -> None:
    """Points at the caller's own line, however deep in a lookup it is raised."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    ours = itertools.takewhile(lambda frame: frame.f_globals.get("__package__") == __package__, frames)
    warnings.warn(message, CktuneWarning, stacklevel=len(list(ours)) + 1)


@dataclass(frozen=True)
class Match:
    problem: Problem
    """The one that the config was chosen for."""
    config: Config
    entry: Entry | None
    """None for the baseline."""


class TunedConfigs:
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
        self._hints = [option.name for option in operator.options if _is_hint(option)]
        self._decisive = [option for option in operator.options if not _is_hint(option)]
        self._switches = ["dtype", *(option.name for option in self._decisive if values_of(option))]
        self._widths = [*operator.dimensions[1:], *(o.name for o in self._decisive if not values_of(o))]

    def require_stated(self, stated: Collection[str]) -> None:
        """A caller who leaves an option out means what was tuned, and must not get something else."""
        for option in (Setting("dtype", self.operator.dtypes[0]), *self._decisive):
            name = option.name
            if name in stated or not self.matches:
                continue
            if all(match.problem[name] != option.default_for(match.problem) for match in self.matches):
                held = " or ".join(dict.fromkeys(spell(match.problem[name]) for match in self.matches))
                raise InputError(
                    f"The export has {self.operator.name} only with {name}={held}, which is not the default. "
                    f"Say which you mean with {name}=."
                )

    def alike(self, problem: Problem) -> list[Match]:
        """Those that compute the same thing, the nearest first."""
        same = (p for p in self.matches if all(p.problem[name] == problem[name] for name in self._switches))
        return sorted(same, key=lambda match: self._order(match, problem))

    def choose(self, problem: Problem, usable: Callable[[Match], bool]) -> Match | None:
        """The nearest that is valid for `problem`; failing those the baseline."""
        if reason := self.implementation.unsupported(problem, self.target):
            raise InputError(f"Cannot run {self.label(problem)}: {reason}.")
        for match in self._candidates(problem):
            if not self.implementation.invalid(problem, match.config, self.target) and usable(match):
                return match
        return None

    def width_distance(self, tuned: Problem, problem: Problem) -> float:
        return sum(_apart(tuned[name], problem[name]) for name in self._widths)

    def label(self, problem: Problem) -> str:
        return f"{self.operator.name} {describe(self.operator, problem)}"

    def _candidates(self, problem: Problem) -> Iterator[Match]:
        yield from self.alike(problem)
        yield Match(problem, self.implementation.baseline(problem, self.target), None)

    def _order(self, match: Match, problem: Problem) -> tuple[float, ...]:
        assert match.entry
        tuned, rows = match.problem, self.operator.dimensions[0]
        distance = _apart(tuned[rows], problem[rows]) + _WIDTH_WEIGHT * self.width_distance(tuned, problem)
        hints = sum(tuned[name] != problem[name] for name in self._hints)
        # Half way between two sizes, the larger one's config has the less to lose.
        return round(distance, 9), hints, -tuned[rows], match.entry.status != "ok", match.entry.time_us


def is_stride(name: str) -> bool:
    return name.endswith("stride")


def _is_hint(option: Setting) -> bool:
    return option.hint or is_stride(option.name)


def _apart(one: int, other: int) -> float:
    """In doublings. Zero, as of heads, counts as a half."""
    return abs(math.log2((one or 0.5) / (other or 0.5)))
