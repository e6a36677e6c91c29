"""The launches that quantise x and y, and those that lay out quantised weights."""

from dataclasses import replace

from cktune.core.params import Problem, Value
from cktune.core.plan import Launch, Layout, ceil_div
from cktune.core.target import Target
from cktune.operators.fused_moe.inputs import matrix_shapes
from cktune.operators.fused_moe.sort_and_shuffle import (
    CHUNK_BYTES,
    LAYOUT_THREADS,
    SOURCE,
    STRIP_ROWS,
    interleaving,
    with_biases,
    with_converted,
)
from cktune.operators.fused_moe.tiling import stored_format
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


def quantized_layout(problem: Problem, target: Target) -> Layout:
    """Makes w1_shuffled and w2_shuffled, and for fp8 the scales that go with them. All configs read these."""
    form = format_of(problem)
    operands = operands_of(form, problem.dtype, target)
    shapes = matrix_shapes(problem)
    layout = Layout(
        f"shuffled_{problem.quant}",
        {
            f"{name}_shuffled": problem.experts * height * operands.stored_row_bytes(width)
            for name, (height, width) in shapes.items()
        },
        tuple(_shuffle_launch(problem, name, operands) for name in shapes),
    )
    for name, (height, width) in shapes.items() if form.bits == 8 else ():
        read_as_fnuz = operands.type == "fp8" and target.fp8 == "fnuz"
        columns, converted_rows = width // (form.group or width), stored_format(problem, name).scale_rows or 1
        layout = with_converted(
            layout,
            problem,
            name,
            "scale",
            "fp32",
            problem.experts * height // converted_rows * columns,
            columns=columns,
            given_rows=form.scale_rows or height,
            converted_rows=converted_rows,
            factor=2.0 ** (read_as_fnuz - (form.code == "fp8_fnuz")),
        )
    return with_biases(layout, problem)


def _shuffle_launch(problem: Problem, name: str, operands: Operands) -> Launch:
    form, (height, width) = format_of(problem), matrix_shapes(problem)[name]
    arguments = {**interleaving(problem, name), "weights": name, "shuffled": f"{name}_shuffled"}
    arguments |= {"scales": f"{name}_scale"} if operands.scale_bytes else {}
    arguments |= {"zeros": f"{name}_zero"} if form.zero_point else {}
    return Launch(
        SOURCE,
        "moe_shuffle_quantized",
        constants={"Weights": operands.weights, "GivenScale": "u8" if form.scale == "e8m0" else "u16"},
        threads=LAYOUT_THREADS,
        grid=(problem.experts * height // STRIP_ROWS,),
        arguments={**arguments, "row_chunks": width * form.bits // 8 // CHUNK_BYTES},
    )
