"""Says how a caller's tensors differ from those that an operator declares."""

import math
from collections.abc import Iterable, Iterator, Mapping

from cktune.dispatch.tensors.frameworks import View
from cktune.spec.arrays import TORCH_FP4X2
from cktune.spec.tensor import DTYPES, PACKED, Tensor

_ALSO_ACCEPTED = {"fp4x2": [TORCH_FP4X2], "e8m0": ["uint8"]}
_ACCEPTED = {name: [dtype.name, *_ALSO_ACCEPTED.get(name, ())] for name, dtype in DTYPES.items()}
"""The libraries' names for the dtypes in which a caller may hold each of ours."""


def wrong_kind(name: str, declared: Mapping[str, Tensor], view: View) -> str | None:
    """Returns why `view` cannot be this tensor at any size. A row's axes may be flattened into one."""
    if name not in declared:
        return f"{name} has no place in this problem. Leave it out."
    tensor, rank = declared[name], len(declared[name].shape)
    if view.dtype not in _ACCEPTED[tensor.dtype]:
        return f"{name} must be {' or '.join(_ACCEPTED[tensor.dtype])}, not {view.dtype}."
    as_scales = (
        tensor.part_of
        and len(trimmed(tensor.shape)) <= len(view.shape)
        and len(trimmed(view.shape)) <= len(trimmed(tensor.shape))
    )
    if len(view.shape) != rank and not len(view.shape) == 2 < rank and not as_scales:
        return f"{name} must have {rank} {'axis' if rank == 1 else 'axes'}, and its shape is {view.shape}."
    return None


def missing(tensors: Mapping[str, Tensor], views: Mapping[str, View], *, partial: bool) -> Iterator[str]:
    """Yields a message for each absent tensor. With `partial`, only a given tensor's scales count."""
    for name, tensor in tensors.items():
        if name not in views and (not partial or tensor.part_of in views):
            how = f"it with {tensor.part_of}" if tensor.part_of else "every tensor by name, outputs too"
            dtypes = " or ".join(_ACCEPTED[tensor.dtype])
            yield f"{name} is missing. Pass {how}: it is {dtypes}, with {shape_of(tensor)}."


def misfit(name: str, tensor: Tensor, view: View) -> str | None:
    """Returns how the shape or memory of `view` differs from that of `tensor`, or None."""
    rows = view.shape[0] if tensor.any_length and view.shape else tensor.shape[0]
    width = math.prod(tensor.shape[1:])
    runs, run_length, run_stride = tensor.runs
    if tensor.part_of:
        # Flattened, the scales of one format could pass for those of another.
        fits = trimmed(view.shape) == trimmed(tensor.shape)
    else:
        is_flat = len(tensor.shape) > 2 and runs == 1 and view.shape == (rows, width)
        fits = is_flat or view.shape == (rows, *tensor.shape[1:])
    if not fits:
        packing = " It holds two values in each byte." if tensor.dtype in PACKED else ""
        return f"{name} must have the shape {(rows, *tensor.shape[1:])}, not {view.shape}.{packing}"
    if tensor.any_length and not rows:
        return f"{name} is a table with no rows. Pass one that has every row that is looked up."
    has_second_axis = len(view.shape) == len(tensor.shape) > 1 and view.shape[1] > 1
    if has_second_axis and view.strides[1] != (stride := tensor.strides[1]):
        return f"{name} must have a stride of {stride} in its second axis, not {view.strides[1]:.12g}."
    if rows > 1 and view.strides[0] != (stride := tensor.strides[0]):
        return f"{name} must have rows {stride} elements apart, not {view.strides[0]:.12g}."
    if tensor.role != "in" and (run_stride < run_length or (rows > 1 and view.strides[0] < tensor.row_span)):
        return f"{name} is written to, and its rows overlap. Give each memory of its own."
    if tensor.role != "in" and not view.writable:
        return f"{name} is written to, and is read-only. Pass a writable array."
    return None


def trimmed(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Returns a shape without its trailing axes of 1. Libraries differ on whether scales have them."""
    return trimmed(shape[:-1]) if shape[-1:] == (1,) else shape


def shape_of(tensor: Tensor) -> str:
    """Returns words for a tensor's shape and packing."""
    if tensor.any_length:
        return f"rows of the shape {tensor.shape[1:]}"
    return f"the shape {tensor.shape}" + (", two values in each byte" if tensor.dtype in PACKED else "")


def dense_strides(view: View) -> tuple[int, ...]:
    return tuple(math.prod(view.shape[axis + 1 :]) for axis in range(len(view.shape)))


def wrong_strides(name: str, tensors: Iterable[Tensor], view: View) -> str | None:
    """Returns an error if `view` is strided in an axis that is dense in all of these `tensors`, or None."""
    free = 2 if any(each.inner_stride and len(each.shape) == len(view.shape) for each in tensors) else 1
    axes = zip(view.shape[free:], view.strides[free:], dense_strides(view)[free:], strict=True)
    if not all(view.shape) or all(extent == 1 or stride == dense for extent, stride, dense in axes):
        return None
    return (
        f"{name} has strides {tuple(map(int, view.strides))}, and only its first "
        f"{'axis' if free == 1 else 'two axes'} may be strided. Pass a contiguous copy."
    )
