"""How `cktune report` scales with the number of trials. The logs are invented; their cost is real.

python benchmarks/report_scale.py [--trials 100000] [--configs 200] [--html | --only-html]

Exits 1 unless the report takes under 4 s and 500 MiB, and ten times the trials cost at most twelve times
that. With --html, the page must also stay under 15 MB and be readable in Chromium within 1.5 s:
its summary is painted, and its tables are filled and take input.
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


class Opening(NamedTuple):
    """Seconds from asking for the page, in a browser that is already running."""

    readable: float
    cpu_seconds: float
    """What the page's main thread had used by then. It depends less on the machine's load."""
    first_plots: float
    """Until the first operator's plots are drawn, if the reader goes straight to them."""

    def __str__(self) -> str:
        return (
            f"readable in {self.readable:.2f} s ({self.cpu_seconds:.2f} s of CPU), "
            f"first plots at {self.first_plots:.2f} s"
        )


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


def invent_log(folder: Path, trials: int, configs: int) -> None:
    noise = random.Random(0)
    space = [Config(dict(zip(SPACE, values, strict=True))) for values in itertools.product(*SPACE.values())]
    device = DeviceId("hip", "gfx942", 304, "0000:0000", "Invented GPU")
    header = Header(
        run="invented", at=0, cktune="", device=device, driver="", runtime="", compiler="", seed=0
    )
    writer = LogWriter(folder, header)
    for number in range(trials // configs):
        for record in invent_study(number, noise.sample(space, configs), noise):
            writer.append(record)
    writer.close()


def time_report(folder: Path, *flags: str) -> Cost:
    start = time.perf_counter()
    command = [sys.executable, "-m", "cktune", "report", "--results", str(folder), *flags]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        sys.exit("cktune report failed")
    return Cost(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def time_opening(page_file: Path) -> Opening:
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page()
        tools = page.context.new_cdp_session(page)
        tools.send("Performance.enable")
        start = time.perf_counter()
        page.goto(page_file.as_uri())
        page.wait_for_selector(".configs tbody tr")
        # The second frame starts only once the first is painted.
        page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
        readable = time.perf_counter() - start
        metrics = {each["name"]: each["value"] for each in tools.send("Performance.getMetrics")["metrics"]}
        page.click("nav a[href='#section-0']")
        page.wait_for_selector("[data-plot=roofline][data-drawn]")
        return Opening(readable, metrics["ThreadTime"], time.perf_counter() - start)


def terminal_scales(folder: Path, trials: int, configs: int) -> bool:
    """Times the report on `folder` and on ten times its trials, and returns whether it met the limits."""
    tenfold = folder.with_name("tenfold")
    invent_log(tenfold, 10 * trials, configs)
    costs = []
    for count, logs in ((trials, folder), (10 * trials, tenfold)):
        costs.append(min(time_report(logs) for _ in range(REPEATS)))
        print(f"{count:>9,} trials: {costs[-1]}", flush=True)
    small, large = costs
    slower, larger = large.seconds / small.seconds, large.mebibytes / small.mebibytes
    print(f"ten times the trials: {slower:.1f} times the time, {larger:.1f} times the memory")
    return small.seconds < 4 and small.mebibytes < 500 and max(slower, larger) <= 12


def page_scales(folder: Path) -> bool:
    """Writes and opens the page of `folder`, and returns whether it met the limits."""
    page = folder.with_name("report.html")
    cost = time_report(folder, "--format", "html", "-o", str(page))
    megabytes = page.stat().st_size / 1e6
    print(f"HTML: {megabytes:.1f} MB, written in {cost}")
    openings = sorted(time_opening(page) for _ in range(REPEATS))
    print(*openings, f"load: {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores", sep="\n")
    return megabytes < 15 and openings[REPEATS // 2].readable < 1.5


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--trials", type=int, default=100_000)
    parser.add_argument("--configs", type=int, default=200, help="for each size, up to 4800")
    parser.add_argument("--html", action="store_true", help="also time the page")
    parser.add_argument("--only-html", action="store_true", help="time nothing but the page")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "results")
        invent_log(folder, arguments.trials, arguments.configs)
        met = arguments.only_html or terminal_scales(folder, arguments.trials, arguments.configs)
        if arguments.html or arguments.only_html:
            met &= page_scales(folder)
    sys.exit(0 if met else 1)


if __name__ == "__main__":
    main()
