"""Turns an operator's entry in the table into the problems and plans that its mutants run."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from cktune.core.errors import InputError
from cktune.core.params import Config, Problem
from cktune.core.plan import Plan
from cktune.core.target import Target
from cktune.devices.cpu import Cpu
from cktune.spec.operator import Operator
from cktune.spec.problem import describe, make_problem
from cktune.spec.sizes import parse_sizes
from mutation.table import Subject


@dataclass(frozen=True, eq=False)
class Trial:
    operator: Operator
    subject: Subject
    problem: Problem
    target: Target
    plan: Plan

    def __str__(self) -> str:
        return f"{describe(self.operator, self.problem)} on {self.target.arch}, {self.subject.config}"


def trials_at(operator: Operator, subject: Subject, sizes: Sequence[str]) -> list[Trial]:
    """Returns a trial for each of `sizes` at which the subject is valid."""
    native, target = operator.implementations[0], Cpu(subject.target).description.target
    config = _config(operator, subject)
    return [
        Trial(operator, subject, problem, target, native.plan(problem, config, target))
        for problem in _problems(operator, subject, sizes)
        if not native.invalid(problem, config, target)
    ]


def check_trials(operator: Operator, subject: Subject) -> list[Trial]:
    """Returns those of `cktune check`: the sizes that suit the config, or else the last that it can run."""
    native, config = operator.implementations[0], _config(operator, subject)
    valid = trials_at(operator, subject, [*native.check_sizes, *operator.check_sizes])
    suited = [trial for trial in valid if not native.wasteful(trial.problem, config, trial.target)]
    return suited or valid[-1:]


def _config(operator: Operator, subject: Subject) -> Config:
    native = operator.implementations[0]
    settings = {parameter.name: parameter for parameter in native.parameters}
    pairs = (word.split("=") for word in subject.config.split())
    return native.config(**{name: settings[name].read(value) for name, value in pairs})


def _problems(operator: Operator, subject: Subject, sizes: Sequence[str]) -> Iterator[Problem]:
    for size in parse_sizes(sizes, operator.dimensions):
        try:
            yield make_problem(operator, size, subject.dtype, subject.options, pad=True)
        except InputError:
            continue
