"""An operator whose configs are all right, and take a time proportional to `cost`."""

from pathlib import Path

from cktune.custom import Bounds, Implementation, Launch, Operator, Plan, Setting, Tensor, Work


class Kernel(Implementation):
    sweep = Path(__file__).with_suffix(".toml")
    parameters = (Setting("cost", 200, "the relative time", minimum=1),)

    def baseline(self, problem, target):
        return self.config()

    def invalid(self, problem, config, target):
        return None

    def plan(self, problem, config, target):
        fields = {"x": "x", "y": "y", "turns": config.cost * problem.turns}
        return Plan((Launch(self.sweep.with_suffix(".hip"), "spin", {}, 64, (1,), fields),))


class Spin(Operator):
    """Copy x to y, slowly."""

    name = "spin"
    dimensions = ("turns",)
    dtypes = ("fp32",)
    implementations = (Kernel(),)

    def tensors(self, problem, target):
        return {"x": Tensor((1,), "fp32"), "y": Tensor((1,), "fp32", "out")}

    def work(self, problem):
        return Work(bytes=8)

    def inputs(self, problem, rng):
        return {"x": rng.random(1)}

    def reference(self, problem, inputs, target):
        return {"y": Bounds.exact(inputs["x"])}


OPERATOR = Spin()
