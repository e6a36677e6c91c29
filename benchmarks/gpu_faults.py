"""Shows that a run survives an illegal access and a kernel that spins past the timeout.

    python benchmarks/gpu_faults.py [--device cuda]

Each fault is followed by a good config. The spin ends by itself after 10 s. Exits 1 unless every row is as it
should be.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

from cktune.core.records import Trial
from cktune.devices.device import DeviceInfo
from cktune.operators.registry import find_operator
from cktune.tuning.job import Job
from cktune.tuning.observer import Observer
from cktune.tuning.run import run
from cktune.tuning.settings import RunSettings
from cktune.workloads.selection import Selection

OPERATOR = Path(__file__).with_name("gpu_faults_operator") / "faults.py"
EXPECTED = [
    ("none", "ok"),
    ("illegal_access", "crashed"),
    ("none", "ok"),
    ("spin", "timeout"),
    ("none", "ok"),
]


class Printer(Observer):
    def __init__(self) -> None:
        self.rows: list[tuple[str, str]] = []
        self._started = time.monotonic()

    def device_opened(self, asked: str, device: DeviceInfo) -> None:
        print(f"{device.name}: {device.identity.name}", flush=True)

    def trial_finished(self, job: Job, trial: Trial) -> None:
        self.rows.append((trial.config.fault, trial.status))
        detail = f"{trial.measurement.time_us:.2f} us" if trial.measurement else trial.reason
        seconds = time.monotonic() - self._started
        print(f"{seconds:5.1f} s  {trial.config.fault:<15} {trial.status:<8} {detail}", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--device", default="auto")
    device, printer = parser.parse_args().device, Printer()
    with tempfile.TemporaryDirectory() as results:
        settings = RunSettings(device, Path(results), budget=600, timeout=3, strategy="exhaustive")
        run([Selection(find_operator(str(OPERATOR)))], settings, printer)
    print("Survived both." if printer.rows == EXPECTED else f"FAILED: expected {EXPECTED}")
    return int(printer.rows != EXPECTED)


if __name__ == "__main__":
    sys.exit(main())
