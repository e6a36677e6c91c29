"""Lays out an operator's weights and allocates its workspace once, for many calls."""

import itertools
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

from cktune.core.errors import InputError
from cktune.core.params import Config, Problem
from cktune.core.plan import Launch, Plan
from cktune.core.size_syntax import whole_number
from cktune.dispatch.arguments import Arguments, read_arguments
from cktune.dispatch.buffers import Buffer, total_bytes
from cktune.dispatch.call_cache import CallCache, Run, bind_launches, misaligned
from cktune.dispatch.infer_problem import has_no_rows, read_tensors
from cktune.dispatch.lookup import Lookup
from cktune.dispatch.nearest import Match, TunedConfigs, is_stride
from cktune.dispatch.overlap import overlap_check
from cktune.dispatch.session import Session
from cktune.dispatch.variant_fit import Values


class Prepared:
    """An operator with fixed weights. Its calls share one workspace, so they must not overlap in time."""

    def __init__(
        self,
        lookup: Lookup,
        session: Session,
        lock: AbstractContextManager[Any],
        arguments: Arguments,
        weights: Mapping[str, Any],
        max_rows: int,
    ) -> None:
        configs = lookup.configs
        self._lookup, self._session, self._lock, self._arguments = lookup, session, lock, arguments
        self._rows = configs.operator.dimensions[0]
        self._call_cache = CallCache()
        given = {**arguments.given, self._rows: max_rows}
        complete, tuned = partial(complete_from_export, configs), [match.problem for match in configs.matches]
        inferred = read_tensors(configs.operator, configs.target, arguments.views, given, complete, tuned)
        configs.require_stated(inferred.stated)
        self._largest = inferred.problem
        self._fixed = {
            name: arguments.framework.address_and_key(tensor)[0] for name, tensor in weights.items()
        }
        for name, address in self._fixed.items():
            if address % (step := inferred.tensors[name].alignment):
                raise misaligned(name, address, step)

        confined = [match for match in configs.matches if lookup.wrong.wrong_at(match)]
        self._layout = best_layout(configs, self._largest, confined)
        plans = []
        for rows in boundary_row_counts(configs, self._largest, confined):
            problem = self._largest.replace(**{self._rows: rows})
            match = lookup.match(problem, self._has_layout)
            plans.append(lookup.plan(problem, match))
            session.load(plans[-1], match, lookup)
        framework, device = arguments.framework, arguments.device
        self._workspace = Buffer(framework, device, max(total_bytes(plan.workspaces) for plan in plans))
        self._keep_alive: list[object] = list(weights.values())
        if layout := plans[-1].layout:
            for name in inferred.tensors:
                if name not in weights and name in _argument_values(layout.launches):
                    raise InputError(f"{name} is missing. Pass it to `prepare`, which rearranges it.")
            laid_out = Buffer(framework, device, total_bytes(layout.buffers))
            self._fixed |= laid_out.divide(layout.buffers)
            bind_launches(session, layout.launches, (), {}, self._fixed)([])
            # Keep no reference to weights that only the layout step reads, so the caller can free them.
            replaced = _argument_values(layout.launches) - _argument_values(
                [one for plan in plans for one in plan.launches]
            )
            self._keep_alive = [
                laid_out,
                *(tensor for name, tensor in weights.items() if name not in replaced),
            ]

    def config(self, **size: object) -> Config:
        """Returns the config that `call` uses at a size, as in `config(tokens=100)`."""
        if list(size) != [self._rows]:
            raise InputError(f"Give {self._rows}= alone: `prepare` has fixed the rest.")
        rows = whole_number(self._rows, size[self._rows])
        with self._lock:
            return self._match(self._largest.replace(**{self._rows: rows})).config

    def call(self, **tensors: Any) -> None:
        """Runs on the tensors that `prepare` was not given. It neither allocates nor compiles."""
        self._call_cache.call(None, tensors, self._bind)

    def _bind(self, _: None, keywords: Mapping[str, Any]) -> Run:
        configs, weights = self._lookup.configs, self._arguments
        arguments = read_arguments(configs.operator, keywords)
        if repeated := [*arguments.given, *(name for name in arguments.views if name in weights.views)]:
            raise InputError(f"{repeated[0]} is for `prepare` to fix. Leave it out of the call.")
        if (arguments.device, arguments.framework.name) != (weights.device, weights.framework.name):
            raise InputError(
                f"{next(iter(arguments.views))} is {arguments.framework.name}'s on {arguments.device}, "
                f"and the weights are {weights.framework.name}'s on {weights.device}. Move it there."
            )
        if has_no_rows(configs.operator, configs.target, arguments.views):
            return lambda addresses: None
        free = {self._rows, *filter(is_stride, self._largest)}
        given = {name: value for name, value in self._largest.items() if name not in free}
        with self._lock, self._session.current():
            views = {**weights.views, **arguments.views}
            inferred = read_tensors(configs.operator, configs.target, views, given)
            match = self._match(inferred.problem)
            plan = self._lookup.plan(inferred.problem, match)
            self._session.load(plan, match, self._lookup)
            alignments = {name: tensor.alignment for name, tensor in inferred.tensors.items()}
            fixed = self._fixed | self._workspace.divide(plan.workspaces)
            # Weights that only the layout step read may have been freed, and their memory used again.
            in_use = {name: fixed[name] for name in weights.views if name in _argument_values(plan.launches)}
            check = overlap_check(list(keywords), views, inferred.tensors, in_use)
            return bind_launches(self._session, plan.launches, list(keywords), alignments, fixed, check)

    def _match(self, problem: Problem) -> Match:
        """Returns the nearest config that fits the prepared weight layout and workspace."""
        rows = self._rows
        if problem[rows] > self._largest[rows]:
            raise InputError(
                f"{rows}={problem[rows]} is over max_{rows}={self._largest[rows]}. Prepare with a larger one."
            )
        workspace_bytes = self._workspace.size
        return self._lookup.match(
            problem, lambda plan: self._has_layout(plan) and total_bytes(plan.workspaces) <= workspace_bytes
        )

    def _has_layout(self, plan: Plan) -> bool:
        return (plan.layout.name if plan.layout else None) == self._layout


