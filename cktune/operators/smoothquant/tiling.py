"""The tile that our kernel and CK's share, and the one that CK picks for each width."""

import math

from cktune.core.params import Config, Problem
from cktune.spec.setting import Setting

TILE_PARAMETERS = (
    Setting("repeat_m", 1, "rows that a thread holds"),
    Setting("repeat_n", 1, "vectors that a thread holds of each row"),
    Setting("thread_per_block_m", 1, "threads down the tile"),
    Setting("thread_per_block_n", 256, "threads along a row: one wave or several"),
    Setting("vector_n", 8, "elements in one access", choices=(1, 2, 4, 8, 16)),
    Setting("pad_n", True, "test each access against the end of the row"),
    Setting("two_pass", False, "read the row twice instead of holding it"),
)
# CK's shipped dispatch: for n up to each key, (repeat_n, thread_per_block_m, thread_per_block_n, vector_n)
# where the widest possible access is 8, 4, 2 and 1 elements. Beyond the last key it makes two passes.
_CK_DISPATCH = {
    64: ((1, 4, 64, 1), (1, 4, 64, 1), (1, 4, 64, 1), (1, 4, 64, 1)),
    128: ((1, 4, 64, 2), (1, 4, 64, 2), (1, 4, 64, 2), (2, 4, 64, 1)),
    256: ((1, 4, 64, 4), (1, 4, 64, 4), (2, 4, 64, 2), (4, 4, 64, 1)),
    512: ((1, 4, 64, 8), (2, 4, 64, 4), (4, 4, 64, 2), (8, 4, 64, 1)),
    768: ((3, 4, 64, 4), (3, 4, 64, 4), (6, 4, 64, 2), (12, 4, 64, 1)),
    1024: ((1, 2, 128, 8), (2, 2, 128, 4), (4, 2, 128, 2), (4, 1, 256, 1)),
    1536: ((3, 4, 64, 8), (3, 2, 128, 4), (3, 1, 256, 2), (6, 1, 256, 1)),
    2048: ((1, 1, 256, 8), (2, 1, 256, 4), (4, 1, 256, 2), (8, 1, 256, 1)),
    3072: ((3, 1, 128, 8), (3, 1, 256, 4), (6, 1, 256, 2), (3, 1, 1024, 1)),
    4096: ((2, 1, 256, 8), (4, 1, 256, 4), (2, 1, 1024, 2), (4, 1, 1024, 1)),
}
MAX_ELEMENTS_PER_THREAD = 256
CK_WIDTHS = tuple(_CK_DISPATCH)


def widest_vector(problem: Problem) -> int:
    """Returns the most elements in one access that n and both strides allow."""
    return math.gcd(16, problem.n, problem.x_stride, problem.y_stride)


def ck_dispatch(problem: Problem) -> dict[str, int]:
    """Returns the parameters that CK would choose, with narrower vectors if a stride requires them."""
    limit = next((limit for limit in _CK_DISPATCH if problem.n <= limit), max(_CK_DISPATCH))
    shape = _CK_DISPATCH[limit][(8, 4, 2, 1).index(min(widest_vector(problem), 8))]
    names = ("repeat_n", "thread_per_block_m", "thread_per_block_n", "vector_n")
    return {**dict(zip(names, shape, strict=True)), "two_pass": problem.n > limit}


def block_n(config: Config) -> int:
    """Returns the width of a block's tile, in elements."""
    return int(config.repeat_n * config.thread_per_block_n * config.vector_n)


def block_m(config: Config) -> int:
    return int(config.repeat_m * config.thread_per_block_m)


def block_threads(config: Config) -> int:
    return int(config.thread_per_block_m * config.thread_per_block_n)


def elements_per_thread(config: Config) -> int:
    return int(config.repeat_m * config.repeat_n * config.vector_n)
