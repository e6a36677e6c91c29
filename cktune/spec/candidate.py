"""A config of one implementation on one problem."""

from dataclasses import dataclass, field
from functools import cached_property

from cktune.core.params import Config, Problem
from cktune.core.plan import Plan
from cktune.core.target import Target
from cktune.spec.operator import Implementation


@dataclass(frozen=True)
class Candidate:
    implementation: Implementation
    problem: Problem
    config: Config
    target: Target = field(compare=False)

    @cached_property
    def plan(self) -> Plan:
        return self.implementation.plan(self.problem, self.config, self.target)
