"""Says how rotary's tensors lie in memory, for its definition and its kernels' launches."""

from cktune.core.params import Params
from cktune.spec.tensor import DTYPES


def head_counts(problem: Params) -> dict[str, int]:
    """Returns the heads of each tensor that is rotated, by name."""
    return {"q": problem.heads} | ({"k": problem.kv_heads} if problem.kv_heads else {})


def head_stride(problem: Params, name: str) -> int:
    """Returns the elements from one head of `q` or `k` to the next."""
    return int(problem[f"{name}_head_stride"] or problem.head_dim)


def stride_arguments(problem: Params) -> dict[str, int]:
    """Returns the strides that a kernel takes, in its order."""
    return {
        **{f"{name}_head_stride": head_stride(problem, name) for name in ("q", "k")},
        **{name: problem[name] for name in ("q_stride", "k_stride", "table_stride")},
    }


def angle_dtype(problem: Params) -> str:
    """Returns the dtype of cos and sin."""
    return str(problem.dtype if problem.table_dtype == "same" else problem.table_dtype)


def angle_bytes(problem: Params) -> int:
    return DTYPES[angle_dtype(problem)].itemsize


def position_bytes(problem: Params) -> int:
    return DTYPES[problem.position_dtype].itemsize
