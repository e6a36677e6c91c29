"""A run's log on one model of GPU, and what earlier runs logged in the same folder."""

import itertools
import time
import uuid
from collections.abc import Callable, Collection, Container, Sequence
from pathlib import Path

from cktune.build.toolchain import Toolchain
from cktune.core.model_layers import ModelLayers
from cktune.core.params import Config, Problem
from cktune.core.records import Header, Race, Study, Timing, Trial
from cktune.core.version import __version__
from cktune.devices.device import DeviceInfo
from cktune.spec.fingerprint import Fingerprinter
from cktune.spec.operator import Implementation, Operator
from cktune.spec.problem import option_defaults
from cktune.spec.python import Inspection
from cktune.store.history import History, StudyKey
from cktune.store.reader import ModelRun, read_results
from cktune.store.writer import LogWriter


class RunLog:
    def __init__(
        self,
        results: Path,
        device: DeviceInfo,
        timing: Timing,
        seed: int,
        toolchain: Callable[[str], Toolchain],
        model: ModelLayers | None = None,
    ) -> None:
        self.device = device
        self._timing = timing
        self._ids = itertools.count()
        self.fingerprinter = Fingerprinter(toolchain)
        self._known = read_results(results)
        self._known_timings = {key.timing for key in self._known.histories}
        self.notes = self._known.notes
        """What could not be read of the earlier logs."""
        self._header = Header(
            run=f"{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{uuid.uuid4().hex[:8]}",
            at=time.time(),
            cktune=__version__,
            device=device.identity,
            driver=device.driver,
            runtime=device.runtime,
            compiler=toolchain("tile").compiler,
            seed=seed,
            model=model,
        )
        self._writer = LogWriter(results, self._header)
        self.path = self._writer.path

    @property
    def histories(self) -> Collection[History]:
        """Returns the history of every study in the folder, this run's included."""
        return self._known.histories.values()

    @property
    def model_runs(self) -> list[ModelRun]:
        """Returns this run, if it tunes a model."""
        header = self._header
        return [ModelRun(header.model, header.device, self._timing, header.at)] if header.model else []

    def open_study(
        self,
        operator: Operator,
        implementation: Implementation,
        problem: Problem,
        configs: Sequence[Config],
        copy_gbps: float,
        inspection: Inspection | None,
    ) -> History:
        """Logs a study of `configs`, the baseline first, and returns what earlier runs found out about it."""
        device, work = self.device, operator.work(problem)
        plan = implementation.plan(problem, configs[0], device.target)
        study = Study(
            id=next(self._ids),
            at=time.time(),
            operator=operator.name,
            provider=implementation.provider,
            problem=problem,
            dimensions=tuple(operator.dimensions),
            defaults=option_defaults(operator, problem),
            timing=self._timing,
            build=self.fingerprinter.build(
                operator,
                implementation,
                plan,
                device.driver,
                device.runtime,
                inspection.packages if inspection else "",
            ),
            baseline=configs[0],
            baseline_is_shipped=implementation.baseline_is_shipped,
            total=len(configs),
            bytes=work.bytes,
            flops=work.flops,
            copy_gbps=copy_gbps,
            peak_tflops=device.target.peak_tflops_in(work.operands),
            cpp=implementation.cpp_recipe(problem, device.target),
            details=inspection.details.get(problem) if inspection else None,
        )
        self._writer.append(study)
        history = self._known.history(study, self._header)
        history.study = study
        history.share_faults_of(self._under_any_timing(study))
        return history

    def append(self, record: Trial | Race) -> None:
        self._writer.append(record)

    def histories_of(self, problems: Container[tuple[str, Problem]]) -> list[History]:
        """Returns the histories of these operators' problems, on this device and under this timing."""
        return [
            history
            for key, history in self._known.histories.items()
            if (key.operator, key.problem) in problems
            and (key.device, key.timing) == (self.device.identity, self._timing)
        ]

    def close(self) -> None:
        self._writer.close()

    def _under_any_timing(self, study: Study) -> list[History]:
        key, known = StudyKey.of(study, self.device.identity), self._known.histories
        keys = (key._replace(timing=timing) for timing in self._known_timings)
        return [known[key] for key in keys if key in known]
