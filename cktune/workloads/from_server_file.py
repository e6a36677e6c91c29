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
from cktune.operators.registry import find_operator
from cktune.operators.serving.base import ServerKernel
from cktune.search.space import ValidConfigs
from cktune.spec.problem import describe
from cktune.spec.sizes import MAX_SIZES
from cktune.store.best import MAX_FILE_MIB
from cktune.store.files import expand_user, read_text
from cktune.workloads.selection import Choices, Selection
from cktune.workloads.server_file_name import FileName, is_server_name, read_name

_MAX_FILE_MIB = 16


@dataclass(frozen=True)
class ServerFile:
    path: Path
    entries: Mapping[int, Mapping[str, object]]
    """The entry for each token count."""
    name: FileName

    def operator_for(self, asked: str | None) -> str:
        """Returns the operator to audit, given the one that the user named, if any."""
        if asked and self.name.operator not in (None, find_operator(asked).name):
            raise InputError(f"{self.path} is named as a file for {self.name.operator}, not for {asked}.")
        return asked or self.name.operator or "fused_moe"


@dataclass(frozen=True, kw_only=True)
class AuditSelection(Selection):
    """For each token count: what the server picks today, what it would with no file, and the file's entry."""

    file: ServerFile

    def choices(self, problems: Sequence[Problem], target: Target) -> Choices:
        chosen: Choices = {}
        for problem in problems:
            for space in self.require_support(problem, target):
                server = space.implementation
                assert isinstance(server, ServerKernel)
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

    def _entry(self, server: ServerKernel, problem: Problem, target: Target) -> Config:
        known, tokens = server.choices.get(problem), problem[server.rows]
        # The baseline runs the server's own entry as it is, with any keys that are no parameters of ours.
        if known and known.present[tokens].entry == self.file.entries[tokens]:
            return server.baseline(problem, target)
        parameters = {parameter.name: parameter for parameter in server.parameters}
        given = self.file.entries[tokens]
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
            for name in sorted(server.refused_keys(config, target) & given.keys()):
                raise InputError(f"The kernel that it runs on {target.arch} takes no {name}.")
        except InputError as error:
            raise InputError(f"{self.file.path}, the entry for {tokens} tokens: {error}") from None
        return config


def is_server_file(path: Path) -> bool:
    """Returns whether a file is named as the servers name theirs, or has a token count for a key."""
    if is_server_name(path):
        return True
    if expand_user(path).is_dir():
        return False
    start = r'\s*\{\s*"(\d+|triton_version)"'
    return bool(re.match(start, read_text(path, "export", MAX_FILE_MIB)))


def read_server_file(path: Path) -> ServerFile:
    if path.stem.endswith("_down"):
        raise InputError(f"{path} is for the second GEMM alone. Name the file without `_down`.")
    name = read_name(path)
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
    return ServerFile(path, entries, name)


def select_audit(file: ServerFile, selection: Selection) -> Selection:
    """Returns the audit of a file, for the layer that `selection` has at any number of tokens."""
    servers = [s.implementation for s in selection.spaces if isinstance(s.implementation, ServerKernel)]
    if len(servers) < len(selection.spaces):
        raise InputError(f"Say whose file {file.path} is, with --provider vllm or --provider sglang.")
    options, rows = _named_options(file, servers), servers[0].rows
    selection = _with_named_options(selection, options)
    layers = list(dict.fromkeys(problem.replace(**{rows: 1}) for problem in selection.problems()))
    in_format = [layer for layer in layers if all(layer[name] == value for name, value in options.items())]
    if not in_format:
        wanted = " ".join(f"{name}={value}" for name, value in options.items())
        raise InputError(
            f"{file.path} is for {wanted}, and the layer is {describe(selection.operator, layers[0])}. "
            "Check --model and -O."
        )
    fitting = [
        layer
        for layer in in_format
        if any(file.name.widths in ({}, server.named_widths(layer)) for server in servers)
    ]
    if not fitting:
        layer = in_format[0]
        widths = ", ".join(f"{name}={width}" for name, width in servers[0].named_widths(layer).items())
        raise InputError(
            f"{file.path} is for another layer than {widths}, "
            f"which is {describe(selection.operator, layer)}. Check --model, --tp and --ep."
        )
    problems = [layer.replace(**{rows: tokens}) for layer in fitting for tokens in sorted(file.entries)]
    return AuditSelection(selection.operator, given=problems, provider=selection.provider, file=file)


def _with_named_options(selection: Selection, options: Mapping[str, str]) -> Selection:
    """Adds the options of a file's name, unless the user or a model gives another format."""
    known, kind = (
        {each.name: each for each in selection.operator.options},
        f"{selection.operator.name} option",
    )
    typed = {known_name(kind, name, known): value for name, value in selection.options.items()}
    if "quant" in typed and known["quant"].read(typed["quant"]) != options.get("quant"):
        return selection
    implied = {name: value for name, value in options.items() if name not in typed}
    # A model keeps its own format, unless `-O quant` has replaced it.
    given = [problem.replace(**implied) if "quant" in typed else problem for problem in selection.given]
    return replace(selection, options={**implied, **typed}, given=given)


def _named_options(file: ServerFile, servers: Sequence[ServerKernel]) -> dict[str, str]:
    """Returns the options that a file's name settles. Only SGLang's say what has an fp8 scale."""
    quant = file.name.quant or servers[0].usual_options.get("quant")
    options = {"quant": str(quant)} if quant else {}
    if quant == "fp8_channel" and file.name.names_channels:
        options["scale_per"] = "channel"
    elif quant == "fp8_channel" and all(server.provider == "sglang" for server in servers):
        options["scale_per"] = "tensor"
    return options
