"""The Triton MoE of vLLM or SGLang, as the user has it installed. Its configs are its files' entries."""

import copy
import importlib
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any, Self

from cktune.core.errors import DeviceError
from cktune.core.params import Config, Params, Problem, Value
from cktune.core.plan import Layout, Plan, PythonCall
from cktune.core.server_choices import Choice, Entry, ServerChoices
from cktune.core.target import Target
from cktune.operators.fused_moe.inputs import w1_parts
from cktune.operators.fused_moe.reference import reference_for_servers
from cktune.spec.python import PythonImplementation
from cktune.spec.setting import Setting
from cktune.spec.tensor import DTYPES
from cktune.store.files import SWEEPS

_TILES = ("BLOCK_SIZE_M", "BLOCK_SIZE_N", "BLOCK_SIZE_K")
# Triton's defaults. Its NVIDIA back end refuses these keys.
_AMD_KEYS = {"waves_per_eu": 0, "matrix_instr_nonkdim": 0, "kpack": 1}
_DEFAULT_STAGES = {"amd": 2, "nvidia": 3}
_MOST_SUMS_A_THREAD = 256
_INPUTS = ("x", "w1", "w2", "topk_ids", "topk_weights")


class ServerMoe(PythonImplementation):
    """`NAME_server.py` holds all that touches the server `NAME`, and only workers import it."""

    parameters = (
        Setting("BLOCK_SIZE_M", 64, "sorted rows in a tile"),
        Setting("BLOCK_SIZE_N", 64, "columns in a tile"),
        Setting("BLOCK_SIZE_K", 32, "the step along the summed axis"),
        Setting("GROUP_SIZE_M", 1, "tiles of rows that go across the columns together"),
        Setting("num_warps", 4, "waves in a block"),
        Setting("num_stages", 2, "K steps in flight", minimum=0),
        Setting("waves_per_eu", 0, "AMD: waves that the registers must leave room for; 0 for any"),
        Setting("matrix_instr_nonkdim", 0, "AMD: the MFMA's M and N; 0 leaves it to Triton", (0, 16, 32)),
        Setting("kpack", 1, "AMD: MFMAs fed by one read of LDS"),
    )
    required_keys = frozenset({*_TILES, "GROUP_SIZE_M"})
    """The others have defaults in Triton."""
    sweep = SWEEPS / "servers" / "fused_moe.toml"
    default_max_configs = 160
    token_counts = (1, 2, 4, 8, 16, 24, 32, 48, 64, 96, 128, 256, 512, 1024, 1536, 2048, 3072, 4096)
    coarser_reference = staticmethod(reference_for_servers)
    choices: Mapping[Problem, ServerChoices] = {}
    """What the server has said of each problem. It is empty until a worker has asked."""

    def modules(self) -> Sequence[ModuleType]:
        return [*_adapter(self.provider).SOURCES, importlib.import_module("torch")]

    def details(self, problem: Problem, target: Target) -> Params:
        server = _adapter(self.provider)
        _require_first_gpu_alike()
        present = {}
        for tokens in sorted({*self.token_counts, *server.file_tokens(problem), problem.tokens}):
            entry, down = server.present_choice(problem.replace(tokens=tokens))
            present[tokens] = Choice(entry, down, dict(self.config_of(entry, target)))
        element = DTYPES[problem.dtype].itemsize
        padding = {name: server.row_padding(shape[-1] * element) for name, shape in _weights(problem).items()}
        default = dict(self.config_of(server.default_choice(problem), target))
        return ServerChoices(server.file_name(problem), present, default, padding).to_details()

    def with_details(self, details: Mapping[Problem, Params]) -> Self:
        informed = copy.copy(self)
        informed.choices = {problem: ServerChoices.from_details(each) for problem, each in details.items()}
        return informed

    def config_of(self, entry: Entry, target: Target) -> Config:
        """Returns the config that an entry of the server's file stands for."""
        return self.config(**{"num_stages": _DEFAULT_STAGES[target.vendor], **entry})

    def unsupported_on_cpu(self, problem: Problem) -> str | None:
        return (
            "Triton's interpreter is wrong in bf16, so use --dtype fp16" if problem.dtype == "bf16" else None
        )

    def baseline(self, problem: Problem, target: Target) -> Config:
        """Returns the server's present choice, or small tiles where there is no device to ask it on."""
        present = self._present(problem)
        return self.config(**present.config) if present else self.config()

    def invalid(self, problem: Problem, config: Config, target: Target) -> str | None:
        if any(config[name] < 16 or config[name].bit_count() > 1 for name in _TILES):
            return "block sizes must be powers of two, from 16"
        if config.num_warps.bit_count() > 1:
            return "num_warps must be a power of two"
        if target.vendor != "amd" and any(config[name] != value for name, value in _AMD_KEYS.items()):
            return f"{', '.join(_AMD_KEYS)} are for AMD"
        return None

    def wasteful(self, problem: Problem, config: Config, target: Target) -> str | None:
        m, n, k = (config[name] for name in _TILES)
        if m > max(64, 2 * problem.tokens):
            return "the tile has over twice as many rows as there are tokens"
        if m * n > _MOST_SUMS_A_THREAD * config.num_warps * target.wave_size:
            return "the sums do not fit in registers"
        # Triton holds one stage in registers, except for Hopper's wgmma, which it uses from 64 rows.
        stages = config.num_stages - (target.arch != "sm_90" or m < 64)
        if stages * (m + n) * k * DTYPES[problem.dtype].itemsize > target.lds_bytes:
            return "the stages do not fit in LDS"
        if config.matrix_instr_nonkdim > min(m, n):
            return "the MFMA is larger than the tile"
        return None

    def plan(self, problem: Problem, config: Config, target: Target) -> Plan:
        present = self._present(problem)
        if present and config == present.config:
            entry, down = present.entry, present.down
        else:
            entry = {n: v for n, v in config.items() if target.vendor == "amd" or n not in _AMD_KEYS}
            down = None
        padding = self.choices[problem].padding if present else {}
        layout = _padded_layout(problem, {name: size for name, size in padding.items() if size})
        buffers = tuple(layout.buffers) if layout else ()
        keywords = {"provider": self.provider, "problem": problem, "choice": (entry, down)}
        return Plan(
            (),
            layout=layout,
            details=Params(entry),
            call=PythonCall(_run, keywords, (*_INPUTS, "out", *buffers)),
        )

    def _present(self, problem: Problem) -> Choice | None:
        return self.choices[problem].present[problem.tokens] if problem in self.choices else None


