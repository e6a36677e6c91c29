"""Runs topk with CK's TopkSoftmaxKernel, which holds each row in one wave."""

from cktune.core.cpp_recipe import CppRecipe, Default
from cktune.core.params import Config, Params, Problem
from cktune.core.plan import Launch, Plan, ceil_div
from cktune.core.target import Target
from cktune.operators import ck_base
from cktune.operators.topk.reference import is_grouped
from cktune.operators.topk.tiling import CK_WIDTHS
from cktune.spec.rules import invalid_block
from cktune.spec.setting import Setting

_ELEMENT_BYTES = 2
_MAX_ELEMENTS_PER_THREAD = 64


class CkTopk(ck_base.CkImplementation):
    sweep = ck_base.CK_SWEEPS / "topk.toml"
    parameters = (
        Setting("experts", 128, "columns that the kernel is compiled for: cols or more"),
        Setting("issues_per_col", 2, "rows that a thread holds"),
        Setting("bytes_per_issue", 2, "bytes in one access", choices=(2, 4, 8, 16)),
        Setting(
            "launch_type", 0, "blocks for each compute unit that loop over the rows; 0 for none", minimum=0
        ),
        Setting("block_size", 256, "threads in a block"),
    )
    usual_options = Params(activation="softmax")
    # CK ranks the activated values, and goes wrong wherever two of them are equal or NaN.
    known_faults = ("ties", "-inf", "NaN and +inf", "huge and tiny values")

    def limit(self, problem: Problem, target: Target) -> str | None:
        if problem.bias or is_grouped(problem):
            return "CK's topk takes no bias and no groups"
        if problem.scale != 1:
            return "CK's topk does not scale its values"
        if problem.index_dtype != "int32":
            return "CK's topk writes int32 indices"
        if problem.activation == "sqrt_softplus":
            return "CK's topk applies softmax or sigmoid, and has no sqrt_softplus"
        if problem.activation == "none":
            return "CK's topk always applies an activation; give -O activation=softmax or sigmoid"
        if problem.dtype not in ("bf16", "fp16"):
            return "CK's topk takes bf16 or fp16"
        if problem.renormalize:
            return "CK's topk does not renormalize"
        if problem.cols > CK_WIDTHS[-1]:
            return f"CK's topk takes at most {CK_WIDTHS[-1]} columns"
        return self.invalid(problem, self.baseline(problem, target), target)

    def baseline(self, problem: Problem, target: Target) -> Config:
        return self.config(experts=next(width for width in CK_WIDTHS if problem.cols <= width))

    def invalid(self, problem: Problem, config: Config, target: Target) -> str | None:
        vector = _vector(config)
        if config.experts < problem.cols:
            return "experts must be at least cols"
        if problem.cols % vector or config.experts % vector:
            return "the elements of one access must divide cols and experts"
        lanes = _lanes(config, target)
        # CK asserts against the first case. In the second it silently drops columns.
        if target.wave_size % lanes or config.experts % (lanes * vector):
            return "a row must be a whole fraction of a wave, or whole waves of accesses"
        if config.issues_per_col * config.experts // lanes > _MAX_ELEMENTS_PER_THREAD:
            return f"a thread holds at most {_MAX_ELEMENTS_PER_THREAD} elements"
        if reason := invalid_block(config.block_size, target):
            return reason
        rows = max(problem.rows, _blocks(problem, config, target) * _rows_per_block(config, target))
        if rows * max(_ELEMENT_BYTES * problem.x_stride, 4 * problem.out_stride) > ck_base.MAX_BYTES:
            return ck_base.TOO_LARGE.format("x and values")
        return None

    def wasteful(self, problem: Problem, config: Config, target: Target) -> str | None:
        if config.experts >= 2 * problem.cols and config.experts > CK_WIDTHS[0]:
            return "half of the row is padding"
        if config.launch_type * target.compute_units * _rows_per_block(config, target) >= problem.rows:
            return "the persistent blocks would not loop"
        return None

    def plan(self, problem: Problem, config: Config, target: Target) -> Plan:
        template_arguments = Params(
            InputType=ck_base.element_type(problem.dtype),
            ActivationIsSoftmax=problem.activation == "softmax",
            **_tuned_arguments(config),
        )
        launch = Launch(
            ck_base.CK_KERNELS / "topk.hip",
            "ck_topk",
            constants={**template_arguments, "rows_per_block": _rows_per_block(config, target)},
            threads=config.block_size,
            grid=(_blocks(problem, config, target),),
            arguments={
                **{name: name for name in ("x", "values", "indices")},
                **{name: problem[name] for name in ("rows", "cols", "k", "x_stride", "out_stride")},
            },
            toolchain=ck_base.TOOLCHAIN,
        )
        return Plan((launch,), details=template_arguments)

    def cpp_recipe(self, problem: Problem, target: Target) -> CppRecipe:
        return CppRecipe(
            includes=("ck_tile/ops/topk_softmax.hpp",),
            aliases=Params(
                Problem="cktune::WarpPerRowProblem<InputType, Experts, ActivationIsSoftmax, IssuesPerCol, "
                "BytesPerIssue, LaunchType, BlockSize>",
                Pipeline="ck_tile::TopkSoftmaxWarpPerRowPipeline<Problem>",
                Kernel="ck_tile::TopkSoftmaxKernel<Pipeline>",
            ),
            runs_when="k <= cols",
            defaults=tuple(
                Default(f"cols <= {width}", _tuned_arguments(self.config(experts=width)))
                for width in CK_WIDTHS
            ),
        )


def _tuned_arguments(config: Config) -> Params:
    return Params(
        Experts=config.experts,
        IssuesPerCol=config.issues_per_col,
        BytesPerIssue=config.bytes_per_issue,
        LaunchType=config.launch_type,
        BlockSize=config.block_size,
    )


def _vector(config: Config) -> int:
    return int(config.bytes_per_issue // _ELEMENT_BYTES)


def _lanes(config: Config, target: Target) -> int:
    """Returns how many lanes share one row."""
    return int(min(config.experts // _vector(config), target.wave_size))


def _rows_per_block(config: Config, target: Target) -> int:
    return int(config.issues_per_col * config.block_size // _lanes(config, target))


def _blocks(problem: Problem, config: Config, target: Target) -> int:
    """Returns the grid size that CK uses. For a persistent kernel it does not depend on the rows."""
    persistent: int = config.launch_type * target.compute_units
    return persistent or ceil_div(problem.rows, _rows_per_block(config, target))


IMPLEMENTATION = CkTopk()
