"""Defines topk: the k greatest of each row and their columns, as a sampler or an MoE router takes them."""

from collections.abc import Mapping, Sequence

from numpy.random import Generator

from cktune.core.params import Problem
from cktune.core.target import Target
from cktune.operators.topk.inputs import edge_inputs, first_inputs, more_inputs
from cktune.operators.topk.native import Native
from cktune.operators.topk.reference import is_grouped, ranks_scores, reference
from cktune.spec.operator import Arrays, Operator, Work
from cktune.spec.setting import Setting
from cktune.spec.tensor import DTYPES, Bounds, Tensor

MAX_K = 64
MAX_COLS = 1 << 24
MAX_ROUTER_COLS = 2048
MAX_GROUPS = 32

_LEAST_SCALE = 2.0**-126


class Topk(Operator):
    """The k greatest of each row and their columns, in stable order, with an MoE router's steps fused in."""

    name = "topk"
    revision = 3
    dimensions = ("rows", "cols", "k")
    dtypes = ("bf16", "fp16", "fp32")
    options = (
        Setting(
            "activation",
            "none",
            "turns the row into scores",
            ("none", "softmax", "sigmoid", "sqrt_softplus"),
        ),
        Setting("renormalize", False, "divide the k values by their sum"),
        Setting("x_stride", lambda size: size.cols, "elements between rows of x (default cols)"),
        Setting(
            "out_stride", lambda size: size.k, "elements between rows of values and of indices (default k)"
        ),
        Setting("bias", False, "whether a tensor `bias` is added to the scores, for choosing only"),
        Setting("groups", 1, "equal runs of columns, of which only the best may be chosen from"),
        Setting("top_groups", 1, "how many of the groups are kept"),
        Setting("group_score", "top2", "the sum of a group's two best scores, or its best", ("top2", "max")),
        Setting("scale", 1.0, "multiplies the k values, after any renormalising"),
        Setting("index_dtype", "int32", "the type of indices", ("int32", "int64")),
    )
    implementations = (Native(),)
    # At one width k is both a multiple of the lanes that share a row, and not.
    check_sizes = (
        "37x8x2",
        "19x13x13",
        "21x120x8",
        "9x120x9",
        "11x250x33",
        "7x1000x5",
        "3x4088x16",
        "2x20008x64",
    )

    def unsupported(self, problem: Problem) -> str | None:
        if problem.k > min(problem.cols, MAX_K):
            return "k must be at most cols" if problem.k > problem.cols else f"k must be at most {MAX_K}"
        if problem.cols > MAX_COLS:
            return "cols must be at most 2^24"
        if problem.x_stride < problem.cols:
            return "x_stride must be at least cols"
        if problem.out_stride < problem.k:
            return "out_stride must be at least k"
        if not _LEAST_SCALE <= problem.scale <= 1 / _LEAST_SCALE:
            return "scale must be positive, and within the range of fp32"
        return _unsupported_router(problem)

    def tensors(self, problem: Problem, target: Target) -> Mapping[str, Tensor]:
        result = problem.rows, problem.k
        return {
            "x": Tensor((problem.rows, problem.cols), problem.dtype, stride=problem.x_stride),
            **({"bias": Tensor((problem.cols,), "fp32")} if problem.bias else {}),
            "values": Tensor(result, "fp32", "out", stride=problem.out_stride),
            "indices": Tensor(result, problem.index_dtype, "out", stride=problem.out_stride),
        }

    def work(self, problem: Problem) -> Work:
        read = problem.cols * DTYPES[problem.dtype].itemsize
        written = problem.k * (4 + DTYPES[problem.index_dtype].itemsize)
        return Work(bytes=problem.rows * (read + written) + 4 * problem.cols * problem.bias)

    def inputs(self, problem: Problem, rng: Generator) -> Arrays:
        return first_inputs(problem, rng)

    def more_inputs(self, problem: Problem, inputs: Arrays, rng: Generator) -> Sequence[Arrays]:
        return more_inputs(problem, inputs, rng)

    def edge_inputs(self, problem: Problem, inputs: Arrays, rng: Generator) -> Mapping[str, Sequence[Arrays]]:
        return edge_inputs(problem, inputs, rng)

    def reference(self, problem: Problem, inputs: Arrays, target: Target) -> Mapping[str, Bounds]:
        return reference(problem, inputs)


def _unsupported_router(problem: Problem) -> str | None:
    if problem.top_groups > problem.groups:
        return f"top_groups must be at most groups, which is {problem.groups}"
    if problem.cols % problem.groups:
        return f"cols must be a multiple of groups, which is {problem.groups}"
    if ranks_scores(problem) and problem.cols > MAX_ROUTER_COLS:
        return f"with a bias or groups, cols must be at most {MAX_ROUTER_COLS}"
    if not is_grouped(problem):
        return None
    width = problem.cols // problem.groups
    if problem.groups > MAX_GROUPS:
        return f"groups must be at most {MAX_GROUPS}"
    if width == 1 and problem.group_score == "top2":
        return "group_score=top2 needs two columns in a group; use fewer groups, or group_score=max"
    if problem.k > problem.top_groups * width:
        return f"k must be at most {problem.top_groups * width}, the columns in the top_groups that are kept"
    return None


OPERATOR = Topk()
