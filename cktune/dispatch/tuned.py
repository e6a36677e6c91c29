"""Defines `cktune.load` and the object that it returns."""

import re
from pathlib import Path
from sys import modules
from typing import TYPE_CHECKING, Any

from cktune.core.errors import InputError
from cktune.core.params import Config
from cktune.core.records import DeviceId
from cktune.core.size_syntax import whole_number
from cktune.dispatch.call_cache import CallCache
from cktune.dispatch.export_index import ExportIndex
from cktune.dispatch.loaded import LoadedExport
from cktune.dispatch.prepared import Prepared, lay_out
from cktune.spec.problem import make_problem

if TYPE_CHECKING:
    from cktune.dispatch.pytorch.apply import Applied


def load(
    path: str | Path, *, device: str | None = None, provider: str | None = None, strict: bool = False
) -> "Tuned":
    """Reads an export, or a bundle's folder.

    `device` and `provider` choose where the file has several. With `strict`, a problem that no tuned
    config can serve is an error; otherwise it gets the baseline and a warning.
    """
    return Tuned(LoadedExport(ExportIndex(Path(path), _resolve_device(device), provider), strict))


class Tuned:
    """A loaded export. Its methods take a built-in operator's name, or the path of a user's Python file."""

    def __init__(self, loaded: LoadedExport) -> None:
        self._loaded = loaded
        self._call_cache, self._bind = CallCache(), loaded.bind

    def __reduce__(self) -> tuple[object, ...]:
        return Tuned, (self._loaded,)

    def config(self, operator: str | Path, /, **problem: object) -> Config:
        """Returns the config for a problem, given as its dimensions, `dtype` and options."""
        export, name = self._loaded.export, str(operator)
        device = export.only_device(export.devices)
        if export.lacks_rules_of(name, device) and (config := export.exact_config(name, device, problem)):
            return config
        with self._loaded.lock:
            lookup = self._loaded.lookup(export.operator(name), device, to_launch=False)
            configs = lookup.configs
            dimensions = configs.operator.dimensions
            if missing := [name for name in dimensions if name not in problem]:
                raise InputError(
                    f"{configs.operator.name} needs {', '.join(missing)}. Give each as a keyword."
                )
            options = {name: value for name, value in problem.items() if name not in (*dimensions, "dtype")}
            complete = make_problem(configs.operator, problem, problem.get("dtype"), options)
            configs.require_stated(problem)
            return lookup.match(complete).config

    def call(self, operator: str | Path, /, **tensors: Any) -> None:
        """Queues the tuned kernel on the tensors' current stream. Further keywords are options."""
        if (compiler := modules.get("torch.compiler")) and compiler.is_compiling():
            from cktune.dispatch.pytorch.ops import trace_call

            if trace_call(self._loaded.key, self._loaded.export.portable_name(str(operator)), None, tensors):
                return
        self._call_cache.call(operator, tensors, self._bind)

    def prepare(self, operator: str | Path, /, **weights: Any) -> Prepared:
        """Fixes the weights and options for many calls, of at most `max_tokens` tokens each."""
        with self._loaded.lock:
            limit = f"max_{self._loaded.export.operator(str(operator)).dimensions[0]}"
            # A dense GEMM's rows are tokens too.
            limit = "max_tokens" if limit not in weights and "max_tokens" in weights else limit
            if limit not in weights:
                raise InputError(f"prepare needs {limit}=, the most that any call will have.")
            max_rows = whole_number(limit, weights.pop(limit))
            return Prepared(*lay_out(self._loaded, str(operator), weights, max_rows))

    def apply(self, model: Any) -> "Applied":
        """Puts the tuned experts into a transformers model. Returns what it replaced and what it left."""
        _require_module(model)
        from cktune.dispatch.pytorch.apply import apply

        return apply(self._loaded, model)

    def restore(self, model: Any) -> None:
        """Undoes `apply`: the experts get their parameters and their own implementation back."""
        _require_module(model)
        from cktune.dispatch.pytorch.apply import restore

        restore(model)


def _require_module(model: object) -> None:
    if "transformers" not in modules or not isinstance(model, getattr(modules.get("torch.nn"), "Module", ())):
        raise InputError(f"The model must be one of transformers, not a {type(model).__name__}.")


def _resolve_device(device: str | None) -> str | DeviceId | None:
    """Returns the identity of the card that a name such as `hip:1` refers to. Other names are unchanged."""
    if device is None or not re.fullmatch(r"\w+:\d+", str(device)):
        return device and str(device)
    # Ask in a separate process, so that the caller's current device does not change.
    from cktune.workers.runner import DeviceRunner

    with DeviceRunner(str(device)) as runner:
        return runner.description.identity
