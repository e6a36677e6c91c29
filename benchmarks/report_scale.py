"""How `cktune report` scales with the number of trials. The logs are invented; their cost is real.

python benchmarks/report_scale.py [--trials 100000] [--html]

Exits 1 unless the report takes under 4 s and 500 MiB, and ten times the trials cost at most twelve times
that. With --html, the page must also stay under 15 MB and open in Chromium within 3 s.
"""

import argparse
import itertools
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from cktune.core.params import Config, Params, Problem
from cktune.core.records import Build, DeviceId, Entrant, Header, Race, Resources, Study, Timing, Trial
from cktune.core.statistics import summarise
from cktune.store.writer import LogWriter

CONFIGS_A_SIZE = 200
REPEATS = 3
SPACE = {
    "repeat_m": (1, 2),
    "repeat_n": (1, 2, 3, 4, 7),
    "thread_per_block_m": (1, 2, 4),
    "thread_per_block_n": (64, 128, 256, 512, 1024),
    "vector_n": (1, 2, 4, 8),
    "two_pass": (False, True),
    "max3": (False, True),
    "cache_hint": ("none", "stream"),
}


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    mebibytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s ({self.cpu_seconds:.2f} s of CPU), {self.mebibytes:.0f} MiB"


def invent_study(number: int, configs: list[Config], noise: random.Random) -> Iterator[Study | Trial | Race]:
    m, n = number + 1, 8192
    yield Study(
        id=number,
        at=number,
        operator="invented",
        provider="native",
        problem=Problem(m=m, n=n, dtype="bf16"),
        dimensions=("m", "n"),
        defaults=Params(),
        timing=Timing("stream", "cold"),
        build=Build("none", "none", "none", "none"),
        baseline=configs[0],
        total=len(configs),
        bytes=3 * m * n,
        flops=0,
        copy_gbps=4000.0,
    )
    times = {config: (3 + m / 100) * (1 + 1 / config.vector_n + noise.random()) for config in configs}
    for index, config in enumerate(configs):
        failed = index % 50 == 49
        yield Trial(
            study=number,
            at=number + noise.random() / 2,
            config=config,
            status="wrong" if failed else "ok",
            reason=f"qy[{index}, {number}] is 3, not 5" if failed else "",
            measurement=None
            if failed
            else summarise([times[config] * noise.gauss(1, 0.01) for _ in range(7)]),
            control_us=round(noise.gauss(10, 0.05), 4),
            resources=Resources(8 * config.repeat_n * config.repeat_m + config.vector_n, 64, 0, 1.0),
        )
    finalists = [configs[0], *sorted(configs[1:49], key=times.__getitem__)[:7]]
    entrants = (
        Entrant(c, summarise([times[c] * noise.gauss(1, 0.01) for _ in range(30)])) for c in finalists
    )
    yield Race(study=number, at=number + 0.5, entrants=tuple(entrants))


def invent_log(folder: Path, trials: int) -> None:
    noise = random.Random(0)
    space = [Config(dict(zip(SPACE, values, strict=True))) for values in itertools.product(*SPACE.values())]
    device = DeviceId("hip", "gfx942", 304, "0000:0000", "Invented GPU")
    header = Header(
        run="invented", at=0, cktune="", device=device, driver="", runtime="", compiler="", seed=0
    )
    writer = LogWriter(folder, header)
    for number in range(trials // CONFIGS_A_SIZE):
        for record in invent_study(number, noise.sample(space, CONFIGS_A_SIZE), noise):
            writer.append(record)
    writer.close()


def time_report(folder: Path, *flags: str) -> Cost:
    start = time.perf_counter()
    command = [sys.executable, "-m", "cktune", "report", "--results", str(folder), *flags]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        sys.exit("cktune report failed")
    return Cost(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def time_opening(page_file: Path) -> float:
    """Seconds from asking for the page until all its plots are drawn, in a browser already running."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        start = time.perf_counter()
        page.goto(page_file.as_uri())
        page.wait_for_selector("html[data-drawn]", state="attached")
        return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--trials", type=int, default=100_000)
    parser.add_argument("--html", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folders = {trials: Path(scratch, str(trials)) for trials in (arguments.trials, 10 * arguments.trials)}
        costs = []
        for trials, folder in folders.items():
            invent_log(folder, trials)
            costs.append(min(time_report(folder) for _ in range(REPEATS)))
            print(f"{trials:>9,} trials: {costs[-1]}", flush=True)
        small, large = costs
        slower, larger = large.seconds / small.seconds, large.mebibytes / small.mebibytes
        print(f"ten times the trials: {slower:.1f} times the time, {larger:.1f} times the memory")
        met = small.seconds < 4 and small.mebibytes < 500 and max(slower, larger) <= 12
        if arguments.html:
            page = Path(scratch, "report.html")
            cost = time_report(folders[arguments.trials], "--format", "html", "-o", str(page))
            megabytes, seconds = page.stat().st_size / 1e6, min(time_opening(page) for _ in range(REPEATS))
            print(f"HTML: {megabytes:.1f} MB, written in {cost}; opens in {seconds:.2f} s")
            met = met and megabytes < 15 and seconds < 3
    sys.exit(0 if met else 1)


if __name__ == "__main__":
    main()
