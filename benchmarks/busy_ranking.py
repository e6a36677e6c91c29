"""Whether runs on the cpu device pick the right config while a rival process takes the cores in bursts.

    python benchmarks/busy_ranking.py [--runs 20] [--no-rival]

The kernel's time is proportional to its parameter `cost`, so the true ranking is known. Exits 1 if a run
picks a config over 5% slower than the best without saying that it was disturbed, calls a config tied that is
30% slower than the best, or shows a time over 3% below the winner's.
"""

import argparse
import multiprocessing
import os
import random
import sys
import tempfile
import time
import warnings
from collections import Counter
from pathlib import Path

import cktune

OPERATOR = Path(__file__).with_name("busy_ranking_operator") / "spin.py"
BEST_COST = 100
# Bursts and pauses last from 1 ms to 1 s, evenly on a logarithmic scale.
BURST_EXPONENTS = (-3, 0)
RIVAL_SECONDS = 600


def rival(core: int, seed: int) -> None:
    """Keeps `core` busy in bursts, until its parent ends or RIVAL_SECONDS have passed."""
    os.sched_setaffinity(0, {core})
    parent, rng, deadline = os.getppid(), random.Random(seed), time.monotonic() + RIVAL_SECONDS
    while os.getppid() == parent and time.monotonic() < deadline:
        burst_ends = time.monotonic() + 10 ** rng.uniform(*BURST_EXPONENTS)
        while time.monotonic() < burst_ends:
            pass
        time.sleep(10 ** rng.uniform(*BURST_EXPONENTS))


def one_run(seed: int) -> dict[str, bool]:
    """Tunes into an empty folder, and returns which of the outcomes that are counted hold."""
    with tempfile.TemporaryDirectory() as results, warnings.catch_warnings(action="ignore"):
        table = cktune.tune(OPERATOR, device="cpu", results=results, seed=seed)
    cost = table["config"].map(lambda config: config["cost"])
    right, disturbed = cost[0] <= 1.05 * BEST_COST, bool(table["disturbed"][0])
    return {
        "picked within 5%": right,
        "said disturbed": disturbed,
        "FAULT: wrong pick, not disturbed": not (right or disturbed),
        "FAULT: tied, but 30% slower": (table["tied"] & (cost >= 1.3 * BEST_COST)).any(),
        "FAULT: a time below the winner's": (table["time_us"] * 1.03 < table["time_us"][0]).any(),
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--no-rival", action="store_true")
    arguments = parser.parse_args()
    print(f"Load average at the start: {os.getloadavg()[0]:.1f}")
    for core in () if arguments.no_rival else os.sched_getaffinity(0):
        # With the seed in common, the bursts begin on all cores at once.
        multiprocessing.Process(target=rival, args=(core, 0), daemon=True).start()
    counts: Counter[str] = Counter()
    started = time.monotonic()
    for seed in range(arguments.runs):
        counts.update({outcome: int(holds) for outcome, holds in one_run(seed).items()})
    for outcome, count in counts.items():
        print(f"{count:3} of {arguments.runs} {outcome}")
    print(f"{time.monotonic() - started:.0f} s; load average at the end: {os.getloadavg()[0]:.1f}")
    return any(count for outcome, count in counts.items() if outcome.startswith("FAULT"))


if __name__ == "__main__":
    sys.exit(main())
