"""Makes a problem's cases: its inputs and the bounds on its outputs, in each tensor's own dtype."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
from threadpoolctl import threadpool_limits

from cktune.bench.encoding import encode, encode_bounds
from cktune.core.errors import InputError
from cktune.core.params import Problem
from cktune.core.target import Target
from cktune.spec.arrays import unpack
from cktune.spec.check_inputs import TableRows
from cktune.spec.operator import Arrays, Changes, Operator, Reference
from cktune.spec.tensor import PACKED, Array, Bounds, Tensor, is_float

_THREADS = 4


@dataclass(frozen=True, eq=False)
class Case:
    edge: str | None
    """The name of the edge case, or None for ordinary inputs."""
    inputs: Arrays
    """An array that this case does not replace is the same object as in the first case."""
    first_rows: Mapping[str, int]
    """The row number at which a lookup table's array starts, where that is not 0."""
    bounds: Mapping[str, Bounds]


def make_cases(operator: Operator, problem: Problem, target: Target, seed: int) -> list[Case]:
    """Returns the case that is timed, one or more further ordinary ones, and then the edge cases."""
    tensors = operator.tensors(problem, target)
    rng = np.random.default_rng(seed)

    def case(edge: str | None, base: Arrays, changes: Changes) -> Case:
        tables = {name: rows for name, rows in changes.items() if isinstance(rows, TableRows)}
        arrays = {
            name: rows.values if isinstance(rows, TableRows) else rows for name, rows in changes.items()
        }
        inputs = {**base, **{name: encode(array, tensors[name].dtype) for name, array in arrays.items()}}
        return Case(edge, inputs, {name: rows.first_row for name, rows in tables.items()}, {})

    # Edge cases overflow and make NaN on purpose.
    with np.errstate(all="ignore"):
        made = operator.inputs(problem, rng)
        _require(operator, "inputs", made, [name for name, t in tensors.items() if t.role != "out"])
        first = case(None, {}, made)
        visible = _visible(first.inputs, tensors)
        edges = operator.edge_inputs(problem, visible, rng)
        more = operator.more_inputs(problem, visible, rng)
        if not more:
            raise InputError(f"{operator.name}.more_inputs() must return at least one case.")
        cases = [first, *(case(None, first.inputs, changes) for changes in more)]
        cases += [case(name, first.inputs, changes) for name in edges for changes in _listed(edges[name])]
    return with_reference(operator.reference, cases, operator, problem, target)


def with_reference(
    reference: Reference, cases: Sequence[Case], operator: Operator, problem: Problem, target: Target
) -> list[Case]:
    """Returns the same inputs with the bounds that `reference` gives."""
    tensors = operator.tensors(problem, target)

    def bounded(case: Case) -> Case:
        with np.errstate(all="ignore"):
            bounds = reference(problem, _visible(case.inputs, tensors), target)
            _require(operator, "reference", bounds, [name for name, t in tensors.items() if t.role != "in"])
            return replace(case, bounds={n: encode_bounds(b, tensors[n].dtype) for n, b in bounds.items()})

    # A user's reference need not be safe across threads.
    if operator.file_digest:
        return list(map(bounded, cases))
    # Small products from several threads at once would queue for BLAS's own threads.
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(_THREADS) as threads:
        return list(threads.map(bounded, cases))


def poison(bounds: Bounds, tensor: Tensor) -> Array:
    """Returns a value outside each element's bounds, so that one which is never written is always wrong."""
    if tensor.dtype in PACKED:
        least, greatest = (-6, 6) if tensor.dtype == "fp4x2" else (0, 15)
        lows = unpack(bounds.low, tensor.dtype).astype(np.float32)
        return encode(np.where(lows == least, greatest, least), tensor.dtype)
    dtype = bounds.low.dtype
    if dtype.kind == "b":
        return ~bounds.low
    if not is_float(dtype):
        limits = np.iinfo(dtype)
        may_be_least: Array = bounds.low == limits.min
        return np.where(may_be_least, limits.max, limits.min).astype(dtype)
    with np.errstate(invalid="ignore"):
        must_be_nan: Array = np.isnan(bounds.low)
    return np.where(must_be_nan, np.ones((), dtype), np.full((), np.nan, dtype))


def _listed(given: Changes | Sequence[Changes]) -> Sequence[Changes]:
    return [given] if isinstance(given, Mapping) else given


def _visible(arrays: Arrays, tensors: Mapping[str, Tensor]) -> dict[str, Array]:
    """Cuts each array down to the part that the first copy of its tensor holds."""
    return {n: a[: tensors[n].shape[0]] if a.size > tensors[n].size else a for n, a in arrays.items()}


def _require(operator: Operator, method: str, given: Mapping[str, object], names: list[str]) -> None:
    if sorted(given) != sorted(names):
        raise InputError(f"{operator.name}.{method}() must return {names}, and returned {list(given)}.")
