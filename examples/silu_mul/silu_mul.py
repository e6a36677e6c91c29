"""An operator of your own whose kernel is written in CK Tile. See docs/ck.md.

cktune build examples/silu_mul/silu_mul.py --max-configs 2      # needs no GPU
cktune run examples/silu_mul/silu_mul.py --device hip
"""

import math
from pathlib import Path

import numpy as np

from cktune.custom import Bounds, Implementation, Launch, Operator, Plan, Setting, Tensor, Work, distinct_rows


class OnCkTile(Implementation):
    provider = "ck"
    sweep = Path(__file__).with_suffix(".toml")
    parameters = (
        Setting("threads", 256, "threads along a row", choices=(64, 128, 256, 512, 1024)),
        Setting("repeat_n", 1, "vectors that a thread holds"),
        Setting("vector_n", 8, "elements in one access", choices=(1, 2, 4, 8)),
    )

    def baseline(self, problem, target):
        return self.config(vector_n=math.gcd(problem.n, 8))

    def invalid(self, problem, config, target):
        return "vector_n must divide n" if problem.n % config.vector_n else None

    def plan(self, problem, config, target):
        width = config.threads * config.repeat_n * config.vector_n
        launch = Launch(
            Path(__file__).with_suffix(".hip"),
            "silu_mul",
            constants={
                "T": f"ck_tile::{problem.dtype}_t",
                "repeat_n": config.repeat_n,
                "vector_n": config.vector_n,
            },
            threads=config.threads,
            grid=(problem.m, math.ceil(problem.n / width)),
            arguments={"gate": "gate", "up": "up", "y": "y", "n": problem.n},
            # "hip" is the same compiler without CK's headers.
            toolchain="ck",
        )
        return Plan((launch,))


class SiluMul(Operator):
    """The activation of a gated MLP: silu(gate) times up."""

    name = "silu_mul"
    dimensions = ("m", "n")
    implementations = (OnCkTile(),)
    check_sizes = ("5x13", "3x1000")

    def tensors(self, problem, target):
        matrix = Tensor((problem.m, problem.n), problem.dtype)
        return {"gate": matrix, "up": matrix, "y": Tensor(matrix.shape, problem.dtype, "out")}

    def work(self, problem):
        return Work(bytes=6 * problem.m * problem.n)

    def inputs(self, problem, rng):
        shape = (distinct_rows(problem.m, problem.n), problem.n)
        return {"gate": rng.normal(0, 2, shape), "up": rng.normal(0, 2, shape)}

    def reference(self, problem, inputs, target):
        gate, up = inputs["gate"].astype(np.float64), inputs["up"].astype(np.float64)
        y = gate / (1 + np.exp(-gate)) * up
        # exp is good to two roundings of fp32; the sum, the quotient and the product add one each.
        return {"y": Bounds.around(y, np.abs(y) * 5 * 2.0**-24)}


OPERATOR = SiluMul()
