"""A copy that can be told to fault."""

from pathlib import Path

from cktune.custom import Bounds, Implementation, Launch, Operator, Plan, Setting, Tensor, Work

# A check launches the kernel once before it waits, so this is all that the GPU can be held for.
SPIN_MS = 10_000


class Kernel(Implementation):
    sweep = Path(__file__).with_suffix(".toml")
    parameters = (
        Setting("step", 0, "the place in the run", minimum=0),
        Setting("fault", "none", "what goes wrong", choices=("none", "illegal_access", "spin", "race")),
    )

    def baseline(self, problem, target):
        return self.config()

    def invalid(self, problem, config, target):
        return None

    def plan(self, problem, config, target):
        fields = {"x": "x", "y": "y", "n": problem.n}
        fields |= {"illegal_address": 8 * (config.fault == "illegal_access")}
        fields |= {"spin_ms": SPIN_MS * (config.fault == "spin"), "races": int(config.fault == "race")}
        return Plan((Launch(Path(__file__).with_suffix(".hip"), "faults", {}, 64, (1,), fields),))


class Faults(Operator):
    """Copy x to y."""

    name = "faults"
    dimensions = ("n",)
    dtypes = ("fp32",)
    implementations = (Kernel(),)

    def tensors(self, problem, target):
        return {"x": Tensor((problem.n,), "fp32"), "y": Tensor((problem.n,), "fp32", "out")}

    def work(self, problem):
        return Work(bytes=8 * problem.n)

    def inputs(self, problem, rng):
        return {"x": rng.random(problem.n)}

    def reference(self, problem, inputs, target):
        return {"y": Bounds.exact(inputs["x"])}


OPERATOR = Faults()
