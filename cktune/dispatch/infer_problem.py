"""Infers the problem from a caller's tensors, and rejects tensors that do not fit it."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from cktune.core.errors import InputError, unknown
from cktune.core.params import Params, Problem, Value
from cktune.core.size_syntax import whole_number
from cktune.core.target import Target
from cktune.devices.frameworks import View
from cktune.spec.operator import Operator
from cktune.spec.problem import make_problem, read_dtype
from cktune.spec.shape_probe import (
    STRIDE,
    AxisSource,
    find_axis_sources,
    sample_tensors,
    shape_options,
    values_of,
)
from cktune.spec.tensor import Tensor

Values = dict[str, object]

_NO_PLACE = "{} has no place in this problem. Leave it out."


@dataclass(frozen=True)
class InferredProblem:
    """A problem inferred from a call, with the tensors that the operator declares for it."""

    problem: Problem
    stated: frozenset[str]
    """The names of the values that the caller gave or the tensors show. The others are defaults."""
    tensors: Mapping[str, Tensor]


def read_tensors(
    operator: Operator,
    target: Target,
    views: Mapping[str, View],
    given: Mapping[str, object],
    complete: Callable[[Values], Values] | None = None,
    tuned: Sequence[Problem] = (),
) -> InferredProblem:
    """Returns the problem that `views` and the options in `given` describe.

    It tries each dtype and each value of the options that affect shapes, until the tensors fit. With
    `complete`, tensors may be absent, and that function supplies the dimensions they would have shown. Where
    several variants fit, as `fp8` and `fp8_ocp` do on some chips, one that was `tuned` comes first.
    """
    surpluses: list[list[str]] = []
    wrong_kinds: list[list[str]] = []
    mismatches: list[list[str]] = []
    variants = {each: sample_tensors(operator, each, target) for each in _variants(operator, target, given)}
    known = dict.fromkeys(name for declared in variants.values() for name in declared)
    for name, view in views.items():
        if name not in known:
            raise unknown(f"{operator.name} tensor", name, known)
        _require_dense_rows(name, view)
    for switches in sorted(variants, key=lambda each: not any(each.items() <= p.items() for p in tuned)):
        declared = variants[switches]
        if surplus := [_NO_PLACE.format(name) for name in views if name not in declared]:
            surpluses.append(surplus)
            continue
        if faults := list(_wrong_kinds(declared, views)):
            wrong_kinds.append(faults)
            continue
        sources = find_axis_sources(operator, switches, target)
        try:
            values = {**_read_sizes(operator, sources, declared, views, given), **switches}
            problem = _make_problem(operator, complete(values) if complete else values, declared, views)
        except InputError as error:
            mismatches.append([str(error)])
            continue
        tensors = operator.tensors(problem, target)
        faults = list(_mismatches(tensors, views, partial=complete is not None))
        if not faults:
            return InferredProblem(
                problem, frozenset([*values, *(source.name for source in sources)]), tensors
            )
        mismatches.append(faults)
    # Report the variant with the fewest mismatches: it is most likely the one that the caller meant.
    raise InputError(f"{operator.name}: {min(mismatches or wrong_kinds or surpluses, key=len)[0]}")


def has_no_rows(operator: Operator, target: Target, views: Mapping[str, View]) -> bool:
    """Returns whether the tensors are an empty batch, for which nothing needs launching."""
    sources = (
        source
        for source in find_axis_sources(operator, Params(), target)
        if source.name == operator.dimensions[0]
    )
    return {views[source.tensor].shape[:1] for source in sources if source.tensor in views} == {(0,)}


def _variants(operator: Operator, target: Target, given: Mapping[str, object]) -> Iterator[Params]:
    """Returns each combination of dtype and shape-changing options that agrees with `given`."""
    dtypes = [read_dtype(operator, given["dtype"])] if "dtype" in given else operator.dtypes
    choices: dict[str, Sequence[Value]] = {"dtype": dtypes}
    for option in shape_options(operator, target):
        choices[option.name] = (
            [option.read(given[option.name])] if option.name in given else values_of(option)
        )
    return (
        Params(dict(zip(choices, values, strict=True))) for values in itertools.product(*choices.values())
    )


def _wrong_kinds(declared: Mapping[str, Tensor], views: Mapping[str, View]) -> Iterator[str]:
    """Yields a message for each wrong dtype or number of axes. A row's axes may be flattened into one."""
    for name, view in views.items():
        rank = len(declared[name].shape)
        if view.dtype != str(declared[name].numpy):
            yield f"{name} must be {declared[name].numpy}, not {view.dtype}."
        if len(view.shape) != rank and not len(view.shape) == 2 < rank:
            yield f"{name} must have {rank} axes, and its shape is {view.shape}."


