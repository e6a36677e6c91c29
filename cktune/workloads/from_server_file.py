"""`run --from` a server's config file: checks and times each entry beside the server's own choices."""

import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from cktune.core.errors import InputError, known_name, unknown
from cktune.core.params import Config, Problem
from cktune.core.size_syntax import whole_number
from cktune.core.target import Target
from cktune.operators.fused_moe.server import ServerMoe
from cktune.operators.fused_moe.serving.formats import TYPE_NAMES
from cktune.search.space import ValidConfigs
from cktune.spec.problem import describe
from cktune.spec.quantization import FP8_BLOCK, QUANT
from cktune.spec.sizes import MAX_SIZES
from cktune.store.best import MAX_FILE_MIB
from cktune.store.files import expand_user, read_text
from cktune.workloads.selection import Choices, Selection

_MAX_FILE_MIB = 16
_NAME = re.compile(r"E=(\d+),N=(\d+),")
_TYPE = re.compile(r"dtype=(\w+)")
_16_BITS = ("bf16", "fp16", "bfloat16", "float16")
_BLOCK = re.compile(r"block_shape=\[(\d+), ?(\d+)\]")
_BACKEND = re.compile(r"backend=(\w+)")


@dataclass(frozen=True)
class ServerFile:
    path: Path
    entries: Mapping[int, Mapping[str, object]]
    """The entry for each token count."""
    quant: str | None = None
    """The format that its name gives, or None if the name is not a server's."""
    operator = "fused_moe"


@dataclass(frozen=True, kw_only=True)
class AuditSelection(Selection):
    """For each token count: what the server picks today, what it would with no file, and the file's entry."""

    file: ServerFile

    def choices(self, problems: Sequence[Problem], target: Target) -> Choices:
        chosen: Choices = {}
        for problem in problems:
            for space in self.require_support(problem, target):
                server = space.implementation
                assert isinstance(server, ServerMoe)
                known = server.choices.get(problem)
                default = [server.config(**known.default)] if known else []
                configs = [server.baseline(problem, target), *default, self._entry(server, problem, target)]
                chosen.setdefault(problem, {})[space] = ValidConfigs(
                    list(dict.fromkeys(configs)), Counter(), False
                )
        return chosen

    def _remedy(self, problem: Problem, target: Target) -> str:
        # The file settles the format.
        return ""

    def _entry(self, server: ServerMoe, problem: Problem, target: Target) -> Config:
        known = server.choices.get(problem)
        # The baseline runs the server's own entry as it is, with any keys that are no parameters of ours.
        if known and known.present[problem.tokens].entry == self.file.entries[problem.tokens]:
            return server.baseline(problem, target)
        parameters = {parameter.name: parameter for parameter in server.parameters}
        given = self.file.entries[problem.tokens]
        settled = {**server.implied_keys(problem), **server.added_keys(problem)}
        entry = {name: value for name, value in given.items() if settled.get(name, "") != value}
        try:
            for name in sorted(entry.keys() & settled.keys()):
                value = json.dumps(settled[name])
                raise InputError(f"{name} can only be {value}, unless the server reads this file today.")
            for name in entry.keys() - parameters.keys():
                raise unknown("key", name, parameters)
            for name in sorted(server.required_keys(problem) - given.keys()):
                raise InputError(f"It has no {name}.")
            config = server.config_of({n: parameters[n].read(value) for n, value in entry.items()}, target)
            if reason := server.invalid(problem, config, target):
                raise InputError(f"It cannot run on {target.arch}: {reason}.")
        except InputError as error:
            raise InputError(f"{self.file.path}, the entry for {problem.tokens} tokens: {error}") from None
        return config


def is_server_file(path: Path) -> bool:
    """Returns whether a file is named as the servers name theirs, or has a token count for a key."""
    if _NAME.match(path.name):
        return True
    if expand_user(path).is_dir():
        return False
    start = r'\s*\{\s*"(\d+|triton_version)"'
    return bool(re.match(start, read_text(path, "export", MAX_FILE_MIB)))


