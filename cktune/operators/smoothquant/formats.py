"""The type of qy, and the value that a scale maps the greatest magnitude to."""

import ml_dtypes

from cktune.core.params import Problem
from cktune.core.target import Target
from cktune.spec.tensor import DTYPES


def out_dtype(problem: Problem, target: Target) -> str:
    return f"fp8_{target.fp8}" if problem.out == "fp8" else str(problem.out)


def greatest(dtype: str) -> float:
    return 127.0 if dtype == "int8" else float(ml_dtypes.finfo(DTYPES[dtype]).max)


def out_max(problem: Problem, target: Target) -> float:
    return float(problem.out_max) or greatest(out_dtype(problem, target))


def out_of_range(problem: Problem, target: Target) -> str | None:
    """Returns why the output type on `target` cannot hold `out_max`, or None."""
    dtype = out_dtype(problem, target)
    if problem.out_max > greatest(dtype):
        return f"out_max must be at most {greatest(dtype):g} for {dtype}"
    return None
