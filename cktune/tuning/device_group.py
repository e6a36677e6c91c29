"""All that a run has for one model of GPU: its runners, its compilers, its log and its jobs."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from cktune.bench import harness
from cktune.bench.server import Setup
from cktune.core.errors import DeviceLost
from cktune.core.params import Problem
from cktune.devices.device import DeviceInfo
from cktune.search.space import Space, ValidConfigs
from cktune.spec.problem import describe
from cktune.store.history import History
from cktune.tuning.job import Job
from cktune.tuning.memory_check import require_capacity_for_run
from cktune.tuning.run_log import RunLog
from cktune.tuning.settings import RunSettings
from cktune.tuning.study import StudyState
from cktune.workers.code_provider import CodeProvider
from cktune.workers.inspection import inspect_providers
from cktune.workers.runner import DEFAULT_TIMEOUT, DeviceRunner
from cktune.workloads.selection import Selection
from cktune.workloads.support import drop_unsupported


class DeviceGroup(ExitStack):
    """Prepares the jobs of one model of GPU. Call `choose_configs`, then `open_jobs`."""

    log: RunLog

    def __init__(
        self, runners: Sequence[DeviceRunner], settings: RunSettings, ck_include: Path | None
    ) -> None:
        super().__init__()
        self.runners = runners
        self.jobs: list[Job] = []
        self._settings = settings
        self._timing = settings.timing(self.device)
        self._chosen: list[tuple[Selection, Problem, Mapping[Space, ValidConfigs]]] = []
        self._code_provider = self.enter_context(
            CodeProvider(
                self.device.target,
                emulated=self.device.identity.emulated,
                timeout_scale=settings.timeout / DEFAULT_TIMEOUT,
                ck_include=ck_include,
            )
        )
        for runner in runners:
            runner.code_provider = self._code_provider
        # These compile while the sweep is being counted.
        self._code_provider.builder.request(harness.all_kernels())

    @property
    def device(self) -> DeviceInfo:
        # Any runner may be given any problem, so the one with the least memory stands for all.
        return min((runner.description for runner in self.runners), key=lambda each: each.free_bytes)

    def choose_configs(self, selections: Sequence[Selection], warn: Callable[[str], None]) -> None:
        """Finds each problem's valid configs, and refuses a problem that the device cannot hold."""
        target = self.device.target
        selections = drop_unsupported(selections, target, warn, emulated=self.device.identity.emulated)
        require_capacity_for_run(selections, self.device, self._timing)
        for selection in inspect_providers(selections, self.runners, warn):
            choices = selection.choices(selection.problems(), target)
            self._chosen += [(selection, *chosen) for chosen in choices.items()]

    def open_jobs(self, model_executor: Executor, wake: Callable[[], None], *, name_device: bool) -> None:
        """Starts the log, and makes a job for each problem. `wake` is called when a config is ready."""
        settings, code_provider = self._settings, self._code_provider
        model = next((selection.model for selection, _, _ in self._chosen), None)
        log = RunLog(
            settings.results, self.device, self._timing, settings.seed, code_provider.builder.toolchain, model
        )
        self.log = self.enter_context(closing(log))
        copy_gbps = self._measure_bandwidth()
        place = f" on {self.device.identity.label}" if name_device else ""
        for selection, problem, by_space in self._chosen:
            operator = selection.operator
            studies = [
                StudyState(
                    space.implementation,
                    valid.configs,
                    log.open_study(
                        operator,
                        space.implementation,
                        problem,
                        valid.configs,
                        copy_gbps,
                        selection.inspections.get(space.implementation.provider),
                    ),
                    log,
                    settings.search_options(space.implementation, selection.max_configs),
                    code_provider,
                    model_executor,
                    wake,
                )
                for space, valid in by_space.items()
            ]
            setup = Setup(operator, problem, settings.seed, self._timing)
            label = f"{operator.name} {describe(operator, problem)}{place}"
            self.jobs.append(Job(setup, studies, label, settings.clock))

    def histories(self) -> list[History]:
        """Returns all that is known of the jobs' problems on this device, from any provider or build."""
        return self.log.histories_of({(job.setup.operator.name, job.setup.problem) for job in self.jobs})

    def abort(self) -> None:
        """Ends the workers and the compilers. Any thread may call it."""
        for runner in self.runners:
            runner.abort()
        self._code_provider.close()

    def _measure_bandwidth(self) -> float:
        for runner in self.runners[:-1]:
            # The scheduler will find this device lost too, and say so.
            with suppress(DeviceLost):
                return runner.copy_gbps(self._timing.timer)
        return self.runners[-1].copy_gbps(self._timing.timer)
