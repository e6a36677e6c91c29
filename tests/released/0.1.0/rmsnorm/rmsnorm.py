import math
from pathlib import Path

import numpy as np

from cktune.custom import Bounds, Implementation, Launch, Operator, Plan, Setting, Tensor, Work, distinct_rows

EPSILON = 1e-6


class RowPerBlock(Implementation):
    sweep = Path(__file__).with_suffix(".toml")
    parameters = (
        Setting("threads", 256, "threads along a row", choices=(64, 128, 256, 512, 1024)),
        Setting("repeat_n", 1, "vectors that a thread holds"),
        Setting("vector_n", 8, "elements in one access", choices=(1, 2, 4, 8)),
    )

    def baseline(self, problem, target):
        vector_n = math.gcd(problem.n, 8)
        return self.config(vector_n=vector_n, repeat_n=math.ceil(problem.n / (256 * vector_n)))

    def invalid(self, problem, config, target):
        if config.threads * config.repeat_n * config.vector_n < problem.n:
            return "the tile must be as wide as the row"
        return "vector_n must divide n" if problem.n % config.vector_n else None

    def plan(self, problem, config, target):
        constants = {"T": problem.dtype, "repeat_n": config.repeat_n, "vector_n": config.vector_n}
        fields = {"x": "x", "weight": "weight", "y": "y", "m": problem.m, "n": problem.n, "epsilon": EPSILON}
        source = Path(__file__).with_suffix(".hip")
        return Plan((Launch(source, "rmsnorm", constants, config.threads, (problem.m,), fields),))


class RmsNorm(Operator):
    """Divide each row of x by its root mean square, and scale each column."""

    name = "rmsnorm"
    dimensions = ("m", "n")
    implementations = (RowPerBlock(),)
    check_sizes = ("5x13", "7x1000")

    def tensors(self, problem, target):
        return {
            "x": Tensor((problem.m, problem.n), problem.dtype),
            "weight": Tensor((problem.n,), problem.dtype),
            "y": Tensor((problem.m, problem.n), problem.dtype, "out"),
        }

    def work(self, problem):
        return Work(bytes=4 * problem.m * problem.n + 2 * problem.n)

    def inputs(self, problem, rng):
        rows = distinct_rows(problem.m, problem.n)
        # Rows of unlike magnitude expose a scale taken from the wrong row.
        x = rng.normal(size=(rows, problem.n)) * rng.uniform(0.1, 10, (rows, 1))
        return {"x": x, "weight": rng.uniform(0.5, 1.5, problem.n)}

    def edge_inputs(self, problem, inputs, rng):
        return {"zero rows": {"x": np.zeros_like(inputs["x"])}}

    def reference(self, problem, inputs, target):
        x, weight = inputs["x"].astype(np.float64), inputs["weight"].astype(np.float64)
        y = x / np.sqrt(np.mean(x * x, axis=1, keepdims=True) + EPSILON) * weight
        # At worst each of the n fp32 additions rounds the same way, and the root halves that.
        return {"y": Bounds.around(y, np.abs(y) * (problem.n / 2 + 8) * 2.0**-24)}


OPERATOR = RmsNorm()
