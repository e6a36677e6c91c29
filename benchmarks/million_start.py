"""How long `cktune run` takes to log its first trial, from an empty cache, on a million combinations.

    python benchmarks/million_start.py [--device cpu]

Exits 1 if that is over 10 s.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

LIMIT_SECONDS = 10
SWITCHES = {"pad_n": [True, False], "max3": [True, False], "cache_hint": ["none", "load", "store", "both"]}
SWEEPS = {
    "mostly invalid": {
        **SWITCHES,
        "repeat_m": [1, 2, 3, 4, 8],
        "repeat_n": [1, 2, 3, 4, 6, 7, 8, 16],
        "thread_per_block_m": [1, 2, 4, 8],
        "thread_per_block_n": [64, 128, 256, 512, 1024],
        "vector_n": [1, 2, 4, 8, 16],
        "two_pass": [False, True],
        "recompute": [False, True],
        "persistent": [0, 1],
        "min_blocks": [1, 2],
    },
    "all valid": {
        **SWITCHES,
        "pad_n": [True],
        "two_pass": [True],
        "repeat_m": [1, 2, 3, 4],
        "repeat_n": [1, 2, 3, 4, 5, 6, 7, 8],
        "thread_per_block_m": [1, 2, 3, 4],
        "thread_per_block_n": [64, 128, 256],
        "vector_n": [1, 2, 4, 8],
        "persistent": list(range(41)),
        "min_blocks": [1, 2],
    },
}


def first_trial(folder: Path, device: str) -> tuple[float, float, int]:
    """Seconds on the clock, CPU seconds of the tuner and its compilers, and how many configs are valid."""
    command = [sys.executable, "-m", "cktune", "run", "smoothquant", "--sizes", "16x4096", "--budget", "1h"]
    command += ["--device", device, "--sweep", str(folder / "sweep.toml"), "--results", str(folder)]
    started = time.monotonic()
    process = subprocess.Popen(command, env={**os.environ, "CKTUNE_CACHE": str(folder / "cache")})
    try:
        while process.poll() is None:
            lines = [line for log in folder.glob("logs/*") for line in log.read_text().split("\n")[:-1]]
            records = {record["type"]: record for record in map(json.loads, lines)}
            if "trial" in records:
                ticks = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()[11:15]
                cpu_seconds = sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")
                return time.monotonic() - started, cpu_seconds, records["study"]["total"]
            time.sleep(0.05)
        raise SystemExit("The run ended before its first trial.")
    finally:
        process.kill()
        process.wait()


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--device", default="auto")
    device, slowest = parser.parse_args().device, 0.0
    for name, values in SWEEPS.items():
        with tempfile.TemporaryDirectory() as folder:
            lines = (f"{parameter} = {json.dumps(listed)}\n" for parameter, listed in values.items())
            Path(folder, "sweep.toml").write_text("[[space]]\n" + "".join(lines))
            seconds, cpu_seconds, valid = first_trial(Path(folder), device)
        slowest = max(slowest, seconds)
        print(
            f"{name}: {math.prod(map(len, values.values())):,} combinations, {valid:,} valid; "
            f"first trial after {seconds:.1f} s ({cpu_seconds:.1f} s of CPU time)"
        )
    return int(slowest > LIMIT_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
