"""The summary that `cktune check` ends with: this machine's versions, and whether its timers work."""

import platform
import statistics
from collections.abc import Iterator
from dataclasses import dataclass

from cktune.bench.server import Setup
from cktune.core.errors import CktuneError
from cktune.core.records import Timing
from cktune.core.version import __version__
from cktune.spec.candidate import Candidate
from cktune.spec.problem import describe
from cktune.workers.code_provider import CodeProvider
from cktune.workers.runner import DeviceRunner
from cktune.workloads.selection import Selection

_SAMPLES = 3


@dataclass(frozen=True)
class Finding:
    subject: str
    text: str
    passed: bool = True


def self_test(runner: DeviceRunner, selection: Selection) -> Iterator[Finding]:
    """Yields the versions in use, then the result of timing the baseline under each timer."""
    device, operator = runner.description, selection.operator
    identity = device.identity
    with CodeProvider(
        device.target, emulated=identity.emulated, resources=False, ck_include=selection.ck_include
    ) as code_provider:
        runner.code_provider = code_provider
        yield Finding("cktune", f"{__version__}, Python {platform.python_version()}, {platform.platform()}")
        yield Finding("device", f"{identity.name} ({identity.label}), wave{device.target.wave_size}")
        yield Finding(
            "software",
            f"{device.driver}, {device.runtime}, {code_provider.builder.toolchain('tile').compiler}",
        )
        problem = selection.problems(operator.check_sizes)[0]
        implementation = selection.spaces[0].implementation
        baseline = Candidate(
            implementation, problem, implementation.baseline(problem, device.target), device.target
        )
        for timer in device.timers:
            runner.setup = Setup(operator, problem, 0, Timing(timer, "warm"))
            try:
                time_us = statistics.median(runner.sample(baseline, _SAMPLES))
                result = runner.check(baseline)
                timed = f"{time_us:,.2f} µs a launch of {operator.name} {describe(operator, problem)}"
                yield Finding(f"{timer} timer", result.reason or timed, result.status == "ok")
            except CktuneError as error:
                yield Finding(f"{timer} timer", str(error), passed=False)
