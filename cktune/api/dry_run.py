"""`--dry-run`: what a run would try, and roughly how long it would take."""

import random
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from cktune.bench.rotation import plan_rotation
from cktune.build.builder import JOBS, Builder
from cktune.core.errors import DeviceError, InputError
from cktune.core.params import Value
from cktune.core.plan import Kernel, ceil_div
from cktune.core.records import Timing
from cktune.core.target import Target
from cktune.devices.device import DeviceInfo
from cktune.spec.operator import Work
from cktune.spec.problem import describe
from cktune.spec.python import PythonImplementation
from cktune.tuning.memory_check import require_capacity_for_run
from cktune.tuning.settings import RunSettings
from cktune.workloads.providers import missing_software
from cktune.workloads.selection import Selection

# These figures are coarse. They only have to tell a minute from an hour.
_START_SECONDS = 3.0
_SET_UP_SECONDS = 0.3
_TRIAL_SECONDS = 0.004
_COMPILE_SECONDS = {"tile": 0.3, "plain": 0.5}
_FOREIGN_COMPILE_SECONDS = 8.0
_PYTHON_TRIAL_SECONDS = 0.03
_TRITON_SECONDS = 1.0
_SAMPLES_A_TRIAL = 4
_SAMPLES_A_RACE = 100
# Filling and comparing every tensor, for the ordinary and the edge inputs.
_PASSES_A_CHECK = 8
# The average config of a sweep is far from the chip's peak.
_SLOWER_THAN_PEAK = 3
_EMULATED_BYTES_A_SECOND = 4e7
_EMULATED_FLOPS = 1e9
# Beyond this many configs, the kernels are estimated from the plans of a sample.
_MOST_PLANS = 10_000


@dataclass(frozen=True)
class ProblemEstimate:
    """One problem of a run."""

    label: str
    configs: int
    seconds: float
    sampled: bool
    """Whether `configs` is estimated from a sample of the sweep."""
    operator: str
    problem: dict[str, Value]
    """Every dimension and option, and the dtype."""


@dataclass(frozen=True)
class RunEstimate:
    problems: list[ProblemEstimate]
    kernels: int
    """How many kernels are neither shipped nor in the cache."""
    compile_seconds: float
    kernels_sampled: bool
    """Whether `kernels` is estimated from a sample of the configs."""

    @property
    def seconds(self) -> float:
        """Returns the run's length. Compiling and measuring overlap, so the longer one counts."""
        return _START_SECONDS + max(self.compile_seconds, sum(p.seconds for p in self.problems))


def estimate_run(
    selections: Sequence[Selection], target: Target, settings: RunSettings, *, emulated: bool
) -> RunEstimate:
    """Estimates a run as if no trial were logged yet. It compiles nothing and writes no result."""
    problems, studies = [], []
    for selection in selections:
        operator = selection.operator
        for problem, choices in (
            replace(selection, sampled=True).choices(selection.problems(), target).items()
        ):
            count, sampled, python_seconds = 0, False, 0.0
            for space, choice in choices.items():
                most = settings.search_options(space.implementation, selection.max_configs).max_configs
                tried, configs = min(choice.count, most or choice.count), choice.configs[:most]
                studies.append((space.implementation, problem, configs, tried))
                count += tried
                if isinstance(space.implementation, PythonImplementation):
                    python_seconds += tried * max(_PYTHON_TRIAL_SECONDS, _TRITON_SECONDS / JOBS)
                sampled |= bool(choice.estimate) and len(configs) != most
            launch, sample = _seconds_of(operator.work(problem), target, settings.cache, emulated)
            trial = _TRIAL_SECONDS + _PASSES_A_CHECK * launch + _SAMPLES_A_TRIAL * sample
            seconds = (
                _SET_UP_SECONDS + python_seconds + count * trial + min(_SAMPLES_A_RACE, 10 * count) * sample
            )
            label = f"{operator.name} {describe(operator, problem)}"
            problems.append(ProblemEstimate(label, count, seconds, sampled, operator.name, dict(problem)))
    total, rng = sum(problem.configs for problem in problems), random.Random(0)
    uses: Counter[Kernel] = Counter()
    planned = 0
    for implementation, problem, configs, tried in studies:
        for config in rng.sample(configs, min(len(configs), ceil_div(tried * _MOST_PLANS, total))):
            uses.update(set(implementation.plan(problem, config, target).kernels))
            planned += 1
    with Builder(target, host=emulated) as builder:
        missing = [k for k in uses if k.toolchain not in _COMPILE_SECONDS or not _is_built(builder, k)]
    compiling = sum(_COMPILE_SECONDS.get(kernel.toolchain, _FOREIGN_COMPILE_SECONDS) for kernel in missing)
    kernels = len(missing) + _unseen([uses[kernel] for kernel in missing], planned / total)
    return RunEstimate(problems, kernels, compiling * kernels / max(1, len(missing)) / JOBS, planned < total)


def obstacles(selections: Sequence[Selection], device: DeviceInfo, settings: RunSettings) -> Iterator[str]:
    """Yields a sentence for each provider that is not installed, and for the first size that is too large."""
    missing = {
        space.implementation.provider: reason
        for selection in selections
        for space in selection.spaces
        if (reason := missing_software(space.implementation, selection.ck_include))
    }
    yield from (f"The {provider} provider cannot run here: {reason}." for provider, reason in missing.items())
    try:
        require_capacity_for_run(selections, device, settings.timing(device))
    except InputError as error:
        yield f"The run would be refused: {error}"


def _unseen(uses: Sequence[int], share: float) -> int:
    """Estimates how many kernels a sample has missed, from those that it met once and twice.

    `share` is the part of all configs that was sampled. This is Chao's estimator, for a finite population.
    """
    once, twice = uses.count(1), uses.count(2)
    return round(once * (once - 1) / (2 * (twice + 1) + once * share / (1 - share))) if share < 1 else 0


def _is_built(builder: Builder, kernel: Kernel) -> bool:
    try:
        return builder.find(kernel) is not None
    except DeviceError:
        # A machine that only plans the run need not have the target's compiler.
        return False


def _seconds_of(work: Work, target: Target, cache: str, emulated: bool) -> tuple[float, float]:
    """Returns the seconds of one launch, and of one sample."""
    if emulated:
        launch = 1e-3 + max(work.bytes / _EMULATED_BYTES_A_SECOND, work.flops / _EMULATED_FLOPS)
        return launch, launch
    bandwidth = target.bandwidth_gbps * 1e9
    peak_tflops = target.peak_tflops_in(work.operands) or 100
    least = max(work.bytes / bandwidth, work.flops / peak_tflops / 1e12, 1e-6)
    rotation = plan_rotation(work, target, Timing("stream", cache))
    launch = _SLOWER_THAN_PEAK * least
    return launch, rotation.launches * launch + rotation.evict_bytes / bandwidth
