"""Pairs a config with its implementation and problem."""

from dataclasses import dataclass, field
from functools import cached_property

from cktune.core.params import Config, Problem
from cktune.core.plan import Plan
from cktune.core.target import Target
from cktune.spec.operator import Implementation


@dataclass(frozen=True)
class Candidate:
    """One config of one implementation on one problem, with the plan that runs it."""

    implementation: Implementation
    problem: Problem
    config: Config
    target: Target = field(compare=False)

    @cached_property
    def plan(self) -> Plan:
        return self.implementation.plan(self.problem, self.config, self.target)
