"""The records that a run writes. They are the log format: see docs/formats.md before changing one."""

from dataclasses import dataclass, field
from typing import Literal

from cktune.core.cpp_recipe import CppRecipe
from cktune.core.errors import Status
from cktune.core.model_layers import ModelLayers
from cktune.core.params import Config, Params, Problem

CPU_CAVEAT = "Times on the cpu device say nothing about a GPU."
PYTHON = "Python"
"""The `compiler` of a build that runs Python rather than kernels that cktune compiled."""


@dataclass(frozen=True, slots=True)
class DeviceId:
    """Identifies a device model. One GPU has several marketing names, so `name` is only for display."""

    kind: str
    arch: str
    compute_units: int
    pci_id: str
    name: str = field(default="", compare=False)

    @property
    def emulated(self) -> bool:
        return self.kind == "cpu"

    @property
    def label(self) -> str:
        if self.emulated:
            return f"{self.kind}-{self.arch}"
        return f"{self.kind}-{self.arch}-{self.compute_units}cu-{self.pci_id.replace(':', '-')}"


@dataclass(frozen=True, slots=True)
class Timing:
    """How a time was measured: the timer and the state of the cache."""

    timer: str
    """`graph`, `stream`, or `host` on the cpu device."""
    cache: str
    """`cold` or `warm`."""


@dataclass(frozen=True, slots=True)
class Build:
    """The code and software versions behind a measurement. A change to any of them makes it stale."""

    source: str
    """A hash of what ran: the kernels, their flags, the revisions and a user's Python file."""
    compiler: str
    driver: str
    runtime: str
    method: str = ""
    """A hash of the code that checked and timed it."""
    revision: str = "1"
    """The implementation's revision. Only this revision may launch a bundle's objects."""
    file: str = ""
    """The hash of the user's file that defines the implementation; empty for a built-in one."""
    packages: str = ""
    """For Python that is run, the packages' versions and a hash of the files that hold its kernels."""


@dataclass(frozen=True, slots=True)
class Resources:
    """The resources that a compiled kernel uses; for several launches, the worst value of each."""

    registers: int
    lds_bytes: int
    spill_bytes: int
    occupancy: float
    """Resident waves as a fraction of the most that the chip holds."""


@dataclass(frozen=True, slots=True)
class Measurement:
    """The time per launch in microseconds: the median, its 95% interval, and the samples."""

    time_us: float
    ci_us: tuple[float, float]
    samples_us: tuple[float, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class Header:
    """The first line of a log."""

    type: Literal["header"] = "header"
    format: Literal["cktune.log"] = "cktune.log"
    version: int = 1
    run: str
    at: float
    """Seconds since the epoch, here and in every record."""
    cktune: str
    device: DeviceId
    driver: str
    runtime: str
    compiler: str
    seed: int
    model: ModelLayers | None = None
    """What `--model` derived, if the run had one."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Study:
    """One implementation tuned for one problem. It holds all that a report needs to know of the operator."""

    type: Literal["study"] = "study"
    id: int
    """Unique within its log; trials and races refer to it."""
    at: float
    operator: str
    provider: str
    problem: Problem
    dimensions: tuple[str, ...]
    """The keys of `problem` that make up a size, in order."""
    defaults: Params
    """The options' defaults at this size, so that a table can show only those that differ."""
    timing: Timing
    build: Build
    baseline: Config
    baseline_is_shipped: bool = False
    """True if the baseline is the kernel that users run untuned. Other providers then use it as theirs."""
    total: int
    """The number of valid configs in the sweep."""
    bytes: int
    flops: int
    copy_gbps: float | None = None
    """The device's measured copy bandwidth, counting bytes read and written."""
    peak_tflops: float | None = None
    """The device's nominal matrix rate for the data type of this problem's operands."""
    cpp: CppRecipe | None = None
    """How trials' `details` become C++ types, and the provider's default kernels for other sizes."""
    details: Params | None = None
    """What the provider said of this problem when it was tuned, such as the name of a server's file."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Trial:
    """The result of checking one config and timing it with a few screening samples."""

    type: Literal["trial"] = "trial"
    study: int
    at: float
    config: Config
    status: Status
    reason: str = ""
    known_fault: bool = False
    """True for an `edge` failure documented for the whole provider. It is exported with a warning."""
    measurement: Measurement | None = None
    control_us: float | None = None
    """The time of the control config, a fixed config timed again just after this trial to detect drift."""
    disturbed: bool = False
    """True if timed on a busy or drifting device. Reports show it, and the next run measures it again."""
    retried: bool = False
    """True if the config passed after a logged crash or timeout, which then no longer counts elsewhere."""
    resources: Resources | None = None
    layout: str | None = None
    details: Params | None = None
    """Values derived from the config, such as a provider's template arguments."""
    objects: tuple[str, ...] = ()
    """The digests of the code objects that ran. A kernel can compile differently in another batch."""
    other_source: str | None = None
    """A hash of the kernel files that this config launches and the baseline does not, if there are any."""


@dataclass(frozen=True, slots=True)
class Entrant:
    """One config in a race, with its measurement there."""

    config: Config
    measurement: Measurement


@dataclass(frozen=True, slots=True, kw_only=True)
class Race:
    """The finalists and the baseline, timed again in turns on one device."""

    type: Literal["race"] = "race"
    study: int
    at: float
    entrants: tuple[Entrant, ...]
    control_us: float | None = None
    disturbed: bool = False
    doubt: str | None = None
    """Why the race's own times mark it as disturbed. Empty if they do not; None if they were not judged."""
