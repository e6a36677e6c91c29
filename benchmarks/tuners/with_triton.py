"""Triton's autotuner, at its defaults, on its own kernel.

Usage: with_triton.py SPACE.json RESULT.json
"""

import json
import sys
from pathlib import Path

import triton
from smoothquant_peers import make_tensors, triton_smoothquant

CONFIGS = [
    triton.Config({"BLOCK": block}, num_warps=warps, num_stages=stages, maxnreg=registers)
    for block in (512, 1024, 2048, 4096, 8192)
    for warps in (4, 8, 16)
    for stages in (1, 2, 3, 4, 5)
    for registers in (None, 64)
]


def tune(m: int, n: int) -> dict:
    kernel = triton.heuristics({"ONE_PASS": lambda args: args["BLOCK"] >= args["n"]})(triton_smoothquant)
    tuner = triton.autotune(CONFIGS, key=["n"])(kernel)
    tuner[(m,)](*make_tensors(m, n).values(), n)
    return {
        "trials": len(tuner.configs_timings),
        "time_us": tuner.configs_timings[tuner.best_config][0] * 1e3,
    }


if __name__ == "__main__":
    task = json.loads(Path(sys.argv[1]).read_text())
    Path(sys.argv[2]).write_text(json.dumps([tune(size["m"], size["n"]) for size in task["sizes"]]))
