"""Says which command hands each winning provider's configs to the program that runs them."""

import shlex
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from cktune.reporting.group import RankingGroup
from cktune.reporting.labels import count
from cktune.reporting.providers import lead_over, rivals
from cktune.store.files import REFERENCE

# The flags of `cktune export` for each provider, and what they give.
_EXPORTS = {
    "native": ("-o best.json", "for cktune.load()"),
    "ck": ("--provider ck --format cpp -o tuned.hpp", "as a header of CK's types"),
    "vllm": ("--format vllm -o vllm-configs", "as files that vLLM reads"),
    "sglang": ("--format sglang -o sglang-configs", "as files that SGLang reads"),
}


class NextStep(NamedTuple):
    reason: str
    command: str
    """Empty where there is nothing to run."""


def command_for(folder: Path, verb: str, *flags: str) -> str:
    """Returns a command line that reads the results in `folder`."""
    source = {REFERENCE: ["--reference"], Path("results"): []}.get(folder, ["--results", str(folder)])
    return shlex.join(["cktune", verb, *source, *flags])


def next_steps(groups: Sequence[RankingGroup], folder: Path) -> list[NextStep]:
    """Returns a step for each provider that won some of `groups`, whose logs are in `folder`."""
    won: dict[str, list[RankingGroup]] = defaultdict(list)
    for group in groups:
        if winner := group.usable:
            won[winner.study.provider].append(group)
    if not won:
        return [NextStep("No config passed. See why", command_for(folder, "report", "--all"))]
    several = any(len(group.studies) > 1 for group in groups) or len(won) > 1
    steps = []
    for provider, own in sorted(won.items(), key=lambda item: (item[0] == "torch", -len(item[1]))):
        close = sum(any(lead_over(group, row) is None for row in rivals(group)) for group in own)
        doubt = f", though at {close} by too little to tell" * bool(close)
        share = f"{provider} is fastest at {len(own)} of {count(len(groups), 'size')}{doubt}. " * several
        if provider == "torch":
            compiled = sum(g.usable.trial.config.get("mode") == "compiled" for g in own if g.usable)
            advice = f", and torch.compile is faster than eager at {count(compiled, 'size')}" * bool(compiled)
            steps.append(NextStep(f"{share}PyTorch needs no export{advice}", ""))
            continue
        flags, use = _EXPORTS.get(provider, ("", "for cktune.load().config()"))
        words = flags.split() or [f"--provider={provider}", "-o", "configs.json"]
        # `load` would have to be told which of the two to launch.
        if provider == "native" and any(s.provider == "ck" for group in groups for s in group.studies):
            words = ["--provider", "native", *words]
        reason = f"{share}Export {'its' if several else 'the'} configs {use}"
        steps.append(NextStep(reason, command_for(folder, "export", *words)))
    return steps
