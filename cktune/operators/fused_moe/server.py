"""The Triton MoE of vLLM or SGLang, as the user has it installed. Its configs are its files' entries."""

import copy
import importlib
import os
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any, Self

from cktune.core.errors import DeviceError
from cktune.core.params import Config, Params, Problem
from cktune.core.plan import Plan, PythonCall
from cktune.core.server_choices import Choice, Entry, ServerChoices
from cktune.core.target import Target
from cktune.operators.fused_moe.inputs import weight_tensors
from cktune.operators.fused_moe.routing import routing_names
from cktune.operators.fused_moe.serving.formats import TYPE_NAMES, Limits
from cktune.operators.fused_moe.serving.weights import Loading
from cktune.spec.python import PythonImplementation
from cktune.spec.quantization import FP8_BLOCK, format_of
from cktune.spec.setting import Setting
from cktune.store.files import SWEEPS

_TILES = ("BLOCK_SIZE_M", "BLOCK_SIZE_N", "BLOCK_SIZE_K")
_LEFT_TO_LAUNCHER = {"BLOCK_SIZE_N": 0, "BLOCK_SIZE_K": 0}
# Triton's defaults. Its NVIDIA back end refuses these keys.
_AMD_KEYS = {"waves_per_eu": 0, "matrix_instr_nonkdim": 0, "kpack": 1}
_DEFAULT_STAGES = {"amd": 2, "nvidia": 3}
_MOST_SUMS_A_THREAD = 256
_LEAST_FP8_STEP = 32


