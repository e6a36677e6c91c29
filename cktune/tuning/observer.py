"""The hooks through which a run reports its progress. The run itself never prints."""

import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING

from cktune.core.errors import CktuneWarning
from cktune.core.records import Trial
from cktune.devices.device import DeviceInfo

if TYPE_CHECKING:
    from cktune.tuning.job import Job


class Observer:
    """Passes warnings on to Python's `warnings`, and ignores the rest."""

    def note(self, text: str) -> None: ...

    def warn(self, text: str) -> None:
        warnings.warn(text, CktuneWarning, stacklevel=2)

    def device_opened(self, asked: str, device: DeviceInfo) -> None: ...

    def run_started(self, jobs: Sequence["Job"], deadline: float) -> None: ...

    def job_started(self, job: "Job") -> None: ...

    def trial_finished(self, job: "Job", trial: Trial) -> None: ...

    def job_finished(self, job: "Job") -> None: ...
