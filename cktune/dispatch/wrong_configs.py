"""Says where a config gave wrong results, from an export's `faults`."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress

from cktune.core.best import Fault
from cktune.core.errors import InputError
from cktune.core.params import Config, Problem
from cktune.dispatch.nearest import Match, TunedConfigs
from cktune.operators.from_entry import problem_of


class WrongConfigs:
    """The faults of one implementation on one device."""

    def __init__(
        self, configs: TunedConfigs, faults: Iterable[Fault], source_hash: Callable[[Problem], str | None]
    ) -> None:
        """`source_hash` gives today's hash for a problem, or None if that is not known."""
        self._configs = configs
        self._source_hash = source_hash
        self._sources = {match.entry.build.source for match in configs.matches if match.entry}
        self._faults: dict[Config, list[tuple[Problem, str]]] = defaultdict(list)
        default_config = configs.implementation.config()
        for fault in faults:
            # Skip a fault that no longer fits the operator. The entries of that problem are skipped too.
            with suppress(InputError):
                problem = problem_of(configs.operator, fault)
                for config in fault.configs:
                    self._faults[default_config.replace(**config)].append((problem, fault.source))

    def wrong_at(self, match: Match) -> Problem | None:
        """Returns a problem with the same switches on which the match's config was wrong, or None.

        Only faults of today's source count, and those of the source that the match was tuned with.
        """
        tuned_with = {match.entry.build.source} if match.entry else self._sources
        for problem, source in self._faults.get(match.config, ()):
            if self._configs.same_switches(problem, match.problem) and (
                source in tuned_with or self._source_hash(problem) in (None, source)
            ):
                return problem
        return None

    def exact_only(self) -> list[Match]:
        """Returns the tuned configs that were wrong somewhere, and so serve only the size that they won."""
        return [match for match in self._configs.matches if self.wrong_at(match)]

    def allows(self, match: Match, problem: Problem) -> bool:
        """Returns whether `match` may serve `problem`: it was tuned for it, or was never wrong."""
        return bool(match.entry and match.problem == problem) or self.wrong_at(match) is None
