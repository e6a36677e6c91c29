"""What a trial of `tuner_race.py` costs here, and in another checkout of cktune, in turns.

Usage: python benchmarks/trial_cost.py OTHER_CHECKOUT [ROUNDS]
"""

import json
import os
import statistics
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from tuner_race import HERE, SIZES, SPACE, timed


def milliseconds(checkout: Path, scratch: Path, results: str) -> float:
    """Returns the wall time a trial. A run finds compiled whatever an earlier one in `scratch` has."""
    outer = os.environ.get("PYTHONPATH", "")
    os.environ["PYTHONPATH"] = os.pathsep.join([str(checkout.resolve()), outer])
    words = ["run", "smoothquant", "--sizes", *SIZES, "--device", "cuda", "--sweep", SPACE, "--json"]
    seconds, printed = timed(["-P", "-m", "cktune", *words, "--results", scratch / results], scratch)
    os.environ["PYTHONPATH"] = outer
    return seconds / json.loads(printed)["measured"] * 1e3


def main(other: str, rounds: str = "3") -> None:
    checkouts = {"other": Path(other), "this": HERE.parent}
    costs: dict[tuple[str, str], list[float]] = defaultdict(list)
    for _ in range(int(rounds)):
        for name, checkout in checkouts.items():
            with tempfile.TemporaryDirectory() as scratch:
                for cache in ("empty", "warm"):
                    costs[cache, name].append(milliseconds(checkout, Path(scratch), cache))
                    print(f"{name}, {cache} cache: {costs[cache, name][-1]:.1f} ms a trial", flush=True)
    for cache in ("empty", "warm"):
        other_ms, this_ms = (statistics.median(costs[cache, name]) for name in checkouts)
        print(f"{cache} cache: {this_ms:.1f} ms against {other_ms:.1f}, {this_ms / other_ms:.2f}x")


if __name__ == "__main__":
    main(*sys.argv[1:])
