"""Kernel Tuner, at its defaults, on our kernel source and our space.

Usage: with_kernel_tuner.py SPACE.json RESULT.json
"""

import json
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
from kernel_tuner import tune_kernel

# Kernel Tuner makes each parameter a macro, so they get a prefix that the kernel's own names lack.
ENTRY = """
#include "smoothquant/smoothquant.hip"

struct Config {
    using X = bf16;
    using Q = i8;
    static constexpr bool nearest = false;
    MEMBERS
};

extern "C" __global__ void __launch_bounds__(block_size_x, P_min_blocks)
entry(unsigned short* x, float* smscale, signed char* qy, float* yscale, int m, int n) {
    const i64 grid_rows = gridDim.x * Smoothquant<Config>::D::block_m;
    smoothquant<Config>({(bf16*)x, smscale, qy, yscale, m, n, n, n, grid_rows, 127.0f});
}
"""


def tune(size: dict, flags: list[str]) -> dict:
    m, n, launches = size["m"], size["n"], size["launches"]
    names = list(launches[0]["values"])

    # Our space is no product of values. Numbering it spares Kernel Tuner a search through a million.
    def launch_of(params: dict) -> dict:
        return launches[params["number"]]

    def in_space(params: dict) -> bool:
        return launch_of(params)["threads"] == params["block_size_x"]

    def macro(name: str) -> Callable[[dict], int]:
        return lambda params: launch_of(params)["values"][name]

    rng = np.random.default_rng(0)
    row_block = (rng.random((64, n), np.float32) - np.float32(0.5)).view(np.uint32) >> 16
    x = np.resize(row_block.astype(np.uint16), (m, n))
    smscale = rng.uniform(0.001, 0.5, n).astype(np.float32)
    members = " ".join(f"static constexpr int {name} = P_{name};" for name in names)
    results, _ = tune_kernel(
        "entry",
        ENTRY.replace("MEMBERS", members),
        lambda params: launch_of(params)["blocks"],
        [x, smscale, np.zeros((m, n), np.int8), np.zeros(m, np.float32), np.int32(m), np.int32(n)],
        {
            "number": list(range(len(launches))),
            "block_size_x": sorted({launch["threads"] for launch in launches}),
        },
        grid_div_x=[],
        restrictions=in_space,
        lang="NVCUDA",
        compiler_options=flags,
        # By default the grid's size is a macro too, and no kernel would ever be found in a cache.
        defines={"block_size_x": "block_size_x", **{f"P_{name}": macro(name) for name in names}},
        quiet=True,
    )
    best = min(
        (result for result in results if isinstance(result.get("time"), float)), key=lambda r: r["time"]
    )
    return {"trials": len(results), "pick": best["number"], "time_us": best["time"] * 1e3}


if __name__ == "__main__":
    task = json.loads(Path(sys.argv[1]).read_text())
    Path(sys.argv[2]).write_text(json.dumps([tune(size, task["flags"]) for size in task["sizes"]]))
