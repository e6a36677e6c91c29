"""The launches that quantise x and y."""

from dataclasses import replace

from cktune.core.params import Problem, Value
from cktune.core.plan import Launch, ceil_div
from cktune.core.target import Target
from cktune.operators.fused_moe.sort_and_shuffle import (
    SOURCE,
)
from cktune.spec.gemm_operands import Operands, operands_of
from cktune.spec.quantization import Activations, format_of

_THREADS = 256
# A thread takes eight values at a time, and has four such loads in flight.
_VALUES_IN_FLIGHT = 32
_WIDEST_GROUP_THREADS = 16


def rule_constants(rule: Activations | None) -> dict[str, Value]:
    """Returns what kernels/fused_moe/quantize.hpp needs to know of a rule."""
    if rule is None:
        return {"code_bits": 16, "group": 0, "least_amax": 0.0}
    return {"code_bits": 8 if rule.code == "fp8" else 4, "group": rule.group, "least_amax": rule.least_amax}


def quantized_workspaces(name: str, height: int, width: int, operands: Operands) -> dict[str, int]:
    """Returns the buffers for the codes and the scales of x or y."""
    scales = ceil_div(width, operands.row_group or width)
    return {f"{name}_codes": height * width * operands.bits // 8, f"{name}_scales": 4 * height * scales}


def quantize_launch(
    name: str, height: int, width: int, problem: Problem, target: Target, threads: int = _THREADS
) -> Launch:
    """Fills the `quantized_workspaces` of x or y."""
    form = format_of(problem)
    wanted = 1 << (ceil_div(width, _VALUES_IN_FLIGHT) - 1).bit_length()
    row_threads = min(max(wanted, _WIDEST_GROUP_THREADS), _THREADS)
    types = {"T": problem.dtype, "Operand": operands_of(form, problem.dtype, target).type}
    return Launch(
        SOURCE,
        "moe_quantize",
        constants={**types, **rule_constants(form.activations), "row_threads": row_threads},
        threads=threads,
        grid=(ceil_div(height, threads // row_threads),),
        arguments={
            "rows": name,
            "codes": f"{name}_codes",
            "scales": f"{name}_scales",
            "height": height,
            "width": width,
        },
    )


def with_quantized_tokens(sorting: Launch, problem: Problem, target: Target) -> Launch:
    """Returns the sorting launch, with further blocks that quantise x."""
    quantize = quantize_launch("x", problem.tokens, problem.hidden, problem, target, sorting.threads)
    return replace(
        sorting,
        function="moe_sort_and_quantize",
        constants={**sorting.constants, **quantize.constants},
        grid=(sorting.grid[0] + quantize.grid[0],),
        arguments={**sorting.arguments, **quantize.arguments},
    )
