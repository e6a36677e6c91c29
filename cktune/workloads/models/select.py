"""`--model`: selections from a Hugging Face config."""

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
    dtype_of,
    operators_of,
    remarks,
    unused_remarks,
    uses_of,
)
from cktune.workloads.selection import Selection

DEFAULT_TOKENS = "1..4096"


@dataclass(frozen=True)
class ModelSizes:
    selections: list[Selection]
    lines: list[str]
    """What was derived, and how the model differs from what is tuned."""


def select_for_model(
    selections: Sequence[Selection], path: Path, tokens: Sequence[str], ranks: int, *, named: bool
) -> ModelSizes:
    """Gives each selection the model's sizes. Unless one was `named`, those that it does not use go."""
    model = read_model(path)
    counts = [size["tokens"] for size in parse_sizes(tokens or [DEFAULT_TOKENS], ["tokens"])]
    chosen, left_out = [], []
    lines = [
        f"{path}: {model.architecture.name or 'a model'}, tp={ranks}, tokens={','.join(map(str, counts))}"
    ]
    for selection in selections:
        name = selection.operator.name
        if not named and name not in operators_of(model):
            continue
        uses = uses_of(model, name, ranks)
        selection = replace(selection, dtype=selection.dtype or dtype_of(model))
        try:
            problems = [_problem(selection, use, count) for use in uses for count in counts]
        except UnsupportedError as refusal:
            if named:
                raise
            left_out.append(f"{name} is left out: {refusal.reason}.")
            continue
        chosen.append(replace(selection, given=tuple(dict.fromkeys(problems))))
        lines += [f"{name}: {_spell(selection, use)}" for use in uses]
    if not named:
        left_out += unused_remarks(model, ranks)
    if not chosen:
        raise InputError(f"{path} uses no operator that can be tuned. {' '.join(left_out)}")
    return ModelSizes(chosen, [*lines, *left_out, *remarks(model, [s.operator.name for s in chosen])])


def _problem(selection: Selection, use: OperatorCall, tokens: int) -> Problem:
    operator = selection.operator
    size = dict(zip(operator.dimensions, (tokens * use.rows_a_token, *use.widths), strict=True))
    return make_problem(operator, size, selection.dtype, {**use.options, **selection.options})


def _spell(selection: Selection, use: OperatorCall) -> str:
    problem, (rows, *widths) = _problem(selection, use, 1), selection.operator.dimensions
    shown = Problem({name: problem[name] for name in (*widths, "dtype", *use.options, *selection.options)})
    factor = f"{use.rows_a_token}*" if use.rows_a_token > 1 else ""
    return str(shown) if rows == "tokens" else f"{rows}={factor}tokens {shown}"
