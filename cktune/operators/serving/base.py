"""A Triton kernel of vLLM or SGLang, as the user has it installed. Its configs are its files' entries."""

import copy
import importlib
import os
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, Self

from cktune.core.errors import DeviceError
from cktune.core.params import Config, Params, Problem
from cktune.core.plan import Plan, PythonCall
from cktune.core.server_choices import Choice, Entry, ServerChoices
from cktune.core.target import Target
from cktune.operators.serving import tiles
from cktune.operators.serving.weights import Loading
from cktune.spec.python import PythonImplementation
from cktune.spec.quantization import format_of
from cktune.spec.tensor import Tensor

_DEFAULT_STAGES = {"amd": 2, "nvidia": 3}


class ServerKernel(PythonImplementation):
    """A provider that runs a server's kernel through an adapter, which only workers import.

    The adapter is the operator's module `PROVIDER_server.py`, or that module's `ADAPTER`. It has `SOURCES`,
    `file_name`, `file_tokens`, `present_choice`, `default_choice`, `row_padding` and `run`, and for the MoE
    `uses_fnuz`. No other module touches the server.
    """

    baseline_is_shipped = True
    default_max_configs = 160
    token_counts = (1, 2, 4, 8, 16, 24, 32, 48, 64, 96, 128, 256, 512, 1024, 1536, 2048, 3072, 4096)
    rows: str
    """The dimension by which the server picks an entry."""
    choices: Mapping[Problem, ServerChoices] = {}
    """The server's own configs for each problem. It is empty until a worker has looked them up."""

    @abstractmethod
    def weights(self, problem: Problem) -> Mapping[str, Tensor]:
        """Returns the tensors that the server loads from a checkpoint."""

    @abstractmethod
    def other_tensors(self, problem: Problem) -> Sequence[str]:
        """Returns the names of the other tensors that the adapter's `run` takes."""

    @abstractmethod
    def named_widths(self, problem: Problem) -> Mapping[str, int]:
        """Returns the numbers that begin the name of the problem's file, such as E and N."""

    def modules(self) -> Sequence[ModuleType]:
        # Some of their activations use torch.compile, whose pool of compilers would compete with the timing.
        os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
        return [*self._adapter().SOURCES, importlib.import_module("torch")]

    def details(self, problem: Problem, target: Target) -> Params:
        server = self._adapter()
        _require_first_gpu_alike()
        present = {}
        for tokens in sorted({*self.token_counts, *server.file_tokens(problem), problem[self.rows]}):
            entry, down = server.present_choice(problem.replace(**{self.rows: tokens}))
            present[tokens] = Choice(entry, down, dict(self.config_of(entry, target)))
        padding = {
            name: server.row_padding(problem, tensor.shape[-1] * tensor.numpy.itemsize)
            for name, tensor in self.weights(problem).items()
            if not tensor.part_of
        }
        default = dict(self.config_of(server.default_choice(problem), target))
        uses_fnuz = format_of(problem).bits == 8 and self.uses_fnuz(target)
        # The path is absolute where the server has no variable that names a folder.
        path = server.file_name(problem)
        folder, file = os.path.split(path) if Path(path).is_absolute() else ("", path)
        return ServerChoices(file, present, default, padding, uses_fnuz, folder).to_details()

    def with_details(self, details: Mapping[Problem, Params]) -> Self:
        informed = copy.copy(self)
        informed.choices = {problem: ServerChoices.from_details(each) for problem, each in details.items()}
        return informed

    def uses_fnuz(self, target: Target) -> bool:
        """Returns whether the server holds fp8 as e4m3fnuz. Workers only."""
        return bool(self._adapter().uses_fnuz())

    def config_of(self, entry: Entry, target: Target) -> Config:
        """Returns the config that an entry of the server's file stands for."""
        # If the entry lacks either tile size, the launcher picks both.
        left = {} if tiles.LEFT_TO_LAUNCHER.keys() <= entry.keys() else tiles.LEFT_TO_LAUNCHER
        return self.config(**{"num_stages": _DEFAULT_STAGES[target.vendor], **entry, **left})

    def entry_of(self, problem: Problem, config: Config, target: Target) -> Entry:
        """Returns the entry that stands for a config."""
        left_out = {name for name in tiles.LEFT_TO_LAUNCHER if not config[name]}
        left_out.update(self.refused_keys(config, target))
        return {**{name: v for name, v in config.items() if name not in left_out}, **self.added_keys(problem)}

    def refused_keys(self, config: Config, target: Target) -> set[str]:
        """Returns the parameters that make the server's launch of `config` fail, whatever their values."""
        return set() if target.vendor == "amd" else set(tiles.AMD_KEYS)

    def launcher_picks_tiles(self, problem: Problem) -> bool:
        """Returns whether an entry may leave BLOCK_SIZE_N and BLOCK_SIZE_K to the server's launcher."""
        return False

    def added_keys(self, problem: Problem) -> Entry:
        """Returns what every entry must hold besides parameters."""
        return {}

    def implied_keys(self, problem: Problem) -> Entry:
        """Returns the keys, besides parameters, that have no effect in an entry if they have these values."""
        return {"num_ctas": 1}

    def required_keys(self, problem: Problem) -> set[str]:
        """Returns the keys without which the server's launch fails. The others have defaults in Triton."""
        optional = tiles.LEFT_TO_LAUNCHER if self.launcher_picks_tiles(problem) else ()
        return {*tiles.SIZES, "GROUP_SIZE_M", *self.added_keys(problem)}.difference(optional)

    def unsupported(self, problem: Problem, target: Target) -> str | None:
        if format_of(problem).bits == 8 and target.vendor == "nvidia" and not target.fp8_in_hardware:
            return f"Triton has no e4m3 on {target.arch}"
        if problem.weight_fp8 == "fnuz" and not tiles.computes_in_fnuz(target):
            return f"{self.provider} holds no FNUZ weights on {target.arch}. Use weight_fp8=ocp"
        return None

    def baseline(self, problem: Problem, target: Target) -> Config:
        """Returns the server's present choice, or small tiles where there is no device to ask it on."""
        present = self._present(problem)
        return self.config(**present.config) if present else self.config()

    def invalid(self, problem: Problem, config: Config, target: Target) -> str | None:
        return tiles.broken_rule(config, target, may_leave_tiles=self.launcher_picks_tiles(problem))

    def wasteful(self, problem: Problem, config: Config, target: Target) -> str | None:
        return tiles.waste(problem, problem[self.rows], config, target)

    def plan(self, problem: Problem, config: Config, target: Target) -> Plan:
        present = self._present(problem)
        if present and config == present.config:
            entry, down = present.entry, present.down
        else:
            entry, down = self.entry_of(problem, config, target), None
        told, weights = self.choices.get(problem), self.weights(problem)
        loading = Loading.of(weights, told.padding if told else {}, bool(told and told.uses_fnuz))
        layout = loading.layout(weights)
        names = (*weights, *self.other_tensors(problem), *(layout.buffers if layout else ()))
        keywords = {
            "adapter": self._adapter_name(),
            "problem": problem,
            "choice": (entry, down),
            "loading": loading,
        }
        return Plan((), layout=layout, details=Params(entry), call=PythonCall(_run, keywords, names))

    def _present(self, problem: Problem) -> Choice | None:
        return self.choices[problem].present[problem[self.rows]] if problem in self.choices else None

    def _adapter_name(self) -> str:
        return f"cktune.operators.{self.operator}.{self.provider}_server"

    def _adapter(self) -> Any:
        return _adapter(self._adapter_name())


def _adapter(name: str) -> Any:
    """Returns the module's `ADAPTER`, or else the module, which then has the same functions."""
    module = importlib.import_module(name)
    return getattr(module, "ADAPTER", module)


def _require_first_gpu_alike() -> None:
    """Raises unless GPU 0, by whose name the servers find their files, is of the tuned GPU's model."""
    import torch

    cuda = torch.cuda
    if cuda.is_initialized() and (first := cuda.get_device_name(0)) != cuda.get_device_name():
        raise DeviceError(
            f"it names its files after the first GPU, which is a {first}. Show it only GPUs of one model, "
            "with HIP_VISIBLE_DEVICES or CUDA_VISIBLE_DEVICES"
        )


def _run(
    tensors: Mapping[str, Any], adapter: str, problem: Problem, choice: object, loading: Loading
) -> dict[str, Any]:
    result = _adapter(adapter).run(problem, choice, loading.held(tensors))
    return {} if result is None else {"out": result}
