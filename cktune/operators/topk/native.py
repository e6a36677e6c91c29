"""Our kernels for topk: their parameters, and the baseline."""

from cktune.core.params import Config, Problem
from cktune.core.plan import Plan
from cktune.core.target import Target
from cktune.operators.topk.constraints import broken_rule, waste
from cktune.operators.topk.launches import plan_of
from cktune.operators.topk.reference import ranks_scores
from cktune.operators.topk.tiling import (
    CK_WIDTHS,
    widest_issue,
)
from cktune.spec.operator import Implementation
from cktune.spec.setting import Setting
from cktune.spec.tensor import DTYPES
from cktune.store.files import SWEEPS

_WIDEST_BASELINE_WAVE = 1024
_PIPELINES_OF = {
    "lanes_per_row": ("wave", "network"),
    "prefilter": ("network",),
    "issues_per_col": ("wave",),
    "launch_type": ("wave",),
    "issues_per_step": ("block", "filter"),
    "groups_per_thread": ("filter",),
    "blocks_per_row": ("filter",),
}


class Native(Implementation):
    revision = 4
    # The operator's sizes lack a k from 17 to 32, for which the filter pipeline has its own bucket count,
    # and a width that divides into a router's groups of whole vectors.
    check_sizes = ("3x4088x24", "7x192x6")
    sweep = SWEEPS / "topk.toml"
    parameters = (
        Setting(
            "pipeline",
            "wave",
            "k rounds of arg-max in a wave or a block, one pass and a threshold, or sorting networks",
            choices=("wave", "block", "filter", "network"),
        ),
        Setting("block_size", 256, "threads in a block"),
        Setting("bytes_per_issue", 16, "bytes in one access", choices=(2, 4, 8, 16)),
        Setting(
            "lanes_per_row", 0, "wave, network: lanes that share a row; 0 for as many as it fills", minimum=0
        ),
        Setting("issues_per_col", 1, "wave: rows that a thread holds"),
        Setting("launch_type", 0, "wave: persistent blocks for each compute unit; 0 for none", minimum=0),
        Setting(
            "issues_per_step", 1, "block, filter: accesses that a thread has in flight", (1, 2, 4, 8, 16)
        ),
        Setting(
            "groups_per_thread", 1, "filter: maxima that a thread keeps; more make the second read smaller"
        ),
        Setting("blocks_per_row", 1, "filter: blocks that share a row; over 1 takes a second launch"),
        Setting("prefilter", False, "network: choose the best vectors first, and then among their elements"),
    )

    def baseline(self, problem: Problem, target: Target) -> Config:
        """Returns CK's choice, extended past its 192 columns for as long as a wave can hold the row."""
        if problem.cols > _WIDEST_BASELINE_WAVE and ranks_scores(problem):
            return self.config(bytes_per_issue=widest_issue(problem), lanes_per_row=target.wave_size)
        if problem.cols > _WIDEST_BASELINE_WAVE:
            return self.config(pipeline="block", bytes_per_issue=widest_issue(problem), issues_per_step=4)
        width = next((width for width in CK_WIDTHS if problem.cols <= width), problem.cols)
        return self.config(
            bytes_per_issue=DTYPES[problem.dtype].itemsize,
            lanes_per_row=min(width, target.wave_size),
            issues_per_col=2,
        )

    def invalid(self, problem: Problem, config: Config, target: Target) -> str | None:
        for parameter in self.parameters:
            pipelines = _PIPELINES_OF.get(parameter.name, (config.pipeline,))
            if config.pipeline not in pipelines and config[parameter.name] != parameter.default:
                return f"{parameter.name} is for the {' and '.join(pipelines)} pipeline"
        return broken_rule(problem, config, target)

    def wasteful(self, problem: Problem, config: Config, target: Target) -> str | None:
        return waste(problem, config, target)

    def plan(self, problem: Problem, config: Config, target: Target) -> Plan:
        return plan_of(problem, config, target)
