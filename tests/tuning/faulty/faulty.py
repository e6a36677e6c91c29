"""An operator whose configs fail in every way that a kernel can."""

from pathlib import Path

from cktune.custom import Bounds, Implementation, Launch, Operator, Plan, Setting, Tensor, Work

FAULTS = (
    *("none", "wrong", "illegal_access", "aborts", "endless", "waits", "damages_worker", "damages_quietly"),
    *("kills_device", "spoils_device", "waits_in_race", "crashes_in_race", "wrong_in_race"),
)
OUTSIDE_THE_KERNEL = ("compile_error", "compiler_hangs", "out_of_memory")


class Kernel(Implementation):
    sweep = Path(__file__).with_suffix(".toml")
    parameters = (
        Setting("fault", "none", "what goes wrong", choices=FAULTS + OUTSIDE_THE_KERNEL),
        Setting("tag", 0, "makes another config of the same kernel", minimum=0),
        Setting("variant", 0, "makes another kernel", minimum=0),
    )

    def baseline(self, problem, target):
        return self.config(fault=problem.baseline)

    def invalid(self, problem, config, target):
        return None

    def plan(self, problem, config, target):
        source = (
            self.sweep.with_name("hangs.hip")
            if config.fault == "compiler_hangs"
            else self.sweep.with_suffix(".hip")
        )
        constants = {"variant": -1 if config.fault == "compile_error" else config.variant}
        fault = FAULTS.index(config.fault) if config.fault in FAULTS else 0
        fields = {"x": "x", "y": "y", "n": problem.n, "fault": fault, "sleep_us": problem.sleep_us}
        workspaces = {"huge": 1 << 60} if config.fault == "out_of_memory" else {}
        return Plan((Launch(source, "faulty", constants, 64, (1,), fields),), workspaces)


class Faulty(Operator):
    """Copy x to y."""

    name = "faulty"
    dimensions = ("n",)
    dtypes = ("fp32",)
    options = (
        Setting("baseline", "none", "the baseline's fault", choices=FAULTS),
        Setting("sleep_us", 0, "what a launch takes at least", minimum=0),
    )
    implementations = (Kernel(),)

    def tensors(self, problem, target):
        return {"x": Tensor((problem.n,), "fp32"), "y": Tensor((problem.n,), "fp32", "out")}

    def work(self, problem):
        return Work(bytes=8 * problem.n)

    def inputs(self, problem, rng):
        return {"x": rng.random(problem.n)}

    def reference(self, problem, inputs, target):
        return {"y": Bounds.exact(inputs["x"])}


OPERATOR = Faulty()
