"""Binds the calls of a prepared layer. It holds no tensor, so layers that are alike can share it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter

from cktune.core.errors import InputError
from cktune.core.params import Config, Params, Problem
from cktune.core.plan import Launch, Plan
from cktune.devices.targets import find_target
from cktune.dispatch.bind import Run, bind_launches
from cktune.dispatch.call_cache import addresses_of, require_aligned
from cktune.dispatch.loaded import LoadedExport
from cktune.dispatch.lookup import Lookup
from cktune.dispatch.nearest import Match, TunedConfigs
from cktune.dispatch.tensors.arguments import Arguments, read_arguments
from cktune.dispatch.tensors.frameworks import View, framework_of
from cktune.dispatch.tensors.infer_problem import has_no_rows, read_tensors
from cktune.dispatch.tensors.overlap import overlap_check
from cktune.dispatch.tensors.padding import paddings
from cktune.dispatch.workspace import WORKSPACE, total_bytes
from cktune.spec.problem import describe
from cktune.spec.shape_probe import find_variants
from cktune.spec.tensor import WIDEST_ACCESS


@dataclass(frozen=True)
class LayerSpec:
    """All that `prepare` decided. With the export and the held tensors, any process can run the layer."""

    operator: str
    arch: str
    problem: Problem
    """The largest problem, before any padding."""
    free: tuple[str, ...]
    """The names of the problem's values that may differ from call to call."""
    weights: tuple[str, ...]
    """The names of the tensors that `prepare` was given."""
    layout: str | None
    held: tuple[str, ...] = ()
    """The names of the layout's buffers, and of the weights that calls read as they are."""
    workspace_bytes: int | None = None
    """None if each call allocates what it needs, so that the rows have no limit."""


SPEC_JSON = TypeAdapter(LayerSpec)


