"""Validates an export's entries against today's operator. The file may be older, or edited by hand."""

from cktune.core.best import Entry, Fault
from cktune.core.errors import InputError, unknown
from cktune.core.params import Config, Problem
from cktune.spec.operator import Implementation, Operator
from cktune.spec.problem import make_problem


def problem_of(operator: Operator, entry: Entry | Fault) -> Problem:
    """Returns the entry's problem. An option added since the export takes its default."""
    if missing := [name for name in (*operator.dimensions, "dtype") if name not in entry.problem]:
        raise _outdated(entry, f"It has no {missing[0]}.")
    options = {name: value for name, value in entry.problem.items() if name not in operator.dimensions}
    try:
        return make_problem(operator, entry.problem, options.pop("dtype"), options)
    except InputError as error:
        raise _outdated(entry, str(error)) from None


def config_of(implementation: Implementation, entry: Entry) -> Config:
    """Returns the entry's config. A parameter added since the export takes its default."""
    parameters = {parameter.name: parameter for parameter in implementation.parameters}
    config = implementation.config()
    try:
        for name, value in entry.config.items():
            if name not in parameters:
                raise unknown("parameter", name, parameters)
            config = config.replace(**{name: parameters[name].read(value)})
    except InputError as error:
        raise _outdated(entry, str(error)) from None
    return config


def _outdated(entry: Entry | Fault, reason: str) -> InputError:
    return InputError(
        f"An entry of the export does not fit today's {entry.operator}. {reason} Tune it again."
    )
