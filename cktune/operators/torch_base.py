"""Defines the base class of the implementations that are plain PyTorch, eager or compiled."""

import importlib
import os
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from types import FunctionType, ModuleType
from typing import Any

from cktune.build.cache import cache_folder
from cktune.core.params import Config, Params, Problem
from cktune.core.plan import Plan, PythonCall
from cktune.core.target import Target
from cktune.spec.python import PythonImplementation
from cktune.spec.setting import Setting

Tensors = Mapping[str, Any]
Compute = Callable[..., Tensors]

_MODES = ("eager", "compiled")
_SWEEP: Mapping[str, object] = {"space": [{"mode": list(_MODES)}]}


class TorchImplementation(PythonImplementation):
    """An operator as a user of PyTorch would write it."""

    provider = "torch"
    requirements: Sequence[str] = ("torch>=2.6",)
    parameters: Sequence[Setting] = (
        Setting("mode", "eager", "compiled: torch.compile for this size", _MODES),
    )
    sweep = _SWEEP

    compute: Compute
    """Takes `inputs` and `options` by name, and returns the outputs by name.

    It is captured in a graph, so it must never wait for the device. It imports PyTorch itself, because the
    parent imports its module too.
    """

    @abstractmethod
    def inputs(self, problem: Problem) -> tuple[str, ...]:
        """Returns the names of the tensors that `compute` takes."""

    @abstractmethod
    def options(self, problem: Problem, target: Target) -> Params:
        """Returns what `compute` cannot read from its tensors."""

    def modules(self) -> Sequence[ModuleType]:
        os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(cache_folder() / "inductor"))
        import torch
        from torch._inductor import config

        # A pool of compilers would not survive a fork, and would compete with the timing.
        config.compile_threads = 1
        # This takes seconds, which would otherwise count against each new worker's first trial.
        importlib.import_module("torch._inductor.compile_fx")
        return (torch,)

    def baseline(self, problem: Problem, target: Target) -> Config:
        return self.config()

    def invalid(self, problem: Problem, config: Config, target: Target) -> str | None:
        return None

    def plan(self, problem: Problem, config: Config, target: Target) -> Plan:
        keywords = {"compute": self.compute, "options": self.options(problem, target)}
        if config.mode == "eager":
            return Plan((), call=PythonCall(_run_eager, keywords, self.inputs(problem)))
        return Plan(
            (), call=PythonCall(_run_compiled, {**keywords, "problem": problem}, self.inputs(problem))
        )


def _run_eager(tensors: Tensors, compute: Compute, options: Params) -> Tensors:
    return compute(**tensors, **options)


def _run_compiled(tensors: Tensors, compute: Compute, options: Params, problem: Problem) -> Tensors:
    return _compiled(compute, problem)(compute, {**tensors, **options})


@lru_cache(1)
def _compiled(compute: Compute, problem: Problem) -> Compute:
    """Returns `_trace` under torch.compile, for one problem. The previous problem's is dropped."""
    import torch

    # Dynamo keeps its graphs on the code object, and allows eight. A copy for each problem starts with none.
    own = FunctionType(_trace.__code__.replace(), globals())
    compiled: Compute = torch.compile(own, fullgraph=True, dynamic=False)
    return compiled


def _trace(compute: Compute, arguments: Mapping[str, Any]) -> Tensors:
    import torch

    if not torch.compiler.is_compiling():
        raise RuntimeError("torch.compile is turned off. Unset TORCH_COMPILE_DISABLE and TORCHDYNAMO_DISABLE")
    return compute(**arguments)
