"""What comes before any provider's GEMMs: sorting the tokens, and shuffling the weights."""

from cktune.core.params import Problem, Value
from cktune.core.plan import Argument, Launch, Layout, ceil_div
from cktune.core.target import Target
from cktune.operators.fused_moe.inputs import matrix_shapes
from cktune.spec.quantization import format_of
from cktune.spec.weight_layout import CHUNK_BYTES, Weights, shuffled_layout
from cktune.store.files import KERNELS

SOURCE = KERNELS / "fused_moe" / "fused_moe.hip"

_PAIRS_FOR_A_SMALL_BLOCK = 2048
_ZEROED_CHUNKS_PER_THREAD = 8
# Every block counts all the pairs, so more blocks than compute units would only repeat that work.
_MOST_SORTING_BLOCKS = 128
_PAIRS_PER_BLOCK, _EXPERTS_PER_BLOCK = 128, 4


def sorted_capacity(problem: Problem, unit: int) -> int:
    """Returns the rows that CK allots to the sorted lists."""
    return int(problem.tokens * problem.topk + problem.experts * unit - min(problem.topk, problem.experts))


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


def routing_constants(problem: Problem) -> dict[str, Value]:
    return {"mapped": problem.global_experts > 0}


def routing_arguments(problem: Problem) -> dict[str, Argument]:
    """Returns the fields of `Routing` in kernels/fused_moe/routing.hpp."""
    return {
        "topk_ids": "topk_ids",
        "ids_are_64_bits": problem.index_dtype == "int64",
        **(
            {"expert_map": "expert_map", "global_experts": problem.global_experts}
            if problem.global_experts
            else {}
        ),
        **{name: problem[name] for name in ("experts", "topk")},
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
        constants=routing_constants(problem),
        threads=threads,
        grid=(blocks + ceil_div(chunks, span),),
        arguments={
            **routing_arguments(problem),
            **{name: name for name in ("topk_weights", *sorting_workspaces(problem, unit))},
            "tokens": problem.tokens,
            "unit": unit,
            "sorting_blocks": blocks,
            "sorted_span": ceil_div(pairs, blocks),
            "zeroed": zeroed,
            "zeroed_chunks": chunks,
            "zeroed_span": span,
        },
        dynamic_lds=4 * problem.experts,
    )


def weights_of(problem: Problem) -> list[Weights]:
    """Returns w1 and w2."""
    return [
        Weights(
            name,
            problem.experts,
            *shape,
            format_of(problem),
            problem.dtype,
            has_bias=problem.bias,
            interleaved=(name, problem.gating) == ("w1", "interleaved"),
        )
        for name, shape in matrix_shapes(problem).items()
    ]


def weight_layout(problem: Problem, target: Target) -> Layout:
    return shuffled_layout(SOURCE, problem.quant, weights_of(problem), target)
