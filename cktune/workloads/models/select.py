"""Builds the selections for `--model` from a Hugging Face config."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from cktune.core.errors import InputError
from cktune.core.params import Problem
from cktune.spec.problem import UnsupportedError, make_problem
from cktune.spec.sizes import parse_sizes
from cktune.workloads.models.hf_config import read_model
from cktune.workloads.models.problems import (
    OperatorCall,
    calls_of,
    difference_notes,
    dtype_of,
    operators_of,
    unused_operator_notes,
)
from cktune.workloads.selection import Selection

DEFAULT_TOKENS = "1..4096"


@dataclass(frozen=True)
class ModelSizes:
    """The selections derived from a model, and the text that explains them."""

    selections: list[Selection]
    lines: list[str]
    """Lines to print: what was derived, and how the model differs from what is tuned."""


def select_for_model(
    selections: Sequence[Selection], path: Path, tokens: Sequence[str], ranks: int, *, named: bool
) -> ModelSizes:
    """Gives each selection the model's sizes.

    Operators that the model does not use are dropped, unless the user `named` the operator.
    """
    model = read_model(path)
    own = {str(n) for s in selections for space in s.spaces for n in space.implementation.token_counts}
    words = tokens or sorted(own, key=int) or [DEFAULT_TOKENS]
    counts = [size["tokens"] for size in parse_sizes(words, ["tokens"])]
    chosen, left_out = [], []
    lines = [
        f"{path}: {model.architecture.name or 'a model'}, tp={ranks}, tokens={','.join(map(str, counts))}"
    ]
    for selection in selections:
        name = selection.operator.name
        if not named and name not in operators_of(model):
            continue
        calls = calls_of(model, name, ranks)
        selection = replace(selection, dtype=selection.dtype or dtype_of(model))
        try:
            problems = [_problem(selection, call, count) for call in calls for count in counts]
        except UnsupportedError as error:
            if named:
                raise
            left_out.append(f"{name} is left out: {error.reason}.")
            continue
        chosen.append(replace(selection, given=tuple(dict.fromkeys(problems))))
        lines += [f"{name}: {_describe_call(selection, call)}" for call in calls]
    if not named:
        left_out += unused_operator_notes(model, ranks)
    if not chosen:
        raise InputError(f"{path} uses no operator that can be tuned. {' '.join(left_out)}")
    return ModelSizes(
        chosen, [*lines, *left_out, *difference_notes(model, [s.operator.name for s in chosen])]
    )


def _problem(selection: Selection, call: OperatorCall, tokens: int) -> Problem:
    operator = selection.operator
    size = dict(zip(operator.dimensions, (tokens * call.rows_per_token, *call.widths), strict=True))
    return make_problem(operator, size, selection.dtype, {**call.options, **selection.options})


def _describe_call(selection: Selection, call: OperatorCall) -> str:
    problem, (rows, *widths) = _problem(selection, call, 1), selection.operator.dimensions
    shown = Problem({name: problem[name] for name in (*widths, "dtype", *call.options, *selection.options)})
    factor = f"{call.rows_per_token}*" if call.rows_per_token > 1 else ""
    return str(shown) if rows == "tokens" else f"{rows}={factor}tokens {shown}"
