"""Tries a caller's tensors against one variant of an operator: one dtype and one value of each switch."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from cktune.core.errors import CktuneError, InputError
from cktune.core.params import Params, Problem
from cktune.core.size_syntax import whole_number
from cktune.core.target import Target
from cktune.dispatch.tensors.frameworks import View
from cktune.dispatch.tensors.mismatches import misfit, missing, shape_of, wrong_kind
from cktune.spec.operator import Operator
from cktune.spec.problem import UnsupportedError, make_problem
from cktune.spec.shape_probe import AxisSource, find_axis_sources, sample_tensors
from cktune.spec.tensor import Tensor

Values = dict[str, object]


@dataclass
class Fit:
    """The result of trying the caller's tensors against one variant."""

    switches: Params
    wrong_kinds: dict[str, str]
    """Why a tensor cannot be the variant's at any size, by name."""
    stated: frozenset[str] = frozenset()
    problem: Problem | None = None
    """None if the sizes that were read are not valid ones."""
    tensors: Mapping[str, Tensor] = field(default_factory=dict)
    faults: list[str] = field(default_factory=list)
    """The other mismatches, the most informative first."""

    def distance(self, views: Mapping[str, View]) -> tuple[float, ...]:
        """Returns how far the tensors are from fitting. One that is only transposed is nearer than most."""
        if not self.tensors:
            return len(self.wrong_kinds), math.inf
        resized = (n for n, t in self.tensors.items() if n in views and t.size != math.prod(views[n].shape))
        return len(self.wrong_kinds), len(self.faults) + sum(1 for _ in resized)

    def reason(self) -> str:
        """Returns the first thing that is wrong."""
        for name, reason in self.wrong_kinds.items():
            tensor = self.tensors.get(name)
            return f"{reason} It needs {shape_of(tensor)}." if tensor else reason
        return self.faults[0]


def fit_variant(
    operator: Operator,
    target: Target,
    switches: Params,
    views: Mapping[str, View],
    given: Mapping[str, object],
    complete: Callable[[Values], Values] | None,
) -> Fit:
    """Reads the sizes from the tensors with the right dtype and rank, then checks all against them."""
    declared = sample_tensors(operator, switches, target)
    fit = Fit(switches, {n: why for n, view in views.items() if (why := wrong_kind(n, declared, view))})
    sources = find_axis_sources(operator, switches, target)
    usable = {name: view for name, view in views.items() if name not in fit.wrong_kinds}
    try:
        values = {**_read_sizes(operator, sources, declared, usable, given), **switches}
        fit.stated = frozenset([*values, *(source.name for source in sources)])
        values = complete(values) if complete else values
        if unseen := [name for name in operator.dimensions if name not in values]:
            fit.faults.append(
                f"{', '.join(views)} do not show {' or '.join(unseen)}. Give {unseen[-1]}= as a keyword, "
                f"or all of {', '.join(declared)} with every axis."
            )
        options = {name: v for name, v in values.items() if name not in (*operator.dimensions, "dtype")}
        fit.problem = make_problem(operator, dict.fromkeys(unseen, 1) | values, values["dtype"], options)
        fit.tensors = operator.tensors(fit.problem, target)
    except UnsupportedError as error:
        fit.faults.append(str(error))
        # Its tensors still show whether this is the variant that was meant, if the operator can give them.
        with suppress(CktuneError, ArithmeticError):
            fit.tensors = operator.tensors(error.problem, target)
    except InputError as error:
        fit.faults.append(str(error))
    if fit.tensors:
        fit.faults += missing(fit.tensors, views, partial=complete is not None)
        fit.faults += filter(None, (_fault(name, fit.tensors, view) for name, view in views.items()))
    return fit


def _fault(name: str, tensors: Mapping[str, Tensor], view: View) -> str | None:
    # A size may leave a tensor out, as `kv_heads=0` does.
    return misfit(name, tensors[name], view) if name in tensors else wrong_kind(name, tensors, view)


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
        flattened = source.axis and len(view.shape) < rank
        if source.is_stride:
            # The stride of an axis of one means nothing, and libraries set it as they please.
            if not flattened and view.shape[source.axis] > 1 and source.name not in operator.dimensions:
                values.setdefault(source.name, int(view.strides[source.axis] / source.ratio))
        elif flattened:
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