class ServerMoe(PythonImplementation):
    """`NAME_server.py` holds all that touches the server `NAME`, and only workers import it."""

    parameters = (
        Setting("BLOCK_SIZE_M", 64, "sorted rows in a tile"),
        Setting("BLOCK_SIZE_N", 64, "columns in a tile; 0 leaves it to vLLM's int4 launcher", minimum=0),
        Setting("BLOCK_SIZE_K", 32, "the step along the summed axis; 0 likewise", minimum=0),
        Setting("GROUP_SIZE_M", 1, "tiles of rows that go across the columns together"),
        Setting("num_warps", 4, "waves in a block"),
        Setting("num_stages", 2, "K steps in flight", minimum=0),
        Setting("waves_per_eu", 0, "AMD: waves that the registers must leave room for; 0 for any"),
        Setting("matrix_instr_nonkdim", 0, "AMD: the MFMA's M and N; 0 leaves it to Triton", (0, 16, 32)),
        Setting("kpack", 1, "AMD: MFMAs fed by one read of LDS"),
    )
    sweep = SWEEPS / "servers" / "fused_moe.toml"
    default_max_configs = 160
    token_counts = (1, 2, 4, 8, 16, 24, 32, 48, 64, 96, 128, 256, 512, 1024, 1536, 2048, 3072, 4096)
    activations: Mapping[tuple[str, str], Limits]
    """The clamps that the server has, by gating and activation."""
    choices: Mapping[Problem, ServerChoices] = {}
    """What the server has said of each problem. It is empty until a worker has asked."""

    def modules(self) -> Sequence[ModuleType]:
        # Some of their activations use torch.compile, whose pool of compilers would compete with the timing.
        os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
        return [*_adapter(self.provider).SOURCES, importlib.import_module("torch")]

    def details(self, problem: Problem, target: Target) -> Params:
        server = _adapter(self.provider)
        _require_first_gpu_alike()
        present = {}
        for tokens in sorted({*self.token_counts, *server.file_tokens(problem), problem.tokens}):
            entry, down = server.present_choice(problem.replace(tokens=tokens))
            present[tokens] = Choice(entry, down, dict(self.config_of(entry, target)))
        tensors = weight_tensors(problem)
        row_bytes = {name: tensors[name].shape[-1] * tensors[name].numpy.itemsize for name in ("w1", "w2")}
        padding = {name: server.row_padding(problem, size) for name, size in row_bytes.items()}
        default = dict(self.config_of(server.default_choice(problem), target))
        uses_fnuz = format_of(problem).bits == 8 and server.uses_fnuz()
        return ServerChoices(server.file_name(problem), present, default, padding, uses_fnuz).to_details()

    def with_details(self, details: Mapping[Problem, Params]) -> Self:
        informed = copy.copy(self)
        informed.choices = {problem: ServerChoices.from_details(each) for problem, each in details.items()}
        return informed

    def config_of(self, entry: Entry, target: Target) -> Config:
        """Returns the config that an entry of the server's file stands for."""
        # A launcher that picks one of the two picks both.
        left = {} if _LEFT_TO_LAUNCHER.keys() <= entry.keys() else _LEFT_TO_LAUNCHER
        return self.config(**{"num_stages": _DEFAULT_STAGES[target.vendor], **entry, **left})

    def named_width(self, problem: Problem) -> int:
        """Returns the N in the name of the problem's file."""
        return int(problem.intermediate)

    def launcher_picks_tiles(self, problem: Problem) -> bool:
        """Returns whether an entry may leave BLOCK_SIZE_N and BLOCK_SIZE_K to the server's launcher."""
        return False

    def added_keys(self, problem: Problem) -> Entry:
        """Returns what every entry must hold besides parameters."""
        return {}

    def implied_keys(self, problem: Problem) -> Entry:
        """Returns what an entry may hold besides parameters, to no effect."""
        return {"num_ctas": 1}

    def required_keys(self, problem: Problem) -> set[str]:
        """Returns the keys without which the server's launch fails. The others have defaults in Triton."""
        optional = _LEFT_TO_LAUNCHER if self.launcher_picks_tiles(problem) else ()
        return {*_TILES, "GROUP_SIZE_M", *self.added_keys(problem)}.difference(optional)

    def unsupported(self, problem: Problem, target: Target) -> str | None:
        if problem.quant not in TYPE_NAMES:
            return f"the Triton MoE that {self.provider} reads config files for has no {problem.quant}"
        if format_of(problem).bits == 8 and target.vendor == "nvidia" and not target.fp8_in_hardware:
            return f"Triton has no e4m3 on {target.arch}"
        if problem.weight_fp8 == "fnuz" and not (target.fp8 == "fnuz" and target.fp8_in_hardware):
            return f"{self.provider} holds no FNUZ weights on {target.arch}. Use weight_fp8=ocp"
        if problem.bias and problem.quant == "int4":
            return f"{self.provider}'s int4 kernel adds no bias"
        limits = self.activations.get((problem.gating, problem.activation))
        form = f"activation={problem.activation} with gating={problem.gating}"
        if limits is None:
            return f"{self.provider}'s Triton MoE has no {form}"
        if not limits.admit(problem.limit):
            return f"{self.provider}'s Triton MoE has {form} only {limits}"
        return None

    def unsupported_on_cpu(self, problem: Problem) -> str | None:
        if problem.dtype == "bf16" and format_of(problem).bits != 8:
            return "Triton's interpreter is wrong in bf16, so use --dtype fp16"
        return None

    def baseline(self, problem: Problem, target: Target) -> Config:
        """Returns the server's present choice, or small tiles where there is no device to ask it on."""
        present = self._present(problem)
        return self.config(**present.config) if present else self.config()

    def invalid(self, problem: Problem, config: Config, target: Target) -> str | None:
        is_left = self.launcher_picks_tiles(problem) and not any(config[name] for name in _LEFT_TO_LAUNCHER)
        # vLLM's own choices have as few as one row.
        too_small = not is_left and any(config[name] < 16 for name in _LEFT_TO_LAUNCHER)
        if too_small or any(config[name].bit_count() > 1 for name in _TILES):
            return "block sizes must be powers of two, from 16 for N and K"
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
        bits = format_of(problem).bits
        if bits == 8 and k < _LEAST_FP8_STEP:
            return "the K step is too short for the fp8 matrix instructions"
        # The kernels read one scale a step. vLLM shortens a longer step, and SGLang gets wrong results.
        if problem.quant == "fp8_block" and k > FP8_BLOCK:
            return "the K step is longer than a block of scales"
        # Triton holds one stage in registers, except for Hopper's wgmma, which it uses from 64 rows.
        stages = config.num_stages - (target.arch != "sm_90" or m < 64)
        # The int4 kernels load a whole byte for each weight.
        x_bytes, weight_bytes = (1 if bits == 8 else 2), (2 if bits == 16 else 1)
        if stages * (m * x_bytes + n * weight_bytes) * k > target.lds_bytes:
            return "the stages do not fit in LDS"
        if config.matrix_instr_nonkdim > min(m, n):
            return "the MFMA is larger than the tile"
        return None

    def plan(self, problem: Problem, config: Config, target: Target) -> Plan:
        present = self._present(problem)
        if present and config == present.config:
            entry, down = present.entry, present.down
        else:
            entry, down = self._entry_of(problem, config, target), None
        told = self.choices.get(problem)
        loading = Loading.of(problem, told.padding if told else {}, bool(told and told.uses_fnuz))
        layout = loading.layout(problem)
        buffers = tuple(layout.buffers) if layout else ()
        names = ("x", *weight_tensors(problem), *routing_names(problem), "out", *buffers)
        keywords = {
            "provider": self.provider,
            "problem": problem,
            "choice": (entry, down),
            "loading": loading,
        }
        return Plan((), layout=layout, details=Params(entry), call=PythonCall(_run, keywords, names))

    def _entry_of(self, problem: Problem, config: Config, target: Target) -> Entry:
        left_out = {name for name in _LEFT_TO_LAUNCHER if not config[name]}
        left_out.update(() if target.vendor == "amd" else _AMD_KEYS)
        return {**{name: v for name, v in config.items() if name not in left_out}, **self.added_keys(problem)}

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


def _run(
    tensors: Mapping[str, Any], provider: str, problem: Problem, choice: object, loading: Loading
) -> dict[str, Any]:
    result = _adapter(provider).run(problem, choice, loading.held(tensors))
    return {} if result is None else {"out": result}