def _require_dense_rows(name: str, view: View) -> None:
    for axis in range(1, len(view.shape)):
        if (
            view.shape[axis] > 1
            and all(view.shape)
            and view.strides[axis] != math.prod(view.shape[axis + 1 :])
        ):
            raise InputError(
                f"{name} has strides {tuple(map(int, view.strides))}, and only its first axis may be "
                "strided. Pass a contiguous copy."
            )


def _read_sizes(
    operator: Operator,
    sources: list[AxisSource],
    declared: Mapping[str, Tensor],
    views: Mapping[str, View],
    given: Mapping[str, object],
) -> Values:
    """Returns `given` plus the dimensions and options that the tensors' shapes and strides show."""
    values = dict(given)
    flat = []
    for source in (source for source in sources if source.tensor in views):
        view, rank = views[source.tensor], len(declared[source.tensor].shape)
        if source.axis == STRIDE:
            # The stride of a single row means nothing, and libraries set it as they please.
            if view.shape[0] > 1 and source.name not in operator.dimensions:
                values.setdefault(source.name, int(view.strides[0] / source.ratio))
        elif source.axis and len(view.shape) < rank:
            flat.append(source)
        else:
            values.setdefault(source.name, int(view.shape[source.axis] / source.ratio))
    # A row's axes may be flattened into one, as after `split`. Solve for one if the others are known.
    for source in flat:
        others = [other for other in flat if other.tensor == source.tensor and other is not source]
        if all(other.name in values for other in others):
            known = math.prod(whole_number(o.name, values[o.name]) * o.ratio for o in others)
            values.setdefault(source.name, int(views[source.tensor].shape[1] / known / source.ratio))
    return values


def _make_problem(
    operator: Operator, values: Values, declared: Mapping[str, Tensor], views: Mapping[str, View]
) -> Problem:
    if missing := [name for name in operator.dimensions if name not in values]:
        raise InputError(
            f"{', '.join(views)} do not show {' or '.join(missing)}. Give {missing[-1]}= as a keyword, "
            f"or all of {', '.join(declared)} with every axis."
        )
    options = {name: value for name, value in values.items() if name not in (*operator.dimensions, "dtype")}
    return make_problem(operator, values, values["dtype"], options)


def _mismatches(tensors: Mapping[str, Tensor], views: Mapping[str, View], *, partial: bool) -> Iterator[str]:
    """Yields a message for each tensor that is missing or differs from its declaration."""
    if not partial and (absent := [name for name in tensors if name not in views]):
        yield f"{', '.join(absent)} is missing. Pass every tensor by name, outputs too."
    for name, view in views.items():
        if name not in tensors:
            yield _NO_PLACE.format(name)
            continue
        tensor = tensors[name]
        rows = view.shape[0] if tensor.any_length and view.shape else tensor.shape[0]
        width = math.prod(tensor.shape[1:])
        if view.shape not in ((rows, *tensor.shape[1:]), *([(rows, width)] if tensor.shape[2:] else [])):
            yield f"{name} must have the shape {(rows, *tensor.shape[1:])}, not {view.shape}."
        elif tensor.any_length and not rows:
            yield f"{name} is a table with no rows. Pass one that has every row that is looked up."
        elif rows > 1 and view.strides[0] != (stride := tensor.stride or width):
            yield f"{name} must have rows {stride} elements apart, not {view.strides[0]:.12g}."
        elif tensor.role != "in" and rows > 1 and view.strides[0] < width:
            yield f"{name} is written to, and its rows overlap. Give each memory of its own."
        elif tensor.role != "in" and not view.writable:
            yield f"{name} is written to, and is read-only. Pass a writable array."
