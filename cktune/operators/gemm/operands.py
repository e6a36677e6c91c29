"""The tensors of a dense GEMM's two operands, in each format."""

from dataclasses import replace

from cktune.core.params import Problem
from cktune.core.target import Target
from cktune.spec.quantization import format_of
from cktune.spec.tensor import Tensor


def x_dtype(problem: Problem, target: Target) -> str:
    if problem.quant in ("none", "int8"):
        return str(problem.dtype if problem.quant == "none" else "int8")
    return "fp8_ocp" if problem.x_fp8 == "ocp" else f"fp8_{target.fp8}"


def scale_columns(problem: Problem) -> int:
    """Returns how many scales a row of either operand has."""
    return int(problem.k // (format_of(problem).group or problem.k))


def k_step(problem: Problem) -> int:
    """Returns what k must be a multiple of: a block of scales, or else 16 bytes."""
    form = format_of(problem)
    return form.group or 128 // form.bits


def x_tensors(problem: Problem, target: Target) -> dict[str, Tensor]:
    """Returns x and any scales, which are shaped as smoothquant writes them."""
    x = {"x": Tensor((problem.m, problem.k), x_dtype(problem, target))}
    if problem.quant == "none":
        return x
    shape = (problem.m, scale_columns(problem)) if format_of(problem).group else (problem.m,)
    return {**x, "x_scale": Tensor(shape, "fp32", any_alignment=True, part_of="x")}


def weight_tensors(problem: Problem) -> dict[str, Tensor]:
    """Returns w, with any scales and bias."""
    one_matrix = format_of(problem).tensors("w", 1, problem.n, problem.k, problem.dtype)
    tensors = {name: replace(each, shape=each.shape[1:] or (1,)) for name, each in one_matrix.items()}
    if problem.bias:
        tensors["bias"] = Tensor((problem.n,), problem.dtype, any_alignment=True, part_of="w")
    return tensors
