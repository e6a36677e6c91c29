"""How a config divides a row among lanes and threads, and how wide its keys are."""

import math

from cktune.core.params import Config, Problem
from cktune.core.plan import ceil_div
from cktune.core.target import Target
from cktune.operators.topk.reference import is_grouped, ranks_scores
from cktune.spec.tensor import DTYPES

CK_WIDTHS = (8, 16, 32, 64, 128, 192)
"""The row widths that CK ships."""
IN_A_WAVE = ("wave", "network")
"""The pipelines in which one wave holds a whole row."""
# Rows up to this wide have room for the column beside the value in a 32-bit key.
_SHORT_KEY_COLS = {"bf16": 1 << 16, "fp16": 1 << 13, "fp32": 0}


def widest_issue(problem: Problem) -> int:
    """Returns the most bytes in one access that the columns and the stride allow."""
    size = DTYPES[problem.dtype].itemsize
    return math.gcd(16, group_cols(problem) * size, problem.x_stride * size)


def group_cols(problem: Problem) -> int:
    """Returns the columns of a group, or of the row if no group is left out."""
    return int(problem.cols // problem.groups if is_grouped(problem) else problem.cols)


def ranked_dtype(problem: Problem) -> str:
    """Returns the dtype of the values that are ranked."""
    return "fp32" if ranks_scores(problem) else str(problem.dtype)


def vector_of(problem: Problem, config: Config) -> int:
    """Returns the elements in one access."""
    return int(config.bytes_per_issue // DTYPES[problem.dtype].itemsize)


def wave_shape(problem: Problem, config: Config, target: Target) -> tuple[int, int]:
    """Returns a row's lanes and issues. Issues go 1, 2, 3, 4, 6, 8, ..., so that widths share kernels."""
    vectors = problem.cols // vector_of(problem, config)
    lanes = config.lanes_per_row or min(1 << (vectors - 1).bit_length(), target.wave_size)
    needed = ceil_div(vectors, lanes)
    step = 1 << max((needed - 1).bit_length() - 2, 0)
    return lanes, ceil_div(needed, step) * step


def list_size(problem: Problem) -> int:
    """Returns the keys that a sorting network keeps."""
    return 1 << int(problem.k - 1).bit_length()


def step_cols(problem: Problem, config: Config) -> int:
    """Returns the columns that the blocks of a row read in one step."""
    return int(
        config.blocks_per_row * config.block_size * config.issues_per_step * vector_of(problem, config)
    )


def has_long_keys(problem: Problem, config: Config, *, of_vectors: bool = False) -> bool:
    """Returns whether a key, which packs a value with its column or its vector's index, takes 64 bits."""
    # Padding has keys too, and where a wave holds the row they always fit.
    step = 1 if config.pipeline in IN_A_WAVE else step_cols(problem, config)
    keys = ceil_div(problem.cols, step) * step // (vector_of(problem, config) if of_vectors else 1)
    return keys > _SHORT_KEY_COLS[ranked_dtype(problem)]
