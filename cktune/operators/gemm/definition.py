"""Defines gemm: its options, tensors and check cases."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.random import Generator

from cktune.core.params import Problem
from cktune.core.plan import ceil_div
from cktune.core.target import Target
from cktune.operators.gemm.inputs import cancelling_products, draw_weights, draw_x, with_subnormal_codes
from cktune.operators.gemm.native import Native
from cktune.operators.gemm.operands import k_step, scale_columns, weight_tensors, x_tensors
from cktune.operators.gemm.reference import reference
from cktune.spec import quantization
from cktune.spec.operator import Arrays, Operator, Work
from cktune.spec.quantization import format_of
from cktune.spec.setting import Setting
from cktune.spec.tensor import Bounds, Tensor

# A row of out is whole chunks of 16 bytes.
_N_STEP = 8
_MAX_EXTENT = 2**24
# The sum of so many products of -128 and -128 is 2^31.
_INT8_K_LIMIT = 2**17


class Gemm(Operator):
    """A linear layer, out = x @ w.T, in 16 bits, int8 or fp8."""

    name = "gemm"
    dimensions = ("m", "n", "k")
    options = (
        Setting("quant", "none", "the format of x and w", ("none", "int8", "fp8_channel", "fp8_block")),
        Setting("bias", False, "whether a tensor `bias` is added"),
        quantization.SCALE_PER,
        quantization.WEIGHT_FP8,
        Setting(
            "x_fp8", "chip", "fp8: smoothquant's out=fp8, or its out=fp8_ocp", ("chip", "ocp"), hint=True
        ),
    )
    implementations = (Native(),)
    # No tile divides the first two, and some divide 48 rows. The last two divide into the sweeps' parts of K.
    # The first has three blocks of scales along n, for the tiles that suit only few rows.
    check_sizes = ("3x280x40", "150x280x400", "48x72x896", "5x40x2048")
    # A winner's blocks tend to fill the chip exactly, so one more row of tiles can double its time.
    rounds_rows_up = True

    def unsupported(self, problem: Problem) -> str | None:
        if reason := quantization.misplaced_option(problem, self.options):
            return reason
        if problem != self.padded(problem):
            return f"n must be a multiple of {_N_STEP}, and k of {k_step(problem)}"
        if max(problem.m, problem.n, problem.k) > _MAX_EXTENT:
            return "m, n and k must be at most 2^24"
        if problem.quant == "int8" and problem.k >= _INT8_K_LIMIT:
            return "in int8, k must be under 2^17, or a sum could overflow"
        return None

    def padded(self, problem: Problem) -> Problem:
        steps = {"n": _N_STEP, "k": k_step(problem)}
        return problem.replace(**{name: ceil_div(problem[name], step) * step for name, step in steps.items()})

    def tensors(self, problem: Problem, target: Target) -> Mapping[str, Tensor]:
        out = Tensor((problem.m, problem.n), problem.dtype, "out")
        return {**x_tensors(problem, target), **weight_tensors(problem), "out": out}

    def work(self, problem: Problem) -> Work:
        form, m = format_of(problem), problem.m
        x_row = problem.k * form.bits // 8 + (4 * scale_columns(problem) if form.code else 0)
        weights = sum(tensor.span_bytes for tensor in weight_tensors(problem).values())
        return Work(
            bytes=weights + m * (x_row + 2 * problem.n),
            flops=2 * m * problem.n * problem.k,
            operands=form.activations.code if form.activations else "fp16",
        )

    def inputs(self, problem: Problem, rng: Generator) -> Arrays:
        return {**draw_x(problem, rng), **draw_weights(problem, rng)}

    def more_inputs(self, problem: Problem, inputs: Arrays, rng: Generator) -> Sequence[Arrays]:
        """Returns another x, and the cases that show how exactly the format's codes are multiplied."""
        cases = [draw_x(problem, rng)]
        if problem.quant == "int8":
            cases.append(cancelling_products(problem, rng))
        elif problem.quant != "none":
            cases += [with_subnormal_codes(inputs, name) for name in ("x", "w")]
        return cases

    def edge_inputs(self, problem: Problem, inputs: Arrays, rng: Generator) -> Mapping[str, Arrays]:
        # Quantised, the NaN goes in the scale, which is where smoothquant puts it.
        name = "x" if problem.quant == "none" else "x_scale"
        broken = inputs[name].copy()
        broken[0, -1] = np.nan
        edges = {"a NaN in one row": {name: broken}}
        if problem.dtype == "bf16":
            edges["results beyond the range of fp16"] = {name: inputs[name].astype(np.float32) * 2.0**40}
        return edges

    def reference(self, problem: Problem, inputs: Arrays, target: Target) -> Mapping[str, Bounds]:
        return reference(problem, inputs, target)


OPERATOR = Gemm()
