"""Lays out an operator's weights and allocates its workspace once, for many calls."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from sys import modules
from typing import Any

from cktune.core.errors import InputError
from cktune.core.params import Config, Problem
from cktune.core.size_syntax import whole_number
from cktune.dispatch.bind import bind_launches
from cktune.dispatch.call_cache import CallCache, addresses_of, require_aligned
from cktune.dispatch.layer import Layer, LayerSpec, arguments_of
from cktune.dispatch.loaded import LoadedExport
from cktune.dispatch.nearest import Match, TunedConfigs, is_stride
from cktune.dispatch.tensors.arguments import Arguments, read_arguments
from cktune.dispatch.tensors.infer_problem import InferredProblem, read_tensors
from cktune.dispatch.tensors.padding import padded_values, paddings, with_any_width
from cktune.dispatch.tensors.variant_fit import Values
from cktune.dispatch.workspace import WORKSPACE, total_bytes
from cktune.spec.shape_probe import shape_options


class Prepared:
    """An operator with fixed weights. Its calls share one workspace, so they must not overlap in time."""

    def __init__(self, layer: Layer, weights: dict[str, Any]) -> None:
        self._layer, self._weights = layer, weights
        self._place = place = layer.place_of(weights)
        workspace = place.framework.allocate(layer.spec.workspace_bytes or 0, place.device)
        self._call_cache = CallCache()
        self._bind = partial(layer.bind, held={**weights, WORKSPACE: workspace})
        self._is_padded = bool(layer.call_paddings)

    def __reduce__(self) -> tuple[object, ...]:
        return _copy_of, (self._layer, self._weights)

    def config(self, **size: object) -> Config:
        """Returns the config that `call` uses at a size, as in `config(tokens=100)`."""
        rows = self._layer.operator.dimensions[0]
        if list(size) != [rows]:
            raise InputError(f"Give {rows}= alone: `prepare` has fixed the rest.")
        return self._layer.config(self._place, whole_number(rows, size[rows]))

    def call(self, **tensors: Any) -> None:
        """Runs on the tensors that `prepare` was not given. It never compiles, and allocates only to pad."""
        if (compiler := modules.get("torch.compiler")) and compiler.is_compiling():
            from cktune.dispatch.pytorch.ops import trace_layer

            if trace_layer(self._layer, self._weights, tensors):
                return
        if self._is_padded:
            self._layer.call_padded(tensors, partial(self._call_cache.call, None, bind=self._bind))
        else:
            self._call_cache.call(None, tensors, self._bind)


def _copy_of(layer: Layer, weights: dict[str, Any]) -> Prepared:
    layer.load_kernels(layer.place_of(weights))
    return Prepared(layer, weights)


def lay_out(
    loaded: LoadedExport, name: str, keywords: Mapping[str, Any], max_rows: int, *, open_ended: bool = False
) -> tuple[Layer, dict[str, Any]]:
    """Returns the layer for the weights and options in `keywords`, and the tensors that its calls read.

    An `open_ended` layer takes any number of rows, and any value of a dimension that the weights do not
    show. Its layout is chosen for up to `max_rows`, and each of its calls allocates a workspace.
    """
    operator = loaded.export.operator(name)
    arguments = read_arguments(operator, keywords)
    session, lookup = loaded.open(operator, arguments)
    if session.capturing():
        raise InputError("prepare allocates, and a graph is being captured. Prepare before that.")
    configs, framework, rows = lookup.configs, arguments.framework, operator.dimensions[0]
    given = _read_weights(configs, arguments, max_rows)
    configs.require_stated(given.stated)
    problem = operator.padded(given.problem)
    padding = paddings(operator, given.problem, configs.target)
    tensors = operator.tensors(problem, configs.target)
    weights = {name: keywords[name] for name in arguments.views}
    with session.current():
        weights |= {name: padding[name].padded(weights[name]) for name in weights if name in padding}
    require_aligned(weights, {name: tensor.alignment for name, tensor in tensors.items()})

    hints = (option.name for option in shape_options(operator, configs.target) if option.hint)
    unseen = (name for name in operator.dimensions if open_ended and name in arguments.given)
    spec = LayerSpec(
        operator=loaded.export.portable_name(name),
        arch=configs.target.arch,
        problem=given.problem,
        free=(rows, *filter(is_stride, problem), *hints, *unseen),
        weights=tuple(weights),
        layout=best_layout(configs, problem, lookup.wrong.exact_only()),
    )
    plans = Layer(loaded, spec).load_kernels(arguments)
    buffers: dict[str, Any] = {}
    if layout := plans[-1].layout:
        read = arguments_of(layout.launches)
        for name in tensors:
            if name not in weights and name in read:
                raise InputError(f"{name} is missing. Pass it to `prepare`, which rearranges it.")
        buffers = {name: framework.allocate(size, arguments.device) for name, size in layout.buffers.items()}
        with session.current():
            bind_launches(session, layout.launches, (), addresses_of(weights | buffers))([])
        # Keep no reference to weights that only the layout step reads, so the caller can free them.
        replaced = read - arguments_of([launch for plan in plans for launch in plan.launches])
        weights = {name: tensor for name, tensor in weights.items() if name not in replaced}
    workspace_bytes = None if open_ended else max(total_bytes(plan.workspaces) for plan in plans)
    spec = replace(spec, held=(*weights, *buffers), workspace_bytes=workspace_bytes)
    return Layer(loaded, spec), {name: framework.hold(each) for name, each in (weights | buffers).items()}


def _read_weights(configs: TunedConfigs, arguments: Arguments, max_rows: int) -> InferredProblem:
    """Returns the problem that the weights show. Its widths may need padding."""
    read = partial(
        read_tensors,
        target=configs.target,
        views=arguments.views,
        given={**arguments.given, configs.operator.dimensions[0]: max_rows},
        complete=partial(_complete_from_export, configs),
        tuned=[match.problem for match in configs.matches],
    )
    try:
        return read(configs.operator)
    except InputError:
        return read(with_any_width(configs.operator))


def _complete_from_export(configs: TunedConfigs, known: Values) -> Values:
    """Returns `known` plus the dimensions that the weights do not show, such as topk.

    A dimension is added only if all the export's entries for these weights agree on it.
    """
    widths = configs.operator.dimensions[1:]
    shown = [name for name in widths if name in known]
    padded = padded_values(configs.operator, known)
    same = [m.problem for m in configs.matches if all(m.problem[name] == padded[name] for name in shown)]
    tuned = {name: {problem[name] for problem in same} for name in widths}
    return {name: values.pop() for name, values in tuned.items() if len(values) == 1} | known


def best_layout(configs: TunedConfigs, largest: Problem, exact_only: Sequence[Match] = ()) -> str | None:
    """Returns the weight layout that won at the most sizes up to `largest`. Ties go to the fastest.

    The `exact_only` matches do not count, since each serves only its own size.
    """
    rows, implementation, target = configs.operator.dimensions[0], configs.implementation, configs.target
    matches = [
        match
        for match in configs.compatible(largest)
        if match not in exact_only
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