def _argument_values(launches: Sequence[Launch]) -> set[object]:
    return {value for launch in launches for value in launch.arguments.values()}


def complete_from_export(configs: TunedConfigs, known: Values) -> Values:
    """Returns `known` plus the dimensions that the weights do not show, such as topk.

    A dimension is added only if all the export's entries for these weights agree on it.
    """
    widths = configs.operator.dimensions[1:]
    shown = [name for name in widths if name in known]
    same = [m.problem for m in configs.matches if all(m.problem[name] == known[name] for name in shown)]
    tuned = {name: {problem[name] for problem in same} for name in widths}
    return {name: values.pop() for name, values in tuned.items() if len(values) == 1} | known


def best_layout(configs: TunedConfigs, largest: Problem, confined: Sequence[Match] = ()) -> str | None:
    """Returns the weight layout that won at the most sizes up to `largest`. Ties go to the fastest.

    The `confined` matches have no say, since each serves only its own size.
    """
    rows, implementation, target = configs.operator.dimensions[0], configs.implementation, configs.target
    matches = [
        match
        for match in configs.compatible(largest)
        if match not in confined
        and not implementation.invalid(largest.replace(**{rows: match.problem[rows]}), match.config, target)
    ]
    if not matches:
        layout = implementation.plan(largest, implementation.baseline(largest, target), target).layout
        return layout.name if layout else None
    nearest = matches[0].problem
    limit = max(largest[rows], nearest[rows])
    log_times: dict[str | None, list[float]] = defaultdict(list)
    for match in matches:
        if (
            match.entry
            and match.problem[rows] <= limit
            and not configs.width_distance(match.problem, nearest)
        ):
            log_times[match.entry.layout].append(math.log(match.entry.time_us))
    return min(log_times, key=lambda layout: (-len(log_times[layout]), sum(log_times[layout])))


def boundary_row_counts(configs: TunedConfigs, largest: Problem, confined: Sequence[Match]) -> list[int]:
    """Returns the row counts, up to that of `largest`, whose kernels `prepare` must load.

    They include both ends of the range that each tuned config serves. A `confined` one serves one size.
    """
    rows = configs.operator.dimensions[0]
    tuned = sorted({match.problem[rows] for match in configs.compatible(largest) if match not in confined})
    islands = [match.problem[rows] + step for match in confined for step in (-1, 0, 1)]
    middles = [
        math.isqrt(low * high) + step for low, high in itertools.pairwise(tuned) for step in (-1, 0, 1)
    ]
    # A plan can change its kernels with the size, even under one config.
    doublings = [1 << shift for shift in range(largest[rows].bit_length())]
    return sorted(
        {
            count
            for count in (*tuned, *middles, *islands, *doublings, largest[rows])
            if 0 < count <= largest[rows]
        }
    )
