"""The rest of what the first owner of a new GPU wants to know, beside whether the kernels are right."""

import platform
import statistics
from collections.abc import Iterator
from dataclasses import dataclass

from cktune.api.selection import Selection
from cktune.model.errors import CktuneError
from cktune.model.records import Timing
from cktune.model.version import __version__
from cktune.operators.problems import describe
from cktune.tuning.bench.bench import Setup
from cktune.tuning.candidate import Candidate, Workshop
from cktune.tuning.control import take_samples
from cktune.tuning.station import Station

_SAMPLES = 3


@dataclass(frozen=True)
class Finding:
    subject: str
    text: str
    passed: bool = True


def self_test(station: Station, selection: Selection) -> Iterator[Finding]:
    """The versions in play, then the selection's baseline launched and timed under each of the timers."""
    device, operator = station.description, selection.operator
    identity = device.identity
    with Workshop(device.target, emulated=identity.emulated, resources=False) as workshop:
        yield Finding("cktune", f"{__version__}, Python {platform.python_version()}, {platform.platform()}")
        yield Finding("device", f"{identity.name} ({identity.label}), wave{device.target.wave_size}")
        yield Finding(
            "software", f"{device.driver}, {device.runtime}, {workshop.builder.toolchain('tile').compiler}"
        )
        problem = selection.problems(operator.check_sizes)[0]
        implementation = selection.spaces[0].implementation
        baseline = Candidate(
            implementation, problem, implementation.baseline(problem, device.target), device.target
        )
        for timer in device.timers:
            setup = Setup(operator, problem, 0, Timing(timer, "warm"))
            try:
                time_us = statistics.median(take_samples(station, workshop, setup, baseline, _SAMPLES))
                verdict = station.check(workshop, setup, baseline)
                timed = f"{time_us:,.2f} µs a launch of {operator.name} {describe(operator, problem)}"
                yield Finding(f"{timer} timer", verdict.reason or timed, verdict.status == "ok")
            except CktuneError as error:
                yield Finding(f"{timer} timer", str(error), passed=False)
