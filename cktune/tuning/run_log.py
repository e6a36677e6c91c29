"""Opens a run's log, and joins each problem to what earlier runs found out about it."""

import itertools
import time
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from cktune.bench.server import Setup
from cktune.core.errors import DeviceLost
from cktune.core.params import Problem
from cktune.core.records import Header, Study, Timing
from cktune.core.version import __version__
from cktune.search.space import Space, ValidConfigs
from cktune.search.strategies import SearchOptions
from cktune.spec.fingerprint import Fingerprinter
from cktune.spec.operator import Operator
from cktune.spec.problem import describe, option_defaults
from cktune.store.history import History, StudyKey
from cktune.store.reader import read_results
from cktune.store.writer import LogWriter
from cktune.tuning.job import Job
from cktune.tuning.study import StudyState
from cktune.workers.code_provider import CodeProvider
from cktune.workers.runner import DeviceRunner


class RunLog:
    def __init__(
        self,
        results: Path,
        runners: Sequence[DeviceRunner],
        code_provider: CodeProvider,
        timing: Timing,
        seed: int,
    ) -> None:
        self._stations = runners
        self._device = runners[0].description
        self._workshop = code_provider
        self._timing = timing
        self.jobs: list[Job] = []
        self._ids = itertools.count()
        self._fingerprinter = Fingerprinter(code_provider.builder.toolchain)
        self._known = read_results(results)
        self._known_timings = {key.timing for key in self._known.histories}
        self.notes = self._known.notes
        self._header = Header(
            run=f"{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{uuid.uuid4().hex[:8]}",
            at=time.time(),
            cktune=__version__,
            device=self._device.identity,
            driver=self._device.driver,
            runtime=self._device.runtime,
            compiler=code_provider.builder.toolchain("tile").compiler,
            seed=seed,
        )
        self.log = LogWriter(results, self._header)

    def open_job(
        self,
        operator: Operator,
        problem: Problem,
        choices: Mapping[Space, ValidConfigs],
        policy: SearchOptions,
    ) -> Job:
        tracks = []
        for space, choice in choices.items():
            study = self._study(operator, problem, space, choice)
            self.log.append(study)
            history = self._known.history(study, self._header)
            history.study = study
            history.share_faults_of(self._under_any_timing(study))
            tracks.append(
                StudyState(space.implementation, choice, self._device.target, history, self.log, policy)
            )
        setup = Setup(operator, problem, policy.seed, self._timing)
        label = f"{operator.name} {describe(operator, problem)}"
        self.jobs.append(Job(setup, tracks, self._workshop, label, self._known.histories.values()))
        return self.jobs[-1]

    def histories(self) -> list[History]:
        """All that is known of its jobs' problems on this device, from any provider or build."""
        problems = {(job.setup.operator.name, job.setup.problem) for job in self.jobs}
        return [
            history
            for key, history in self._known.histories.items()
            if (key.operator, key.problem) in problems
            and (key.device, key.timing) == (self._device.identity, self._timing)
        ]

    def close(self) -> None:
        self.log.close()

    @cached_property
    def _copy_gbps(self) -> float:
        for runner in self._stations[:-1]:
            # The scheduler will find it lost too, and say so.
            with suppress(DeviceLost):
                return runner.copy_gbps(self._workshop, self._timing.timer)
        return self._stations[-1].copy_gbps(self._workshop, self._timing.timer)

    def _under_any_timing(self, study: Study) -> list[History]:
        key, known = StudyKey.of(study, self._device.identity), self._known.histories
        keys = (key._replace(timing=timing) for timing in self._known_timings)
        return [known[key] for key in keys if key in known]

    def _study(self, operator: Operator, problem: Problem, space: Space, choice: ValidConfigs) -> Study:
        implementation, device = space.implementation, self._device
        plan = implementation.plan(problem, choice.configs[0], device.target)
        work = operator.work(problem)
        return Study(
            id=next(self._ids),
            at=time.time(),
            operator=operator.name,
            provider=implementation.provider,
            problem=problem,
            dimensions=tuple(operator.dimensions),
            defaults=option_defaults(operator, problem),
            timing=self._timing,
            build=self._fingerprinter.build(operator, implementation, plan, device.driver, device.runtime),
            baseline=choice.configs[0],
            baseline_is_shipped=implementation.baseline_is_shipped,
            total=len(choice.configs),
            bytes=work.bytes,
            flops=work.flops,
            copy_gbps=self._copy_gbps,
            peak_tflops=device.target.peak_tflops,
            cpp=implementation.cpp_recipe(problem, device.target),
        )
