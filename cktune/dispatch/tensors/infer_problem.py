"""Infers the problem from a caller's tensors, and rejects tensors that do not fit it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from cktune.core.errors import InputError, unknown
from cktune.core.params import Params, Problem, spell
from cktune.core.target import Target
from cktune.dispatch.nearest import is_stride
from cktune.dispatch.tensors.frameworks import View
from cktune.dispatch.tensors.mismatches import dense_strides, wrong_kind, wrong_strides
from cktune.dispatch.tensors.variant_fit import Fit, Values, fit_variant
from cktune.spec.operator import Operator
from cktune.spec.problem import read_dtype
from cktune.spec.shape_probe import find_axis_sources, find_variants, shape_options
from cktune.spec.tensor import Tensor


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

    It tries each dtype and each value of the options that affect shapes. With `complete`, tensors may be
    absent, and that function supplies the dimensions they would have shown. Where several variants fit, as
    `fp8` and `fp8_ocp` do on some chips, one that was `tuned` comes first, unless their results differ.
    """
    everything = find_variants(operator, target)
    known = dict.fromkeys(name for declared in everything.values() for name in declared)
    for name in views:
        if name not in known:
            raise unknown(f"{operator.name} tensor", name, known)
    variants = {switches: everything[switches] for switches in _agreeing(operator, target, given)}
    # Report bad strides last: the advice to make a contiguous copy is useless if the shape is wrong too.
    strided = {
        name: why
        for name, view in views.items()
        if (why := wrong_strides(name, (each[name] for each in variants.values() if name in each), view))
    }
    if strided:
        views = {name: replace(view, strides=dense_strides(view)) for name, view in views.items()}
        given = {name: value for name, value in given.items() if not is_stride(name)}

    def fit(switches: Params) -> Fit:
        return fit_variant(operator, target, switches, views, given, complete)

    likely = (s for s in variants if not any(wrong_kind(n, everything[s], view) for n, view in views.items()))
    fits = [each for each in map(fit, likely) if not each.faults]

    def reading(switches: Params) -> Params:
        return _default_reading(operator, switches, variants)

    for each in fits:
        _require_named(operator, each.switches, reading(each.switches), tuned)
    fits = [each for each in fits if each.switches == reading(each.switches)]
    if not fits:
        raise _best_error(operator, [fit(s) for s in variants if s == reading(s)], views, tuned)
    if strided:
        raise InputError(next(iter(strided.values())))
    chosen = fits[0] if len(fits) == 1 else max(fits, key=lambda each: _tuned_rank(operator, each, tuned))
    assert chosen.problem is not None
    # Every option that affects shapes counts as stated, even one that belongs to another format.
    stated = chosen.stated | {option.name for option in shape_options(operator, target)}
    return InferredProblem(chosen.problem, stated, chosen.tensors)


def has_no_rows(operator: Operator, target: Target, views: Mapping[str, View]) -> bool:
    """Returns whether the tensors are an empty batch, for which nothing needs launching."""
    sources = (
        source
        for source in find_axis_sources(operator, Params(), target)
        if source.name == operator.dimensions[0]
    )
    return {views[source.tensor].shape[:1] for source in sources if source.tensor in views} == {(0,)}


def _agreeing(operator: Operator, target: Target, given: Mapping[str, object]) -> list[Params]:
    """Returns the variants whose switches agree with `given`."""
    fixed = {o.name: o.read(given[o.name]) for o in shape_options(operator, target) if o.name in given}
    if "dtype" in given:
        fixed["dtype"] = read_dtype(operator, given["dtype"])
    return [
        switches
        for switches in find_variants(operator, target)
        if all(fixed.get(name, value) == value for name, value in switches.items())
    ]


def _default_reading(operator: Operator, switches: Params, variants: Mapping[Params, object]) -> Params:
    """Returns the variant to assume for tensors that fit `switches`, if the caller names no option.

    Of the values of a `never_guessed` option that take the same tensors, it picks the default or the first.
    """
    for option in (each for each in operator.options if each.never_guessed and each.name in switches):
        values = (option.default, *option.choices, switches[option.name])
        others = (Params({**switches, option.name: value}) for value in values if not callable(value))
        switches = next(other for other in others if variants.get(other) == variants[switches])
    return switches


def _require_named(operator: Operator, other: Params, meant: Params, tuned: Sequence[Problem]) -> None:
    """Raises if the tensors are read as `meant` by default, but only `other`, which also fits, was tuned."""
    for name in (name for name in meant if meant[name] != other[name]):
        values = {problem[name] for problem in tuned}
        if other[name] in values and meant[name] not in values:
            raise InputError(
                f"{operator.name}: these tensors mean {name}={spell(meant[name])}, and the export has only "
                f"{name}={spell(other[name])}, which gives other results. Say which you mean with {name}=."
            )


def _tuned_rank(operator: Operator, fit: Fit, tuned: Sequence[Problem]) -> tuple[bool, bool]:
    """Returns a sort key: whether the variant was tuned at these widths, and at any. Hints are ignored."""
    hints = {option.name for option in operator.options if option.hint}
    switches = [(name, value) for name, value in fit.switches.items() if name not in hints]
    same = [problem for problem in tuned if all(problem[name] == value for name, value in switches)]
    found, widths = fit.problem, operator.dimensions[1:]
    return found is not None and any(all(p[n] == found[n] for n in widths) for p in same), bool(same)


def _best_error(
    operator: Operator, misses: Sequence[Fit], views: Mapping[str, View], tuned: Sequence[Problem]
) -> InputError:
    """Returns the error of the variant that fits best, which is most likely the one that the caller meant."""
    least = min(each.distance(views) for each in misses)
    nearest = (each for each in misses if each.distance(views) == least)
    meant = max(nearest, key=lambda each: _tuned_rank(operator, each, tuned))
    defaults = {option.name: option.default for option in operator.options}
    unusual = Params({name: v for name, v in meant.switches.items() if defaults.get(name, v) != v})
    return InputError(f"{operator.name}{f' with {unusual}' if unusual else ''}: {meant.reason()}")
