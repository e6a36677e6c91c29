"""What comes before any provider's GEMMs: sorting the tokens, and shuffling the weights."""

from cktune.core.params import Problem
from cktune.core.plan import Launch, Layout, ceil_div
from cktune.operators.fused_moe.inputs import w1_parts
from cktune.store.files import KERNELS

SOURCE = KERNELS / "fused_moe" / "fused_moe.hip"
LAYOUT_NAME = "shuffled_16x32"
CHUNK_BYTES = 16
STRIP_ROWS = 16

_PAIRS_FOR_A_SMALL_BLOCK = 2048
_ZEROED_CHUNKS_PER_THREAD = 8
# Every block counts all the pairs, so more blocks than compute units would only repeat that work.
_MOST_SORTING_BLOCKS = 128
_PAIRS_PER_BLOCK, _EXPERTS_PER_BLOCK = 128, 4


def sorted_capacity(problem: Problem, unit: int) -> int:
    """Returns the rows that CK allots to the sorted lists."""
    return int(problem.tokens * problem.topk + problem.experts * unit - problem.topk)


def most_tiles(problem: Problem, unit: int) -> int:
    """Returns the most tiles that any routing fills."""
    pairs = problem.tokens * problem.topk
    return int((pairs + min(problem.experts, pairs) * (unit - 1)) // unit)


def sorting_workspaces(problem: Problem, unit: int) -> dict[str, int]:
    rows = sorted_capacity(problem, unit)
    return {
        "sorted_token_ids": 4 * rows,
        "sorted_weights": 4 * rows,
        "sorted_expert_ids": 4 * ceil_div(rows, unit),
        "total_tokens_post_pad": 8,
    }


def sorting_launch(problem: Problem, unit: int, zeroed: str = "out", zeroed_bytes: int = 0) -> Launch:
    """Fills `sorting_workspaces` for tiles of `unit` rows, and clears the start of the buffer `zeroed`."""
    pairs = problem.tokens * problem.topk
    threads = 256 if pairs <= _PAIRS_FOR_A_SMALL_BLOCK else 1024
    wanted = max(ceil_div(pairs, _PAIRS_PER_BLOCK), ceil_div(min(problem.experts, pairs), _EXPERTS_PER_BLOCK))
    blocks = min(wanted, _MOST_SORTING_BLOCKS)
    chunks, span = zeroed_bytes // CHUNK_BYTES, threads * _ZEROED_CHUNKS_PER_THREAD
    return Launch(
        SOURCE,
        "moe_sorting",
        constants={},
        threads=threads,
        grid=(blocks + ceil_div(chunks, span),),
        arguments={
            **{name: name for name in ("topk_ids", "topk_weights", *sorting_workspaces(problem, unit))},
            **{name: problem[name] for name in ("tokens", "experts", "topk")},
            "unit": unit,
            "sorting_blocks": blocks,
            "sorted_span": ceil_div(pairs, blocks),
            "zeroed": zeroed,
            "zeroed_chunks": chunks,
            "zeroed_span": span,
        },
        dynamic_lds=4 * problem.experts,
    )


def weight_layout(problem: Problem) -> Layout:
    """Makes w1_shuffled and w2_shuffled. Every warp tile on every target reads this one layout."""
    matrices = {
        "w1": (problem.experts * w1_parts(problem) * problem.intermediate, problem.hidden),
        "w2": (problem.experts * problem.hidden, problem.intermediate),
    }
    launches = tuple(
        Launch(
            SOURCE,
            "moe_shuffle",
            constants={},
            threads=256,
            grid=(rows // STRIP_ROWS,),
            arguments={"weights": name, "shuffled": f"{name}_shuffled", "row_chunks": 2 * k // CHUNK_BYTES},
        )
        for name, (rows, k) in matrices.items()
    )
    buffers = {f"{name}_shuffled": 2 * rows * k for name, (rows, k) in matrices.items()}
    return Layout(LAYOUT_NAME, buffers, launches)
