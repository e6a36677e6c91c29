"""Builds a complete, valid Problem from a size, a dtype and some options."""

from collections.abc import Mapping

from cktune.core.dtype_names import dtype_name
from cktune.core.errors import InputError, known_name, unknown
from cktune.core.params import Params, Problem, Value
from cktune.core.size_syntax import whole_number
from cktune.spec.operator import Operator
from cktune.spec.sizes import spell_size


class UnsupportedError(InputError):
    """The error for values that are each valid, but that the operator cannot run together."""

    problem: Problem

    def __init__(self, message: str, reason: str = "") -> None:
        super().__init__(message)
        self.reason = reason


def make_problem(
    operator: Operator,
    size: Mapping[str, object],
    dtype: object = None,
    options: Mapping[str, object] | None = None,
    *,
    pad: bool = False,
) -> Problem:
    """Returns the problem with these values parsed and checked, and defaults for the rest.

    With `pad`, a dimension that the options do not allow is rounded up rather than refused.
    """
    known = [option.name for option in operator.options]
    given = {known_name(f"{operator.name} option", name, known): v for name, v in (options or {}).items()}
    values: dict[str, Value] = {name: whole_number(name, size[name]) for name in operator.dimensions}
    values["dtype"] = read_dtype(operator, dtype)
    for option in operator.options:
        name = option.name
        values[name] = option.read(given[name]) if name in given else option.default_for(Params(values))
    problem = operator.normalized(operator.padded(Problem(values)) if pad else Problem(values))
    if reason := operator.unsupported(problem):
        error = UnsupportedError(
            f"{operator.name} cannot run {spell_size(problem, operator.dimensions)}: {reason}.", reason
        )
        error.problem = problem
        raise error
    return problem


def read_dtype(operator: Operator, dtype: object) -> str:
    """Returns our name for a dtype such as `torch.bfloat16`, or the operator's default for None."""
    if dtype is None:
        return operator.dtypes[0]
    name = dtype_name(dtype, operator.dtypes)
    if name not in operator.dtypes:
        raise unknown(f"{operator.name} dtype", str(dtype), operator.dtypes)
    return name


def option_defaults(operator: Operator, problem: Problem) -> Params:
    return Params({option.name: option.default_for(problem) for option in operator.options})


def chosen_options(operator: Operator, problem: Problem) -> Params:
    """Returns the options of `problem` that are not at their default."""
    defaults = option_defaults(operator, problem)
    return Params({name: problem[name] for name in defaults if problem[name] != defaults[name]})


def describe(operator: Operator, problem: Problem) -> str:
    """Returns a label with every dimension by name, the dtype, and the options not at their default."""
    size = spell_size(problem, operator.dimensions)
    return f"{size} {problem.dtype} {chosen_options(operator, problem)}".rstrip()
