"""An operator whose configs depend on the state of memory, or reach outside their tensors."""

from pathlib import Path

import numpy as np

from cktune.custom import Bounds, Implementation, Launch, Operator, Plan, Setting, Tensor, Work

FAULTS = (
    *("none", "float_max_workspace", "int_max_workspace", "max_output", "min_workspace", "cached_result"),
    *(
        "skips_if_zero",
        "aligned_input",
        "aligned_output",
        "needs_misaligned",
        "unused_read",
        "unused_gap_read",
    ),
    *("read_before", "wrapped_read", "null_read", "near_write", "far_write", "gap_write", "long_copy"),
    *("workspace_overrun", "rewrites_input"),
)


class Kernel(Implementation):
    sweep = Path(__file__).with_suffix(".toml")
    parameters = (Setting("fault", "none", choices=FAULTS),)

    def baseline(self, problem, target):
        return self.config()

    def invalid(self, problem, config, target):
        return None

    def plan(self, problem, config, target):
        fields = {name: name for name in ("x", "peak", "copy", "scratch")}
        fields |= {"m": problem.m, "n": problem.n, "fault": FAULTS.index(config.fault)}
        launch = Launch(self.sweep.with_suffix(".hip"), "find_peak", {}, 64, (problem.m,), fields)
        return Plan((launch,), {"scratch": 8 * problem.m + 4})


class Peak(Operator):
    """Copy x, and find the greatest value of each row."""

    name = "peak"
    dimensions = ("m", "n")
    dtypes = ("fp32",)
    implementations = (Kernel(),)

    def tensors(self, problem, target):
        shape, stride = (problem.m, problem.n), problem.n + 8
        return {
            "x": Tensor(shape, "fp32", stride=stride),
            "peak": Tensor((problem.m,), "fp32", "out", any_alignment=True),
            "copy": Tensor(shape, "fp32", "out", stride=stride),
        }

    def work(self, problem):
        return Work(bytes=8 * problem.m * problem.n)

    def inputs(self, problem, rng):
        # Every row has the same peak in every draw, so no leftover can expose a missing initialisation.
        x = rng.uniform(1, 2, (problem.m, problem.n))
        x[:, 3] = 2
        return {"x": x}

    def reference(self, problem, inputs, target):
        return {"peak": Bounds.exact(np.max(inputs["x"], axis=1)), "copy": Bounds.exact(inputs["x"])}


OPERATOR = Peak()
