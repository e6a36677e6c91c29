"""Writes winners as a C++ header of CK's types. All operator-specific text comes from a `CppRecipe`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from cktune.core.best import Entry
from cktune.core.cpp_recipe import CppRecipe
from cktune.core.errors import InputError
from cktune.core.params import Params, Value, spell
from cktune.core.records import Study
from cktune.exporters.ck_header.escape import comment, expression, identifier, include, name
from cktune.reporting.labels import device_label, microseconds, problem_order, size_of, variant_of
from cktune.store.files import KERNELS

_OPENING = """\
// Written by `cktune export --format cpp`. It needs C++17 and CK Tile's headers.
//
// Each namespace is one operator, GPU, dtype and set of options. In it:
//   choose(sizes...)       an index into Choices: the winner at a tuned size, else CK's default, else -1
//   For<sizes...>          that Instance, whose members are CK's types
//   dispatch(sizes..., f)  calls f with it at run time, and returns false where CK has none
#pragma once

#include <tuple>
#include <type_traits>
"""

_VISIT = """\
#ifndef CKTUNE_VISIT
#define CKTUNE_VISIT
namespace cktune {
template <class... Instances, class F>
constexpr bool visit(const std::tuple<Instances...>*, int choice, F&& f) {
    int index = 0;
    return ((index++ == choice && (void(f(Instances{})), true)) || ...);
}
}  // namespace cktune
#endif
"""


@dataclass(frozen=True)
class Winner:
    """An export entry with the study, recipe and template arguments needed to write it as C++."""

    entry: Entry
    study: Study
    recipe: CppRecipe
    arguments: Params
    wrong: Sequence[Params]
    """The template arguments that gave wrong results at some size, with this dtype and these options."""


def dump_header(winners: Sequence[Winner]) -> str:
    """Returns the header's text, with a namespace for each operator, GPU, dtype and set of options."""
    families: dict[tuple[object, ...], list[Winner]] = defaultdict(list)
    for winner in sorted(
        winners, key=lambda w: (w.entry.operator, w.entry.device.label, problem_order(w.study))
    ):
        families[winner.entry.operator, winner.entry.device, variant_of(winner.study)].append(winner)
    headers = dict.fromkeys(header for winner in winners for header in winner.recipe.includes)
    parts = [
        _OPENING,
        (KERNELS / "ck" / "versions.hpp").read_text(),
        "\n".join(map(include, headers)) + "\n",
        _VISIT,
    ]
    taken: set[str] = set()
    for family in families.values():
        scope = _namespace(family[0], winners)
        while scope in taken:
            scope += "_too"
        taken.add(scope)
        lines = [comment(f"Tuned on {device_label(family[0].entry.device)}."), f"namespace {scope} {{", ""]
        parts.append("\n".join([*lines, *_family(family), "", f"}}  // namespace {scope}", ""]))
    return "\n".join(parts)


def _namespace(winner: Winner, all_winners: Sequence[Winner]) -> str:
    """Returns a name such as `cktune::NAME::gfx942_304cu::bf16`, with the PCI id if two GPUs would clash."""
    device = winner.entry.device
    alike = {
        other.entry.device
        for other in all_winners
        if (other.entry.device.arch, other.entry.device.compute_units) == (device.arch, device.compute_units)
    }
    chip = f"{device.arch}_{device.compute_units}cu" + (f"_{device.pci_id}" if len(alike) > 1 else "")
    options = variant_of(winner.study).items()
    variant = "_".join(spell(value) if key == "dtype" else f"{key}_{spell(value)}" for key, value in options)
    return "::".join(map(identifier, ("cktune", winner.entry.operator, chip, variant)))


def _family(winners: Sequence[Winner]) -> Iterator[str]:
    """Yields the lines of one namespace's body."""
    newest = max(winners, key=lambda winner: winner.study.at)
    recipe = newest.recipe
    if any(list(winner.arguments) != list(newest.arguments) for winner in winners):
        raise InputError(
            f"Some sizes of {identifier(newest.entry.operator)} were tuned with other template arguments "
            "than the newest. Run those again."
        )
    yield from map(comment, recipe.notes)
    yield from _instance_template(recipe, newest.arguments)
    for winner in winners:
        yield from ("", *_winner_comments(winner), f"using {_alias(winner)} = {_instance(winner.arguments)};")
    defaults = [_instance(newest.arguments.replace(**default.arguments)) for default in recipe.defaults]
    wrong = {_instance(arguments) for winner in winners for arguments in winner.wrong}
    choices = [*map(_alias, winners), *dict.fromkeys(one for one in defaults if one not in wrong)]
    yield from ("", "// The choices before `tuned` are the winners; the rest are CK's defaults.")
    yield f"inline constexpr int tuned = {len(winners)};"
    yield "using Choices = std::tuple<\n    " + ",\n    ".join(choices) + ">;"

    sizes = [name(dimension) for dimension in newest.study.dimensions]
    parameters, passed = ", ".join(f"long long {size}" for size in sizes), ", ".join(sizes)
    yield from ("", f"constexpr int choose({parameters}) {{")
    for index, winner in enumerate(winners):
        tests = (f"{name(key)} == {expression(value)}" for key, value in size_of(winner.study).items())
        yield f"    if ({' && '.join(tests)}) return {index};"
    yield f"    if (!({expression(recipe.runs_when)})) return -1;"
    for default, instance in zip(recipe.defaults, defaults, strict=True):
        choice = (
            "-1;  // CK's default gave wrong results." if instance in wrong else f"{choices.index(instance)};"
        )
        yield f"    if ({expression(default.when)}) return {choice}"
    yield from ("    return -1;", "}", "")
    yield f"template <{parameters}>\nusing For = std::tuple_element_t<choose({passed}), Choices>;\n"
    yield f"template <class F>\nconstexpr bool dispatch({parameters}, F&& f) {{"
    yield f"    return cktune::visit(static_cast<const Choices*>(nullptr), choose({passed}), f);\n}}"


def _instance_template(recipe: CppRecipe, arguments: Params) -> Iterator[str]:
    kinds = {name(key): _kind(value) for key, value in arguments.items()}
    yield f"template <{', '.join(f'{kind} {key}_' for key, kind in kinds.items())}>"
    yield "struct Instance {"
    for key, kind in kinds.items():
        yield f"    {'using' if kind == 'class' else f'static constexpr {kind}'} {key} = {key}_;"
    for alias, definition in recipe.aliases.items():
        yield f"    using {name(alias)} = {expression(definition)};"
    yield "};"


def _kind(value: Value) -> str:
    return "class" if isinstance(value, str) else "bool" if isinstance(value, bool) else "int"


def _instance(arguments: Params) -> str:
    return f"Instance<{', '.join(map(expression, arguments.values()))}>"


def _alias(winner: Winner) -> str:
    return identifier("_".join(f"{key}{spell(value)}" for key, value in size_of(winner.study).items()))


def _winner_comments(winner: Winner) -> Iterator[str]:
    """Yields the comment lines above a winner: its time, search, compiler, config and warnings."""
    entry = winner.entry
    against = f", against {microseconds(entry.baseline_us)} for CK's default" if entry.baseline_us else ""
    searched = f"{entry.search.tried} of {entry.search.total} configs tried"
    yield comment(f"{microseconds(entry.time_us)} microseconds{against}; {searched}; {entry.build.compiler}.")
    yield comment(str(entry.config))
    for warning in entry.warnings:
        yield comment(f"Warning: {warning}")
