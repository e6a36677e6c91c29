"""Turns operators, sizes, dtypes, devices and providers, as `run` takes them, into the logs' names."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from cktune.core.dtype_names import dtype_name
from cktune.core.errors import InputError, known_name
from cktune.core.records import Study
from cktune.core.size_syntax import is_size_table
from cktune.reporting.filter import ResultFilter
from cktune.reporting.labels import short_size

# The logs say which model of GPU was used, and not which of a machine's.
_NUMBERED = re.compile(r"(hip|cuda):(all|[\d, ]+)")


def as_logged(typed: ResultFilter, studies: Sequence[Study]) -> ResultFilter:
    """Returns the filter in the words of `studies`. A name that they lack is left for it to refuse."""
    operator = typed.operator and _operator(typed.operator, {study.operator for study in studies})
    dtype = typed.dtype and dtype_name(typed.dtype, {str(study.problem.get("dtype")) for study in studies})
    device = typed.device and typed.device.strip().lower()
    if numbered := _NUMBERED.fullmatch(device or ""):
        device = numbered[1]
    own = [study for study in studies if study.operator == operator]
    sizes = [size for word in typed.sizes for size in _sizes(word, typed.operator, own)]
    return ResultFilter(operator, sizes, dtype, None if device == "auto" else device)


def providers_as_logged(typed: str | None, studies: Sequence[Study]) -> str | None:
    """Returns the tuned providers that `--provider` names, with commas between them, or None for all."""
    if typed is None:
        return None
    from cktune.operators.registry import ALL, BUILT_IN, INSTALLED, LAUNCHED, provider_names
    from cktune.operators.user_file import is_operator_file

    tuned = dict.fromkeys(study.provider for study in studies)
    groups = {
        INSTALLED: list(tuned),
        ALL: [s.provider for s in studies if s.provider in LAUNCHED or s.operator not in BUILT_IN],
    }
    names: list[str] = []
    for word in provider_names(typed) or [typed]:
        name = _provider_of_file(word, studies) if is_operator_file(word) else word
        names += groups.get(name) or [known_name("or untuned provider", name, tuned)]
    return ",".join(dict.fromkeys(names))


def _operator(typed: str, tuned: Collection[str]) -> str:
    with suppress(InputError):
        return known_name("operator", typed, tuned)
    from cktune.operators.user_file import is_operator_file, load_operator_file

    try:
        return load_operator_file(Path(typed)).name if is_operator_file(typed) else typed
    except InputError:
        # Results are often read on a machine that lacks the file, or what it imports.
        if Path(typed).stem not in tuned:
            raise
        return Path(typed).stem


def _provider_of_file(word: str, studies: Sequence[Study]) -> str:
    """Returns the provider that a user's file defines, which has the file's name unless it sets another."""
    from cktune.operators.registry import BUILT_IN, find_operator, implementation_of

    stem = Path(word).stem
    if all(study.provider != stem for study in studies):
        for operator in {study.operator for study in studies} & set(BUILT_IN):
            with suppress(InputError):
                return implementation_of(find_operator(operator), word).provider
    return stem


def _sizes(word: str, operator: str | None, studies: Sequence[Study]) -> list[str]:
    """Returns a typed size as it is, or the tuned sizes of those in a table."""
    if not is_size_table(word) or (operator and not studies):
        return [word]
    if operator is None:
        raise InputError(f"The table {word} holds the sizes of one operator. Name it before --sizes.")
    from cktune.operators.registry import BUILT_IN, find_operator
    from cktune.workloads.tables.read import read_dimensions, read_size_table

    if studies[0].operator in BUILT_IN:
        found = find_operator(operator)
        listed = {tuple(p[name] for name in found.dimensions) for p in read_size_table(found, Path(word))}
    else:
        # The user's file may not be here, and the logs name its dimensions too.
        listed = read_dimensions(Path(word), max(studies, key=lambda study: study.at).dimensions)
    tuned = [short_size(s) for s in studies if tuple(map(s.problem.get, s.dimensions)) in listed]
    if not tuned:
        raise InputError(f"No result has a size of {word}. Tune them with `cktune run --sizes {word}`.")
    return tuned