def read_server_file(path: Path) -> ServerFile:
    if path.stem.endswith("_down"):
        raise InputError(f"{path} is for the second GEMM alone. Name the file without `_down`.")
    quant = _named_format(path)
    text = read_text(path, "config file", _MAX_FILE_MIB)
    try:
        body = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not JSON, so the server cannot read it either: {error}.") from None
    listed = (
        {k: entry for k, entry in body.items() if k != "triton_version"} if isinstance(body, dict) else {}
    )
    if not 0 < len(listed) <= MAX_SIZES or not all(isinstance(entry, dict) for entry in listed.values()):
        raise InputError(f'{path} must give a config for 1 to {MAX_SIZES:,} token counts: {{"1": {{...}}}}.')
    entries = {whole_number(f"Each key of {path}", key): entry for key, entry in listed.items()}
    return ServerFile(path, entries, quant)


def select_audit(file: ServerFile, selection: Selection) -> Selection:
    """Returns the audit of a file, for the layer that `selection` has at any number of tokens."""
    servers = [s.implementation for s in selection.spaces if isinstance(s.implementation, ServerMoe)]
    if len(servers) < len(selection.spaces):
        raise InputError(f"Say whose file {file.path} is, with --provider vllm or --provider sglang.")
    options = _named_options(file, servers)
    selection = _with_named_options(selection, options)
    layers = list(dict.fromkeys(problem.replace(tokens=1) for problem in selection.problems()))
    in_format = [layer for layer in layers if all(layer[name] == value for name, value in options.items())]
    if not in_format:
        wanted = " ".join(f"{name}={value}" for name, value in options.items())
        raise InputError(
            f"{file.path} is for {wanted}, and the layer is {describe(selection.operator, layers[0])}. "
            "Check --model and -O."
        )
    named = _NAME.match(file.path.name)
    widths = named and (int(named[1]), int(named[2]))
    fitting = [
        layer
        for layer in in_format
        if any(widths in (None, (layer.experts, server.named_width(layer))) for server in servers)
    ]
    if not fitting:
        layer = in_format[0]
        raise InputError(
            f"{file.path} is for another layer than E={layer.experts}, N={servers[0].named_width(layer)}, "
            f"which is {describe(selection.operator, layer)}. Check --model, --tp and --ep."
        )
    problems = [layer.replace(tokens=tokens) for layer in fitting for tokens in sorted(file.entries)]
    return AuditSelection(selection.operator, given=problems, provider=selection.provider, file=file)


def _with_named_options(selection: Selection, options: Mapping[str, str]) -> Selection:
    """Adds the options of a file's name, unless the user or a model gives another format."""
    known = [option.name for option in selection.operator.options]
    typed = {known_name("fused_moe option", name, known): v for name, v in selection.options.items()}
    if "quant" in typed and QUANT.read(typed["quant"]) != options.get("quant"):
        return selection
    implied = {name: value for name, value in options.items() if name not in typed}
    # A model keeps its own format, unless `-O quant` has replaced it.
    given = [problem.replace(**implied) if "quant" in typed else problem for problem in selection.given]
    return replace(selection, options={**implied, **typed}, given=given)


def _named_format(path: Path) -> str | None:
    if backend := _BACKEND.search(path.name):
        raise InputError(f"{path} is for the {backend[1]} back end, and only the Triton MoE is tuned.")
    named, block = _TYPE.search(path.name), _BLOCK.search(path.name)
    if block and not named:
        raise InputError(
            f"{path} has a block_shape and no dtype, as vLLM names int8 W8A8, "
            "and the servers are tuned in 16 bits, fp8 and int4 only."
        )
    if not named:
        return "none" if _NAME.match(path.name) else None
    if named[1] in _16_BITS:
        return "none"
    if named[1] == TYPE_NAMES["int4"]:
        return "int4"
    if named[1] != TYPE_NAMES["fp8_block"]:
        raise InputError(
            f"{path} is for {named[1]}, and the servers are tuned in 16 bits, fp8 and int4 only."
        )
    if block and {int(block[1]), int(block[2])} != {FP8_BLOCK}:
        raise InputError(
            f"{path} is for blocks of {block[1]}x{block[2]}, and fp8_block's are of {FP8_BLOCK}."
        )
    return "fp8_block" if block else "fp8_channel"


def _named_options(file: ServerFile, servers: Sequence[ServerMoe]) -> dict[str, str]:
    """Returns the options that a file's name settles. Only SGLang's say what has an fp8 scale."""
    options = {"quant": file.quant} if file.quant else {}
    if file.quant == "fp8_channel" and "per_channel_quant=True" in file.path.name:
        options["scale_per"] = "channel"
    elif file.quant == "fp8_channel" and all(server.provider == "sglang" for server in servers):
        options["scale_per"] = "tensor"
    return options
