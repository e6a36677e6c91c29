"""Which problems of one operator to tune, and which configs to try on them."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from cktune.core.errors import InputError
from cktune.core.model_layers import ModelLayers
from cktune.core.params import Problem
from cktune.core.size_syntax import is_size_table
from cktune.core.target import Target
from cktune.operators.registry import INSTALLED, provider_names, select_implementations
from cktune.search.sampling import Cost, estimate_cost, sample_configs
from cktune.search.space import Space, ValidConfigs
from cktune.search.sweep_file import load_sweep
from cktune.spec.operator import Operator
from cktune.spec.problem import describe, make_problem
from cktune.spec.python import Inspection, PythonImplementation
from cktune.spec.quantization import QUANT, unquantised
from cktune.spec.sizes import parse_sizes
from cktune.workloads import limits
from cktune.workloads.providers import make_spaces, unsupported_reason
from cktune.workloads.tables.read import read_size_table

Choices = dict[Problem, dict[Space, ValidConfigs]]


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
    fallback: Sequence[Problem] = field(default=(), kw_only=True)
    """Problems with plainer options, for providers that can run none of `given`."""
    assumed: Sequence[str] = field(default=(), kw_only=True)
    """A sentence for each thing about a model that was guessed rather than read."""
    model: ModelLayers | None = field(default=None, kw_only=True, compare=False)
    """The layers of the model that `given` is from, with the calls of all the run's operators."""
    provider: str | None = field(default=None, kw_only=True)
    """What `--provider` says. None is the operator's first."""
    left_out: Sequence[str] = field(default=(), kw_only=True)
    """The providers that take no part, as under `installed` those that are not."""
    inspections: Mapping[str, Inspection] = field(default_factory=dict, kw_only=True)
    """What a worker has found out about each Python provider, once a device is open."""
    ck_include: Path | None = field(default=None, kw_only=True)
    """The folder of CK's headers, where the user named one."""
    emulated: bool = field(default=False, kw_only=True)
    """True on the cpu device, which some providers cannot run on."""
    target: Target | None = field(default=None, kw_only=True, compare=False)
    """Once it is known, a table's rows are skipped if no provider serves their format on it."""
    sampled: bool = field(default=False, kw_only=True)
    """Whether a random sample stands in for a sweep that would be slow to go through."""

    def __post_init__(self) -> None:
        if self.max_configs is not None and self.max_configs < 1:
            raise InputError(f"--max-configs must be 1 or more, not {self.max_configs}.")

    @cached_property
    def spaces(self) -> list[Space]:
        """Returns the space of each provider that takes part."""
        implementations = [
            each.with_details(self.inspections[each.provider].details)
            if isinstance(each, PythonImplementation) and each.provider in self.inspections
            else each
            for each in select_implementations(self.operator, self.provider)
            if each.provider not in self.left_out
        ]
        return make_spaces(self.operator, implementations, self.sweep, self.params)

    @property
    def takes_what_is_installed(self) -> bool:
        return INSTALLED in provider_names(self.provider)

    def problems(self, default_sizes: Sequence[str] = ()) -> list[Problem]:
        """Returns the problems at `sizes`, else `default_sizes`, the sweep's or the default sweep's."""
        if self.given:
            return list(self.given)
        space = self.spaces[0]
        words = self.sizes or default_sizes or space.sweep.sizes or load_sweep(space.implementation).sizes
        words = words or load_sweep(self.operator.implementations[0]).sizes
        if not words:
            raise InputError(
                f"Give --sizes for {self.operator.name}, as {'x'.join(self.operator.dimensions)}."
            )
        operator, tables = self.operator, list(filter(is_size_table, words))
        typed = [word for word in words if word not in tables]
        sizes = parse_sizes(typed, operator.dimensions) if typed or not tables else []
        problems = [make_problem(operator, size, self.dtype, self.options) for size in sizes]
        for table in tables:
            problems += read_size_table(
                operator, Path(table), self.dtype, self.options, self._unserved_format
            )
        return list(dict.fromkeys(problems))

    def choices(self, problems: Sequence[Problem], target: Target) -> Choices:
        """Returns the configs for each problem. A sweep that has none for any of them is an error."""
        supported = {problem: self.require_support(problem, target) for problem in problems}
        served = {space: [p for p in supported if space in supported[p]] for space in self.spaces}
        cost = _cost(served, target)
        if self.sampled and cost.calls > limits.QUICK_CALLS:
            rng, count = random.Random(0), limits.SAMPLED_COMBINATIONS // sum(map(len, served.values()))
            found = {s: {p: sample_configs(s, p, target, count, rng) for p in served[s]} for s in served}
        else:
            limits.require_countable(cost)
            found = {space: space.choose_each(listed, target) for space, listed in served.items()}
        chosen = {p: {space: found[space][p] for space in spaces} for p, spaces in supported.items()}
        every = [choice for by_space in chosen.values() for choice in by_space.values()]
        if all(choice.baseline_only for choice in every):
            reasons = "; ".join(f"{reason} ({count})" for reason, count in every[0].dropped.most_common(3))
            raise InputError(
                f"The sweep has no valid config for {describe(self.operator, problems[0])} on {target.arch}: "
                f"{reasons or 'no [[space]] is for this target and problem'}. Change -P or the sweep file."
            )
        return chosen

    def for_building(self, problems: Sequence[Problem], target: Target) -> "Selection":
        """Returns the selection for a command that compiles its configs, and refuses too many.

        It is sampled if a sample has `max_configs` configs for every problem.
        """
        sampled = replace(self, sampled=True)
        every = [
            each for by_space in sampled.choices(problems, target).values() for each in by_space.values()
        ]
        limits.require_buildable(sum(min(each.count, self.max_configs or each.count) for each in every))
        most = self.max_configs
        return sampled if most and all(not e.estimate or len(e.configs) >= most for e in every) else self

    def unsupported_reasons(self, problem: Problem, target: Target) -> dict[Space, str | None]:
        return {
            s: unsupported_reason(s.implementation, problem, target, emulated=self.emulated)
            for s in self.spaces
        }

    def require_support(self, problem: Problem, target: Target) -> list[Space]:
        """Returns the spaces of the providers that can run `problem`. It is an error if none can."""
        reasons = self.unsupported_reasons(problem, target)
        if all(reasons.values()):
            reason, remedy = reasons[self.spaces[0]], self._remedy(problem, target)
            raise InputError(f"Cannot run {describe(self.operator, problem)}: {reason}.{remedy}")
        return [space for space, reason in reasons.items() if not reason]

    def supports(self, problem: Problem, target: Target) -> bool:
        return not all(self.unsupported_reasons(problem, target).values())

    def _remedy(self, problem: Problem, target: Target) -> str:
        runs = self._is_quantised(problem) and self.supports(unquantised(problem), target)
        return f" `{self.operator.name} -O quant=none` tunes the same sizes with 16-bit weights." * runs

    def _unserved_format(self, problem: Problem) -> str | None:
        """Returns why no provider can run `problem`, if its quantised format is a cause."""
        if self.target is None or not self._is_quantised(problem):
            return None
        reasons = self.unsupported_reasons(problem, self.target)
        if not all(reasons.values()):
            return None
        plain = self.unsupported_reasons(unquantised(problem), self.target)
        return next((reason for space, reason in reasons.items() if reason != plain[space]), None)

    def _is_quantised(self, problem: Problem) -> bool:
        return QUANT in self.operator.options and problem != unquantised(problem)


def assumptions(selections: Sequence[Selection]) -> list[str]:
    """Returns what the selections have assumed, with each sentence once."""
    return list(dict.fromkeys(sentence for selection in selections for sentence in selection.assumed))


def _cost(served: Mapping[Space, Sequence[Problem]], target: Target) -> Cost:
    """Returns about what it takes to find the configs of each space for its problems."""
    most = sum(space.combinations(target) * len(problems) for space, problems in served.items())
    if most <= limits.QUICK_CALLS:
        return Cost(most, most)
    costs = [estimate_cost(space, problems, target) for space, problems in served.items()]
    return Cost(sum(cost.calls for cost in costs), sum(cost.configs for cost in costs))
