"""Multiplies by an expert's quantised matrix without building it, from the patterns of codes and scales."""

from dataclasses import dataclass

import numpy as np

from cktune.core.params import Problem
from cktune.operators.fused_moe.inputs import matrix_shapes
from cktune.spec.operator import Arrays
from cktune.spec.quantization import format_of
from cktune.spec.quantized_values import dequantize_4_bits
from cktune.spec.tensor import Array


def rows_of_4_bits(problem: Problem, inputs: Arrays, name: str) -> Array:
    """Returns the pattern of the weights `name`, dequantised."""
    form, (_, width) = format_of(problem), matrix_shapes(problem)[name]
    groups = width // form.group
    zeros = inputs[f"{name}_zero"].reshape(-1, groups) if form.zero_point else None
    packed, scales = inputs[name].reshape(-1, width // 2), inputs[f"{name}_scale"].reshape(-1, groups)
    # With 4-bit activations the operands are never in the tokens' dtype.
    return dequantize_4_bits(form, packed, scales, zeros, "fp32" if form.activations else problem.dtype)


@dataclass(frozen=True)
class Matrices:
    """Every expert's matrix for one GEMM. K is cut into blocks, each with scales of its own."""

    rows: Array
    """The pattern of rows, as [blocks, a block's columns, rows]."""
    scales: Array
    """The pattern of scales, as [rows of scales, blocks]."""
    rows_per_scale: int
    height: int

    @classmethod
    def of(cls, problem: Problem, inputs: Arrays, name: str) -> "Matrices":
        form, (height, width) = format_of(problem), matrix_shapes(problem)[name]
        scales, rows_per_scale = np.ones((1, 1), np.float32), height
        if form.bits == 4:
            rows = rows_of_4_bits(problem, inputs, name)
        else:
            rows = inputs[name].astype(np.float32).reshape(-1, width)
            given = inputs[f"{name}_scale"].reshape(-1, width // (form.group or width))
            if form.scale_rows == 1:
                rows *= given
            else:
                scales, rows_per_scale = given, form.scale_rows or height
        return cls(
            rows.reshape(len(rows), scales.shape[1], -1).transpose(1, 2, 0), scales, rows_per_scale, height
        )

    def squared(self) -> "Matrices":
        return Matrices(self.rows**2, self.scales**2, self.rows_per_scale, self.height)

    def block_products(self, vectors: Array) -> Array:
        """Returns each vector times each block of each row of the pattern, as [vectors, rows, blocks]."""
        by_block = vectors.reshape(len(vectors), len(self.rows), -1).transpose(1, 0, 2)
        return np.ascontiguousarray((by_block @ self.rows).transpose(1, 2, 0))

    def scale(self, block_products: Array, expert: int) -> Array:
        """Returns the vectors times one expert's matrix, as [vectors, height]."""
        vectors, period, blocks = block_products.shape
        count = self.height // self.rows_per_scale
        scales = self.scales[(expert * count + np.arange(count)) % len(self.scales)]
        every_pair = block_products.reshape(-1, blocks) @ scales.T
        row = np.arange(self.height)
        wanted = (expert * self.height + row) % period * count + row // self.rows_per_scale
        products: Array = every_pair.reshape(vectors, -1).take(wanted, axis=1)
        return products

    def multiply(self, vectors: Array, expert: int) -> Array:
        return self.scale(self.block_products(vectors), expert)