class Layer:
    """A `LayerSpec` and the export whose configs it runs."""

    def __init__(self, loaded: LoadedExport, spec: LayerSpec) -> None:
        self.loaded, self.spec = loaded, spec
        self.text = SPEC_JSON.dump_json(spec).decode()
        self.operator = loaded.export.operator(spec.operator)
        self._largest, self._target = self.operator.padded(spec.problem), find_target(spec.arch)
        self._tensors = self.operator.tensors(self._largest, self._target)
        self.paddings = paddings(self.operator, spec.problem, self._target)
        self.call_paddings = {name: each for name, each in self.paddings.items() if name not in spec.weights}

    def __reduce__(self) -> tuple[object, ...]:
        return Layer, (self.loaded, self.spec)

    def place_of(self, held: Mapping[str, Any]) -> Arguments:
        """Returns the library and device of the held tensors."""
        return read_arguments(self.operator, held)

    def load_kernels(self, place: Arguments) -> list[Plan]:
        """Loads the kernels for every number of rows up to the largest, and returns their plans."""
        with self.loaded.lock:
            session, lookup = self.loaded.open(self.operator, place)
            plans = []
            with session.current():
                for rows in _boundary_row_counts(lookup.configs, self._largest, lookup.wrong.exact_only()):
                    problem = self._largest.replace(**{self.operator.dimensions[0]: rows})
                    match = self._match(lookup, problem)
                    plans.append(lookup.plan(problem, match))
                    session.load(plans[-1], match, lookup)
            return plans

    def config(self, place: Arguments, rows: int) -> Config:
        with self.loaded.lock:
            _, lookup = self.loaded.open(self.operator, place)
            return self._match(lookup, self._largest.replace(**{self.operator.dimensions[0]: rows})).config

    def bind(self, _: None, keywords: Mapping[str, Any], held: Mapping[str, Any] | None = None) -> Run:
        """Returns the run for a call. The first argument is the cache's name of the call, which is unused.

        The layer's own tensors are in `held`, whose addresses are fixed, or else among `keywords`.
        """
        own = held or {name: keywords[name] for name in (*self.spec.held, WORKSPACE) if name in keywords}
        place = self.place_of(own)
        arguments = self._read_call({n: v for n, v in keywords.items() if held or n not in own}, place)
        with self.loaded.lock:
            session, lookup = self.loaded.open(self.operator, arguments)
            target = lookup.configs.target
            if self.spec.layout and target.arch != self.spec.arch:
                raise InputError(f"The weights were laid out for {self.spec.arch}. Prepare them again here.")
            if has_no_rows(self.operator, target, arguments.views):
                return lambda addresses: None
            views = {name: place.views.get(name) or self._view_of(name, place) for name in self.spec.weights}
            views |= arguments.views
            given = {name: value for name, value in self._largest.items() if name not in self.spec.free}
            inferred = read_tensors(self.operator, target, views, given)
            match = self._match(lookup, inferred.problem)
            plan = lookup.plan(inferred.problem, match)
            sizes = {**(plan.layout.buffers if plan.layout else {}), WORKSPACE: total_bytes(plan.workspaces)}
            _require_buffers(place.views, sizes)
            alignments = dict.fromkeys(sizes, WIDEST_ACCESS)
            alignments |= {name: tensor.alignment for name, tensor in inferred.tensors.items()}
            require_aligned({**own, **keywords}, alignments)
            fixed = addresses_of(held or {})
            in_use = {name: address for name, address in fixed.items() if name in views}
            check = overlap_check(list(keywords), views, inferred.tensors, in_use)
            with session.current():
                session.load(plan, match, lookup)
                return bind_launches(session, plan.launches, list(keywords), fixed, check, plan.workspaces)

    def call_padded(self, tensors: Mapping[str, Any], call: Callable[[Mapping[str, Any]], None]) -> None:
        """Runs `call` with padded copies of the tensors that are too narrow, and copies the outputs back."""
        narrow = {name: tensors[name] for name in self.call_paddings if framework_of(tensors.get(name))}
        if narrow:
            with self.loaded.lock:
                self.loaded.open(self.operator, self.place_of(narrow))[0].require_allocation()
        padded = {name: self.paddings[name].padded(tensor) for name, tensor in narrow.items()}
        call({**tensors, **padded})
        for name, tensor in narrow.items():
            if self._tensors[name].role != "in":
                self.paddings[name].copy_back(padded[name], tensor)

    def _read_call(self, keywords: Mapping[str, Any], place: Arguments) -> Arguments:
        arguments = read_arguments(self.operator, keywords)
        if repeated := [*arguments.given, *(name for name in arguments.views if name in self.spec.weights)]:
            raise InputError(f"{repeated[0]} is for `prepare` to fix. Leave it out of the call.")
        for name in (name for name in arguments.views if name not in self._tensors):
            if any(name in each for each in find_variants(self.operator, self._target).values()):
                raise InputError(
                    f"The layer was prepared for {describe(self.operator, self.spec.problem)}, which has no "
                    f"{name}. Give `prepare` that tensor, or the option that calls for it."
                )
        if (arguments.device, arguments.framework.name) != (place.device, place.framework.name):
            raise InputError(
                f"{next(iter(arguments.views))} is {arguments.framework.name}'s on {arguments.device}, "
                f"and the weights are {place.framework.name}'s on {place.device}. Move it there."
            )
        return arguments

    def _view_of(self, name: str, place: Arguments) -> View:
        """Returns the view of a weight that only the layout step read."""
        tensor = self._tensors[name]
        return View(tensor.shape, tensor.strides, tensor.numpy.name, place.device)

    def _match(self, lookup: Lookup, problem: Problem) -> Match:
        """Returns the nearest config that fits the prepared weight layout and workspace."""
        rows, limit = self.operator.dimensions[0], self.spec.workspace_bytes
        if limit is not None and problem[rows] > self._largest[rows]:
            raise InputError(
                f"{rows}={problem[rows]} is over max_{rows}={self._largest[rows]}. Prepare with a larger one."
            )

        def fits(plan: Plan) -> bool:
            has_layout = (plan.layout.name if plan.layout else None) == self.spec.layout
            return has_layout and (limit is None or total_bytes(plan.workspaces) <= limit)

        try:
            return lookup.match(problem, fits)
        except InputError:
            hints = [option.name for option in self.operator.options if option.hint]
            other = Params({name: problem[name] for name in hints if problem[name] != self._largest[name]})
            if not other:
                raise
        # If no config serves the prepared values either, this raises the real cause.
        lookup.match(problem.replace(**{name: self._largest[name] for name in other}), fits)
        raise InputError(f"These tensors mean {other}, which the layer was not prepared for. Tell `prepare`.")


def arguments_of(launches: Sequence[Launch]) -> set[object]:
    """Returns the arguments of `launches`, which include the names of the buffers that they use."""
    return {value for launch in launches for value in launch.arguments.values()}


def _require_buffers(views: Mapping[str, View], sizes: Mapping[str, int]) -> None:
    for name, view in views.items():
        size = sizes.get(name)
        if size and (view.dtype != "uint8" or view.strides != (1,) or view.shape[0] < size):
            raise InputError(f"{name} is no longer the buffer of {size} bytes that `prepare` made.")


def _boundary_row_counts(configs: TunedConfigs, largest: Problem, exact_only: Sequence[Match]) -> list[int]:
    """Returns the row counts, up to that of `largest`, whose kernels `prepare` must load.

    They include both ends of the range that each tuned config serves. An `exact_only` one serves one size.
    """
    rows = configs.operator.dimensions[0]
    tuned = sorted({match.problem[rows] for match in configs.compatible(largest) if match not in exact_only})
    edges = [match.problem[rows] + step for match in exact_only for step in (-1, 0, 1)]
    middles = [point + step for point in configs.turning_points(tuned) for step in (-1, 0, 1)]
    # A plan can change its kernels with the size, even under one config.
    doublings = [1 << shift for shift in range(largest[rows].bit_length())]
    return sorted(
        {
            count
            for count in (*tuned, *middles, *edges, *doublings, largest[rows])
            if 0 < count <= largest[rows]
        }
    )
