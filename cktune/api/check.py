"""`cktune check`: checks configs against NumPy."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, replace
from itertools import chain, islice

from cktune.bench import harness
from cktune.bench.checker import CheckResult
from cktune.bench.server import Setup
from cktune.core.errors import InputError, Status, TrialError
from cktune.core.params import Config, Problem
from cktune.core.target import Target
from cktune.devices.device import DeviceInfo
from cktune.search.covering_sample import covering_sample
from cktune.search.space import Space
from cktune.spec.candidate import Candidate
from cktune.spec.problem import describe, make_problem
from cktune.spec.sizes import parse_sizes
from cktune.tuning.memory_check import require_capacity
from cktune.workers.code_provider import CodeProvider
from cktune.workers.inspection import inspect_providers
from cktune.workers.runner import DeviceRunner, StillCompiling
from cktune.workloads.limits import require_buildable
from cktune.workloads.selection import Selection

# Launches are planned for a device this small, so that persistent grids loop even over small sizes.
_COMPUTE_UNITS = 2


@dataclass(frozen=True)
class Checked:
    operator: str
    provider: str
    problem: str
    config: Config
    status: Status
    reason: str
    known_fault: bool

    @property
    def passed(self) -> bool:
        return self.status == "ok" or self.known_fault


class Check:
    """The checks of some selections on one device. Iterating runs them."""

    def __init__(
        self,
        selections: Sequence[Selection],
        runner: DeviceRunner,
        seed: int,
        warn: Callable[[str], None] = print,
    ) -> None:
        self.device: DeviceInfo = runner.description
        self._runner = runner
        self._ck_include = selections[0].ck_include
        self._work: list[tuple[Setup, list[Candidate]]] = []
        target = replace(self.device.target, compute_units=_COMPUTE_UNITS)
        for selection in inspect_providers(selections, [runner], warn, lambda each: _problems(each, target)):
            for problem, candidates in _candidates(selection, self.device, target, seed).items():
                self._work.append((Setup(selection.operator, problem, seed, None), candidates))

    def __len__(self) -> int:
        return sum(len(candidates) for _, candidates in self._work)

    def __iter__(self) -> Iterator[Checked]:
        with CodeProvider(
            self.device.target,
            emulated=self.device.identity.emulated,
            resources=False,
            ck_include=self._ck_include,
        ) as code_provider:
            self._runner.code_provider = code_provider
            code_provider.builder.request(harness.all_kernels())
            requested = code_provider.request_ahead(chain.from_iterable(each for _, each in self._work))
            for setup, candidates in self._work:
                self._runner.setup = setup
                label = describe(setup.operator, setup.problem)
                for candidate, result in self._check_all(islice(requested, len(candidates))):
                    known_fault = result.is_known_fault_of(candidate.implementation)
                    names = setup.operator.name, candidate.implementation.provider, label
                    yield Checked(*names, candidate.config, result.status, result.reason, known_fault)

    def _check_all(self, candidates: Iterable[Candidate]) -> Iterator[tuple[Candidate, CheckResult]]:
        """Checks them in order, but goes on to the next while Triton compiles for one."""
        compiling: dict[Candidate, Future[None]] = {}

        def as_compiled() -> Iterator[Candidate]:
            while compiling:
                done = wait(compiling.values(), return_when=FIRST_COMPLETED).done
                yield from [candidate for candidate, compiled in compiling.items() if compiled in done]

        for candidate in chain(candidates, as_compiled()):
            compiling.pop(candidate, None)
            try:
                yield candidate, self._runner.check(candidate, wait=False)
            except StillCompiling as waiting:
                compiling[candidate] = waiting.compiled
            except TrialError as failure:
                yield candidate, CheckResult(failure.status, failure.reason)


def _candidates(
    selection: Selection, device: DeviceInfo, target: Target, seed: int
) -> dict[Problem, list[Candidate]]:
    problems = _problems(selection, target)
    for problem in problems:
        require_capacity(selection.operator, problem, device, None)
    selection = selection.for_building(problems, target)
    chosen = selection.choices(problems, target)
    candidates: dict[Problem, list[Candidate]] = {problem: [] for problem in problems}
    for space in selection.spaces:
        implementation = space.implementation
        configs = {p: chosen[p][space].configs for p in problems if space in chosen[p]}
        most = selection.max_configs or implementation.default_max_configs
        if _uses_check_sizes(selection) and not most and space.sweep.shipped:
            configs = _with_wasteful(space, configs, target)
        for problem, listed in configs.items():
            sample = covering_sample(listed, most or len(listed), seed)
            candidates[problem] += [Candidate(implementation, problem, config, target) for config in sample]
    return candidates


def _with_wasteful(
    space: Space, configs: dict[Problem, Sequence[Config]], target: Target
) -> dict[Problem, Sequence[Config]]:
    """Adds the configs that these sizes make wasteful, since they may win at another size."""
    unpruned = Space(space.implementation, replace(space.sweep, products=space.products, shipped=False))
    valid = unpruned.choose_each(list(configs), target)
    require_buildable(max((choice.count for choice in valid.values()), default=0))
    covered = {config for listed in configs.values() for config in listed}
    extended = dict(configs)
    for problem in reversed(configs):
        added = [config for config in valid[problem].configs if config not in covered]
        covered.update(added)
        extended[problem] = [*configs[problem], *added]
    return extended


def _uses_check_sizes(selection: Selection) -> bool:
    return bool(selection.operator.check_sizes) and not selection.sizes


def _problems(selection: Selection, target: Target) -> list[Problem]:
    """Returns those asked for, or else the check sizes less those that the options or provider rule out."""
    if not _uses_check_sizes(selection):
        return selection.problems()
    operator, problems, refusals = selection.operator, [], []
    added = (size for space in selection.spaces for size in space.implementation.check_sizes)
    for size in parse_sizes([*added, *operator.check_sizes], operator.dimensions):
        try:
            problem = make_problem(operator, size, selection.dtype, selection.options, pad=True)
            selection.require_support(problem, target)
            problems.append(problem)
        except InputError as refusal:
            refusals.append(refusal)
    if not problems:
        raise refusals[0]
    return problems