def _adapter(provider: str) -> Any:
    return importlib.import_module(f"{__package__}.{provider}_server")


def _require_first_gpu_alike() -> None:
    """Raises unless GPU 0, by whose name the servers find their files, is of the tuned GPU's model."""
    import torch

    cuda = torch.cuda
    if cuda.is_initialized() and (first := cuda.get_device_name(0)) != cuda.get_device_name():
        raise DeviceError(
            f"it names its files after the first GPU, which is a {first}. Show it only GPUs of one model, "
            "with HIP_VISIBLE_DEVICES or CUDA_VISIBLE_DEVICES"
        )


def _weights(problem: Problem) -> dict[str, tuple[int, int, int]]:
    return {
        "w1": (problem.experts, w1_parts(problem) * problem.intermediate, problem.hidden),
        "w2": (problem.experts, problem.hidden, problem.intermediate),
    }


def _padded_layout(problem: Problem, padding: Mapping[str, int]) -> Layout | None:
    """Returns the layout that gives weights' rows the gaps that the server gives them as it loads."""
    if not padding:
        return None
    shapes, element = _weights(problem), DTYPES[problem.dtype].itemsize
    buffers = {
        f"{name}_padded": shapes[name][0] * shapes[name][1] * (shapes[name][2] * element + gap)
        for name, gap in padding.items()
    }
    name = "_".join(["padded", *(f"{weight}_{gap}" for weight, gap in padding.items())])
    return Layout(name, buffers, (), PythonCall(_pad, {"names": tuple(padding)}, (*padding, *buffers)))


def _weight(tensors: Mapping[str, Any], name: str) -> Any:
    """Returns a weight as the server holds it: in its padded buffer, if it has one."""
    weight, buffer = tensors[name], tensors.get(f"{name}_padded")
    if buffer is None:
        return weight
    return buffer.view(weight.dtype).view(*weight.shape[:2], -1)[..., : weight.shape[2]]


def _pad(tensors: Mapping[str, Any], names: Sequence[str]) -> dict[str, Value]:
    for name in names:
        tensors[f"{name}_padded"].zero_()
        _weight(tensors, name).copy_(tensors[name])
    return {}


def _run(tensors: Mapping[str, Any], provider: str, problem: Problem, choice: object) -> dict[str, Any]:
    inputs = (_weight(tensors, name) for name in _INPUTS)
    result = _adapter(provider).run(problem, choice, *inputs, tensors["out"])
    return {} if result is None else {"out": result}
