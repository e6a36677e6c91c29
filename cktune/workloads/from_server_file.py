"""`run --from` a server's config file: checks and times each entry beside the server's own choices."""

import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from cktune.core.errors import InputError, unknown
from cktune.core.params import Config, Problem
from cktune.core.size_syntax import whole_number
from cktune.core.target import Target
from cktune.operators.fused_moe.server import ServerMoe
from cktune.search.space import ValidConfigs
from cktune.spec.problem import describe
from cktune.spec.sizes import MAX_SIZES
from cktune.store.best import MAX_FILE_MIB
from cktune.store.files import expand_user, read_text
from cktune.workloads.selection import Choices, Selection

_MAX_FILE_MIB = 16
_NAME = re.compile(r"E=(\d+),N=(\d+),")
_QUANTISED = re.compile(r"dtype=(?!b?float16|bf16|fp16)(\w+)")
# The servers' files hold these, and their 16-bit kernels take no notice of them at these values.
_IGNORED = {"SPLIT_K": 1, "USE_TMA": False, "num_ctas": 1}


@dataclass(frozen=True)
class ServerFile:
    path: Path
    entries: Mapping[int, Mapping[str, object]]
    """The entry for each token count."""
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

    def _entry(self, server: ServerMoe, problem: Problem, target: Target) -> Config:
        known = server.choices.get(problem)
        # The baseline runs the server's own entry as it is, with any keys that are no parameters of ours.
        if known and known.present[problem.tokens].entry == self.file.entries[problem.tokens]:
            return server.baseline(problem, target)
        parameters = {parameter.name: parameter for parameter in server.parameters}
        entry = {n: v for n, v in self.file.entries[problem.tokens].items() if _IGNORED.get(n, "") != v}
        try:
            for name in entry.keys() - parameters.keys():
                raise unknown("key", name, parameters)
            for name in sorted(server.required_keys - entry.keys()):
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
    if quantised := _QUANTISED.search(path.name):
        raise InputError(f"{path} is for {quantised[1]}, and the servers are tuned in bf16 and fp16 only.")
    if path.stem.endswith("_down"):
        raise InputError(f"{path} is for the second GEMM alone. Name the file without `_down`.")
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
    return ServerFile(path, {whole_number(f"Each key of {path}", k): entry for k, entry in listed.items()})


def select_audit(file: ServerFile, selection: Selection) -> Selection:
    """Returns the audit of a file, for the layer that `selection` has at any number of tokens."""
    if not all(isinstance(space.implementation, ServerMoe) for space in selection.spaces):
        raise InputError(f"Say whose file {file.path} is, with --provider vllm or --provider sglang.")
    layers = list(dict.fromkeys(problem.replace(tokens=1) for problem in selection.problems()))
    named = _NAME.match(file.path.name)
    widths = named and (int(named[1]), int(named[2]))
    fitting = [layer for layer in layers if widths in (None, (layer.experts, layer.intermediate))]
    if not fitting:
        raise InputError(
            f"{file.path} is for another layer than E={layers[0].experts}, N={layers[0].intermediate}, "
            f"which is {describe(selection.operator, layers[0])}. Check --model and --tp."
        )
    problems = [layer.replace(tokens=tokens) for layer in fitting for tokens in sorted(file.entries)]
    return AuditSelection(selection.operator, given=problems, provider=selection.provider, file=file)
