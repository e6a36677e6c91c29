"""Which problems of one operator to tune, and which configs to try on them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from cktune.core.errors import InputError
from cktune.core.params import Problem
from cktune.core.target import Target
from cktune.operators.registry import select_implementations
from cktune.search.space import Space, ValidConfigs
from cktune.search.sweep_file import load_sweep
from cktune.spec.operator import Operator
from cktune.spec.problem import describe, make_problem
from cktune.spec.sizes import parse_sizes
from cktune.workloads.providers import make_spaces, unsupported_reason
from cktune.workloads.tables.read import is_size_table, read_size_table


@dataclass(frozen=True)
class Selection:
    operator: Operator
    sizes: Sequence[str] = ()
    dtype: object = None
    options: Mapping[str, object] = field(default_factory=dict)
    params: Mapping[str, Sequence[object]] = field(default_factory=dict)
    sweep: str | Path | None = None
    max_configs: int | None = None
    given: Sequence[Problem] = field(default=(), kw_only=True)
    """Complete problems, from a model or an export, which are used instead of `sizes`."""
    provider: str | None = field(default=None, kw_only=True)
    """A provider's name, or `all`. None is the operator's first."""
    ck_include: Path | None = field(default=None, kw_only=True)
    """The folder of CK's headers, where the user named one."""
    emulated: bool = field(default=False, kw_only=True)
    """True on the cpu device, which some providers cannot run on."""

    def __post_init__(self) -> None:
        if self.max_configs is not None and self.max_configs < 1:
            raise InputError(f"--max-configs must be 1 or more, not {self.max_configs}.")

    @cached_property
    def spaces(self) -> list[Space]:
        """Returns the space of each provider that takes part."""
        return make_spaces(select_implementations(self.operator, self.provider), self.sweep, self.params)

    def problems(self, default_sizes: Sequence[str] = ()) -> list[Problem]:
        """Returns the problems at `sizes`, else `default_sizes`, the sweep's or the default sweep's."""
        if self.given:
            return list(self.given)
        space = self.spaces[0]
        words = self.sizes or default_sizes or space.sweep.sizes or load_sweep(space.implementation).sizes
        operator, tables = self.operator, list(filter(is_size_table, words))
        typed = [word for word in words if word not in tables]
        sizes = parse_sizes(typed, operator.dimensions) if typed or not tables else []
        problems = [make_problem(operator, size, self.dtype, self.options) for size in sizes]
        for table in tables:
            problems += read_size_table(operator, Path(table), self.dtype, self.options)
        return list(dict.fromkeys(problems))

    def choices(
        self, problems: Sequence[Problem], target: Target
    ) -> dict[Problem, dict[Space, ValidConfigs]]:
        """Returns the configs for each problem. A sweep that has none for any of them is an error."""
        chosen = {problem: self._choose(problem, target) for problem in problems}
        every = [choice for by_space in chosen.values() for choice in by_space.values()]
        if all(choice.baseline_only for choice in every):
            reasons = "; ".join(f"{reason} ({count})" for reason, count in every[0].dropped.most_common(3))
            raise InputError(
                f"The sweep has no valid config for {describe(self.operator, problems[0])} on {target.arch}: "
                f"{reasons or 'no [[space]] is for this target'}. Change -P or the sweep file."
            )
        return chosen

    def _choose(self, problem: Problem, target: Target) -> dict[Space, ValidConfigs]:
        return {space: space.choose(problem, target) for space in self.require_support(problem, target)}

    def unsupported_reasons(self, problem: Problem, target: Target) -> dict[Space, str | None]:
        return {
            s: unsupported_reason(s.implementation, problem, target, emulated=self.emulated)
            for s in self.spaces
        }

    def require_support(self, problem: Problem, target: Target) -> list[Space]:
        """Returns the spaces of the providers that can run `problem`. It is an error if none can."""
        reasons = self.unsupported_reasons(problem, target)
        if all(reasons.values()):
            raise InputError(f"Cannot run {describe(self.operator, problem)}: {reasons[self.spaces[0]]}.")
        return [space for space, reason in reasons.items() if not reason]
