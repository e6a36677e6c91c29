"""What each command costs on sweeps just under the limit of 10 million combinations.

    python benchmarks/largest_sweep.py [--limit SECONDS]

A command is stopped at its first trial, after the limit of wall time, or at 3 GiB.
"""

import argparse
import json
import math
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

MOST_BYTES = 3 * 2**30
SWEEPS = {
    "smoothquant": {
        "two_pass": [True],
        "max3": [True, False],
        "cache_hint": ["none", "load", "store", "both"],
        "repeat_m": [1, 2, 3, 4],
        "repeat_n": [1, 2, 3, 4, 5, 6, 7, 8],
        "thread_per_block_m": [1, 2, 3, 4],
        "thread_per_block_n": [64, 128, 256],
        "vector_n": [1, 2, 4, 8],
        "persistent": list(range(403)),
        "min_blocks": [1, 2],
    },
    "fused_moe": {
        "pipeline": ["fused", "split"],
        "block_m": [16, 32, 48, 64, 96, 128, 256],
        **{f"block_n{g}": [64, 128, 256] for g in (0, 1)},
        **{f"block_k{g}": [32, 64, 128] for g in (0, 1)},
        **{f"warp_per_block_m{g}": [1, 2] for g in (0, 1)},
        **{f"warp_per_block_n{g}": [1, 2, 4] for g in (0, 1)},
        **{f"warp_tile{g}": ["16x16x32", "32x32x16"] for g in (0, 1)},
        "warp_per_block_k0": [1, 2],
        "pipeline_depth": [2, 3, 4],
        "stream_weights": [False, True],
        "chiplets": [1, 2, 4, 6, 8],
    },
}
SIZES = {"smoothquant": "{}x4096", "fused_moe": "{}x256x128x4x2"}
# Each command's words, and the first dimension of its sizes.
COMMANDS = [
    ("run --dry-run --target gfx942", "16"),
    ("run --dry-run --target gfx942", "1..4096"),
    ("run --device cpu --budget 1h", "1..64"),
    ("check --device cpu --max-configs 2", "16"),
    ("list --max-configs 2", "16"),
    ("build", "16"),
]


def measure(command: list[str], folder: Path, limit: float) -> str:
    """Returns how the command ended, with the CPU time and peak memory of its main process."""
    with (folder / "output").open("w") as output:
        process = subprocess.Popen(command, cwd=folder, stdout=output, stderr=output)
    watched, seconds, peak, outcome = psutil.Process(process.pid), 0.0, 0, ""
    deadline = time.monotonic() + limit
    while not outcome and process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            seconds, peak = sum(watched.cpu_times()[:2]), max(peak, watched.memory_info().rss)
        if any('"trial"' in log.read_text() for log in folder.glob("results/logs/*")):
            outcome = "first trial"
        elif time.monotonic() > deadline or peak > MOST_BYTES:
            outcome = "stopped"
        time.sleep(0.02)
    last = "".join((folder / "output").read_text().strip().splitlines()[-1:])
    process.terminate()
    process.wait()
    return f"{outcome or f'exit {process.returncode}'}, {seconds:.1f} s, {peak / 2**20:,.0f} MiB: {last[:70]}"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--limit", type=float, default=600)
    limit = parser.parse_args().limit
    for operator, values in SWEEPS.items():
        print(f"{operator}: {math.prod(map(len, values.values())):,} combinations")
        for words, first in COMMANDS:
            with tempfile.TemporaryDirectory() as folder:
                lines = (f"{parameter} = {json.dumps(listed)}\n" for parameter, listed in values.items())
                Path(folder, "sweep.toml").write_text("[[space]]\n" + "".join(lines))
                size = SIZES[operator].format(first)
                command = [sys.executable, "-m", "cktune", *words.split(), operator, "--sweep", "sweep.toml"]
                result = measure([*command, "--sizes", size], Path(folder), limit)
            print(f"  {words} --sizes {size}: {result}", flush=True)


if __name__ == "__main__":
    main()
